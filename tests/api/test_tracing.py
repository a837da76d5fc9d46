"""`trace`, `traceable`, `get_current_run_tree` and `langsmith_extra`, in an evaluation and outside one."""

import asyncio
import sys
import uuid
from contextlib import contextmanager

import openai
import pytest

from evalfleet import Client, aevaluate, evaluate, get_current_run_tree, trace, traceable
from evalfleet.wrappers import wrap_openai

pytestmark = pytest.mark.usefixtures("project")

ROWS = [{"q": "a"}, {"q": "b"}]
ASKING = {"model": "m", "messages": [{"role": "user", "content": "Hello?"}]}


def runs_of(results):
    return [row["run"] for row in results]


def tree_of(run):
    names = {each.id: each.name for each in (run, *run.child_runs)}
    return [(names[child.parent_run_id], child.name) for child in run.child_runs]


def test_outside_an_evaluation_runs_nest_and_nothing_is_stored(project):
    @traceable(tags=["inner"])
    async def inner(number, run_tree):
        await asyncio.sleep(0)
        assert get_current_run_tree() is run_tree
        return run_tree

    async def script():
        async with trace("outer", metadata={"user": "ann"}, tags=["outer"]) as outer:
            return outer, await asyncio.gather(inner(1), inner(2, langsmith_extra={"name": "second"}))

    outer, (first, second) = asyncio.run(script())
    assert (first.name, first.inputs, second.name) == ("inner", {"number": 1}, "second")
    assert (second.parent_run_id, second.metadata, second.tags) == (outer.id, {"user": "ann"}, ["outer", "inner"])
    with pytest.raises(KeyError), trace("failing") as failing:
        raise KeyError("x")
    assert "KeyError" in failing.error
    assert get_current_run_tree() is None
    assert not list(project.folder.rglob("*.db"))


@pytest.mark.parametrize("decorate", [traceable(metadata={"version": 2}), lambda function: function])
def test_a_target_has_the_run_of_its_row_and_what_it_sets_is_kept(provider, decorate):
    ids, chosen = {}, uuid.uuid4()

    @traceable(process_inputs=lambda inputs: {"password": "hidden"}, process_outputs=len)
    def log_in(password):
        get_current_run_tree().add_tags("auth")
        return password

    @decorate
    def target(inputs):
        run = get_current_run_tree()
        run.metadata["model"] = inputs["q"]
        run.add_tags(["mine"])
        run.add_outputs({"answer": "not the response", "sources": 3})
        with trace("step", "retriever", inputs={"k": 1}) as step:
            assert log_in("opensesame", langsmith_extra={"metadata": {"try": 1}}) == "opensesame"
            client.chat.completions.create(**ASKING, langsmith_extra={"name": "ask", "run_id": chosen})
            step.end(outputs={"found": 2})
        ids[inputs["q"]] = run.id, step.id
        Client().create_feedback(run.id, "seen", score=1)
        return "Paris"

    def sees(run, response):
        get_current_run_tree().metadata["model"] = "the evaluator's own"
        return response == "Paris" and run.outputs["sources"] == 3 and run.tags == ["mine"]

    with wrap_openai(openai.OpenAI(api_key="none"), tracing_extra={"tags": ["llm"]}) as client, trace("script"):
        client.chat.completions.create(**ASKING, langsmith_extra={"name": "outside"})
        results = evaluate(target, ROWS, [sees])
    assert results.summary.metrics["sees"].mean == 1
    for run, q in zip(runs_of(results), "ab", strict=True):
        step, login, ask = run.child_runs[-3:]
        assert ids[q] == (run.id, step.id)
        assert (run.extra["metadata"]["model"], "version" in run.metadata) == (q, hasattr(target, "__wrapped__"))
        assert tree_of(run)[-3:] == [("target", "step"), ("step", "log_in"), ("step", "ask")]
        assert (step.run_type, step.inputs, step.outputs) == ("retriever", {"k": 1}, {"found": 2})
        assert (login.inputs, login.outputs, login.metadata["try"]) == ({"password": "hidden"}, {"output": 10}, 1)
        assert (login.tags, ask.tags, ask.id, ask.total_tokens) == (["mine", "auth"], ["mine", "llm"], chosen, 9)
    assert Client().read_project(project_name=results.experiment_name).feedback_stats["seen"]["n"] == 2
    assert all("langsmith_extra" not in request.body for request in provider.requests)


def test_async_items_and_their_tasks_each_have_their_own_run(provider):
    async def script():
        async def part(name):
            async with trace(name) as run:
                await client.with_options(timeout=30).chat.completions.create(
                    **ASKING, langsmith_extra={"name": name * 2}
                )
                assert get_current_run_tree() is run

        async def target(inputs):
            await asyncio.gather(part(inputs["q"]), part("z"))
            return str(get_current_run_tree().id)

        async with wrap_openai(openai.AsyncOpenAI(api_key="none")) as client, trace("script"):
            return await aevaluate(target, ROWS)

    for run, q in zip(runs_of(asyncio.run(script())), "ab", strict=True):
        assert run.outputs == {"output": str(run.id)}
        assert set(tree_of(run)) == {("target", q), (q, q * 2), ("target", "z"), ("z", "zz")}


def test_outputs_and_an_error_that_are_set_on_the_targets_run_are_what_is_scored():
    attempts = []

    def target(inputs):
        run = get_current_run_tree()
        if inputs["q"] == "ends":
            return run.end(outputs={"answer": "ended"})
        if inputs["q"] == "sets":
            run.set(outputs={"answer": "set"})
        elif inputs["q"] == "fails":
            run.end(error="No documents.")
        elif inputs["q"] == "adds":
            run.add_outputs({"answer": "overwritten", "more": 1})
        elif not attempts:
            attempts.append(run.set(outputs={"answer": "stale"}))
            raise ConnectionError
        return {"answer": "returned"}

    results = evaluate(target, [{"q": q} for q in ("ends", "sets", "fails", "adds", "retries")])
    ends, sets, fails, adds, retries = runs_of(results)
    assert [run.outputs["answer"] for run in (ends, sets, adds, retries)] == ["ended", "set", "returned", "returned"]
    assert (adds.outputs["more"], results.summary.items.errored, len(attempts)) == (1, 1, 1)
    assert "No documents." in fails.error


def test_a_generator_has_its_run_only_while_it_is_running():
    @traceable(reduce_fn="".join)
    def letters():
        for letter in "ab":
            get_current_run_tree().add_tags(letter)
            yield letter

    @traceable(process_chunk=str.upper)
    async def stream():
        yield get_current_run_tree().name
        yield "never read"

    @contextmanager
    @traceable
    def forgiving():
        try:
            yield
        except KeyError:
            get_current_run_tree().add_tags("forgave")

    async def target(inputs):
        with forgiving():
            raise KeyError
        seen = [(letter, get_current_run_tree().name) for letter in letters()]
        seen.append(await anext(chunks := stream()))
        await chunks.aclose()
        return {"output": "done", "seen": seen}

    [run] = runs_of(evaluate(target, ROWS[:1]))
    assert run.outputs["seen"] == [["a", "target"], ["b", "target"], "stream"]
    assert [(child.outputs["output"], child.tags, child.error) for child in run.child_runs] == [
        ([None], ["forgave"], None),
        ("ab", ["a", "b"], None),
        (["STREAM"], [], None),
    ]


def test_what_a_script_hides_is_not_recorded_and_what_cannot_be_hidden_is_warned_of(capsys):
    off, broken = traceable(enabled=False)(lambda text: text), traceable(process_inputs=int)(lambda text: None)

    @traceable(process_outputs=lambda result: "hidden")
    def private(inputs):
        return off("one") + str(broken("two"))

    [run] = runs_of(evaluate(private, ROWS[:1]))
    assert run.outputs == {"output": "oneNone"}
    assert [child.inputs for child in run.child_runs[1:]] == [{"omitted": "int raised TypeError"}]
    assert "private is the target" in capsys.readouterr().err


def test_a_worker_gives_a_target_the_same_run(project, redis_server):
    project.write(
        "traced_app.py",
        """
        from evalfleet import get_current_run_tree, trace, traceable

        @traceable(tags=["fleet"])
        def answer(inputs):
            with trace("step", metadata={"q": inputs["q"]}) as step:
                return {"answer": str(step.id), "root": str(step.trace_id)}
        """,
    )
    project.workers(redis_server)
    sys.path.insert(0, str(project.folder))
    import traced_app

    for run, q in zip(runs_of(evaluate(traced_app.answer, ROWS, redis_url=redis_server.url)), "ab", strict=True):
        step = run.child_runs[-1]
        assert (run.outputs, run.tags) == ({"answer": str(step.id), "root": str(run.id)}, ["fleet"])
        assert step.metadata == {"q": q}
