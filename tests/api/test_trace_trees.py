"""How an item's calls nest, and what evaluators can read of that."""

import asyncio
import copy
import dataclasses
import json
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from evalfleet import evaluate, evaluate_comparative, evaluators, get_current_run_tree, trace, traceable
from evalfleet.wrappers import wrap_openai
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.traces import continue_trace, depth_first, spans_of
from support.provider import Http, completion, failure

pytestmark = pytest.mark.usefixtures("project")

ASKING = {"model": "m", "messages": [{"role": "user", "content": "Hello?"}]}
MODELS = {"m": {"model": "m", "price": {"input": 1000, "output": 2000}}}  # a reply of the provider's costs 0.02


def shape(run):
    return [(call.name, shape(call)) if call.child_runs else call.name for call in run.child_runs]


def walk(run):
    return [each for call in run.child_runs for each in (call, *walk(call))]


def run_of(target, *evaluators, **keys):
    [row] = evaluate(target, [{"q": "a"}], list(evaluators), models=MODELS, **keys)
    return row["run"]


@pytest.fixture
def ask(provider):
    provider.reply = lambda request: "Paris"
    with wrap_openai(openai.OpenAI(api_key="none"), chat_name="chat") as client:
        yield lambda **more: client.chat.completions.create(**ASKING, **more)


@pytest.mark.parametrize("decorate", [traceable, lambda function: function])
def test_the_tree_nests_and_adds_up_and_the_flat_list_stays_flat(ask, decorate):
    @traceable(enabled=False)
    def unseen():
        ask()

    @traceable(run_type="llm")
    def rewrite():
        ask()

    @decorate
    def target(inputs):
        with trace("retrieve"):
            rewrite()
            unseen()
            with suppress(KeyError), trace("cache"):
                raise KeyError("cold")
        return ask().id

    run = run_of(target)
    assert shape(run.tree()) == [("retrieve", [("rewrite", ["chat"]), "chat", "cache"]), "chat"]
    retrieve = run.tree().child_runs[0]
    assert [call.total_tokens for call in (run.tree(), retrieve, *retrieve.child_runs)] == [45, 30, 15, 15, None]
    assert (retrieve.total_cost, retrieve.error, retrieve.child_runs[2].error) == (0.04, None, "KeyError('cold')")
    flat = run.child_runs[-6:]
    assert [(call.id, call.parent_run_id) for call in flat] == [
        (call.id, call.parent_run_id) for call in walk(run.tree())
    ]
    assert (flat[0].tree(), flat[0].parent_run_id, copy.deepcopy(run).tree()) == (retrieve, run.id, run.tree())
    assert sum(call.total_tokens or 0 for call in walk(run)) == 45
    assert vars(run).keys() == dataclasses.asdict(run).keys()


def test_an_evaluator_that_takes_the_flat_list_for_a_tree_is_warned_of():
    def target(inputs):
        with suppress(KeyError), trace("step"), trace("inner"):
            raise KeyError
        return "Done." if inputs["q"] == "a" else 1 / 0

    def ported(run):
        return not any(call.error for step in run.child_runs for call in step.child_runs)

    def nested(run):
        return ported(run.tree())

    @traceable
    def flat(run):
        return len(run.child_runs) == 2 and "inner" in repr(run.child_runs)

    def copes(run):
        return run.tree().error is None or shape(run.tree()) == [("step", ["inner"])]

    summary = evaluate(target, [{"q": "a"}, {"q": "b"}], [ported, nested, flat, copes]).summary
    assert [(each.mean, each.errored) for each in summary.metrics.values()] == [(1, 1), (0, 0), (1, 1), (1, 0)]
    [warning] = summary.warnings
    assert "'ported'" in warning and "run.tree()" in warning


def test_prepare_data_and_a_pairwise_function_are_warned_of_too(project):
    def target(inputs):
        with trace("step"), trace("inner"):
            return str(get_current_run_tree().id)

    def picks(run, example):
        return {"prediction": len(run.child_runs[0].child_runs), "reference": "0"}

    def fewer(runs):
        return [-len(run.child_runs[0].child_runs) for run in runs]

    both = [evaluate(target, [{"q": "a"}], [evaluators.exact_match(prepare_data=picks)]) for _ in range(2)]
    compared = evaluate_comparative(both, [fewer])
    for results, key in ((both[0], "exact_match"), (compared, "fewer")):
        [warning] = project.cli("show", results.experiment_name, "--json").json["warnings"]
        assert f"{key!r} read the `child_runs` of a call" in warning


def test_the_flat_list_has_no_calls_of_a_pool_unless_it_was_handed_a_run(ask):
    fetch = traceable(name="fetch")(lambda: (ask(), traceable(name="inner")(lambda: 0)()))

    @traceable
    def target(inputs):
        with ThreadPoolExecutor(1) as pool, trace("step") as step:
            pool.submit(fetch).result()
            pool.submit(fetch, langsmith_extra={"parent": step, "name": "handed"}).result()
            list(pool.map(traceable(name="many")(lambda n: n), range(196)))
        return ask().id

    def tokens(run):
        return sum(call.total_tokens for call in run.child_runs if call.run_type == "llm")

    results = evaluate(target, [{"q": "a"}], [tokens], models=MODELS)
    [warning], [row] = results.summary.warnings, results
    assert results.summary.metrics["tokens"].mean == 15 and "thread pool" in warning
    assert [call.name for call in row["run"].child_runs] == ["target", "step", "handed", "inner", "chat"]
    inside = [(name, ["chat", "inner"]) for name in ("fetch", "handed")]
    assert shape(row["run"].tree()) == [("step", [*inside, *["many"] * 196]), "chat"]


def test_items_at_once_keep_their_own_calls_in_a_shared_pool(ask):
    together = threading.Barrier(4)

    @traceable
    def fetch(q):
        together.wait(30)
        ask()

    def target(inputs):
        with trace(inputs["q"]):
            return str(list(pool.map(fetch, [inputs["q"]] * 2)))

    with ThreadPoolExecutor(4) as pool:
        results = evaluate(target, [{"q": "a"}, {"q": "b"}], models=MODELS)
        assert pool.submit(get_current_run_tree).result() is None
    for row, q in zip(results, "ab", strict=True):
        [step] = row["run"].tree().child_runs
        assert (step.name, shape(step)) == (q, [("fetch", ["chat"])] * 2)
        assert ([call.inputs for call in step.child_runs], step.total_tokens) == ([{"q": q}] * 2, None)


def test_generators_streams_and_tasks_that_are_cancelled_or_left_running(project, provider):
    pieces = [{"index": 0, "id": "1", "function": {"name": "find", "arguments": '{"q"'}}]
    pieces.append({"index": 0, "function": {"arguments": ": 1}"}})
    events = [{"id": "1", "choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]} for piece in pieces]
    events.append({"choices": [], "usage": completion()["usage"]})
    body, left = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode(), []
    provider.reply = lambda request: Http(body=body, headers={"content-type": "text/event-stream"})

    @traceable
    async def chunks(client):
        async with trace("writing"):
            yield "first"
            async for chunk in await client.chat.completions.create(**ASKING, stream=True):
                yield chunk.id

    @traceable
    async def hangs(begun):
        begun.set()
        await asyncio.Event().wait()

    async def target(inputs):
        async with wrap_openai(openai.AsyncOpenAI(api_key="none"), chat_name="chat") as client:
            async for chunk in chunks(client):
                if chunk == "first":
                    await asyncio.to_thread(traceable(name="consumer")(lambda: None))
        for _ in range(2):
            left.append(asyncio.create_task(hangs(begun := asyncio.Event())))
            await begun.wait()
        left[0].cancel()
        await asyncio.wait(left[:1])
        return "Done."

    async def tidies(outputs):
        left[1].cancel()
        return bool(await asyncio.wait(left))

    results = evaluate(target, [{"q": "a"}], [tidies], models=MODELS)
    tree = next(iter(results))["run"].tree()
    assert shape(tree) == [("chunks", [("writing", ["chat"])]), "consumer", "hangs", "hangs"]
    assert tree.child_runs[0].total_tokens == tree.total_tokens == 15
    [call] = walk(tree)[2].outputs["choices"][0]["message"]["tool_calls"]
    assert call == {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"q": 1}'}}
    cancelled, running = project.export(results.experiment_name)[0]["target"]["calls"][-2:]
    assert (cancelled["error"], running["unfinished"]) == ("the call was cancelled", True)
    flat = next(iter(results))["run"].child_runs
    assert (flat[-2].error, flat[-2].tree().error) == (None, "the call was cancelled")
    assert "unfinished" not in cancelled and running["latency"] > 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_wrapped_client_in_a_forked_process_goes_straight_out(ask, provider):
    def target(inputs):
        with trace("step"):
            (child := multiprocessing.get_context("fork").Process(target=ask, daemon=True)).start()
            child.join(30)
        return str(child.exitcode)

    run = run_of(target)
    assert (run.outputs, shape(run.tree()), run.total_cost, len(provider.requests)) == (
        {"output": "0"},
        ["step"],
        None,
        1,
    )


@pytest.mark.parametrize("how", ["many", "thread"])
def test_a_trace_that_lacks_calls_says_so_to_those_who_read_it(project, ask, how):
    def target(inputs):
        with trace("loop"):
            ask()
            for _ in range(10_000 if how == "many" else 0):
                with trace("step"):
                    pass
            (thread := threading.Thread(target=traceable(lambda: None) if how == "thread" else int)).start()
            thread.join()
        return "Done."

    def counts(run):
        return len(run.tree().child_runs)

    def ignores(run):
        return run.outputs["output"] == "Done."

    results = evaluate(target, [{"q": "a"}], [counts, ignores], models=MODELS)
    [warning] = results.summary.warnings
    assert "'counts' read a trace that lacks" in warning
    assert next(iter(results))["run"].tree().child_runs[0].total_tokens == (None if how == "many" else 15)
    shown = project.cli("rows", results.experiment_name, next(iter(results))["example"].id).stdout
    assert ("Not kept: 9,802 calls" if how == "many" else "made in a thread") in shown


AGENT = """
    from openai import OpenAI
    from evalfleet import traceable
    from evalfleet.wrappers import wrap_openai

    @traceable
    def rank():
        with wrap_openai(OpenAI(api_key="none"), chat_name="chat") as client:
            return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "inner"}]).id

    def search():
        return rank()

    def sees(run):
        def shape(run):
            return [[call.name, call.total_tokens, *shape(call)] for call in run.child_runs]

        seen = {"tree": shape(run.tree()), "flat": [call.name for call in run.child_runs]}
        return {"score": 1, "metadata": seen}
"""


@pytest.mark.parametrize("on_a_fleet", [False, True])
def test_a_model_with_tools_has_its_own_calls_in_the_tree_alone(project, provider, request, on_a_fleet):
    def reply(sent):
        first, *later = [message["content"] for message in sent.body["messages"]]
        if first in ("uses", "fails") and not later:
            call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
            return completion(tool_calls=[call])
        return failure(400, "Too long.", code="context_length_exceeded") if first == "fails" else "Done."

    provider.reply, flags = reply, []
    project.write("agent.py", AGENT)
    if on_a_fleet:
        project.workers(redis := request.getfixturevalue("redis_server"))
        flags = ["--redis", redis.url]
    rows, keys = (
        [{"query": q} for q in ("uses", "direct", "fails")],
        {"models": MODELS, "evaluators": [{"function": "agent:sees"}]},
    )
    project.run(rows, *flags, target={"model": "m", "tools": ["agent:search"]}, **keys)
    search = ["search", 15, ["rank", 15, ["chat", 15]]]
    assert [row["metrics"]["sees"]["metadata"] for row in project.export()] == [
        {"tree": [["m", 15], search, ["m", 15]], "flat": ["search", "rank", "chat"]},
        {"tree": [["m", 15]], "flat": []},
        {"tree": [["m", 15], search, ["m", None]], "flat": ["rank", "chat"]},
    ]
    project.run([rows[1], {"query": ["One?", "Two?"]}], *flags, name="plain", target={"model": "m"}, **keys)
    lone, scripted = (row["target"] for row in project.export("plain"))
    assert not {"calls", "own_calls"} & lone.keys() and len(scripted["own_calls"]) == 2


@pytest.mark.parametrize("first", [0, 3])
def test_the_turns_of_a_conversation_keep_their_own_parents(first):
    def turn(name, first):
        calls = [ChildCall(name=name, number=first + 1), ChildCall(name="inner", number=first + 2, parent=first + 1)]
        return Answer(response=name, calls=calls, own_calls=[ChildCall(name="m", number=first)], omitted_calls=1)

    whole = continue_trace(turn("one", 0), turn("two", first))
    spans = depth_first(spans_of(whole))
    assert [span.number for span in spans] == list(range(6))
    assert [span.parent.call.name for span in spans if span.parent] == ["one", "two"]
    assert (whole.response, whole.omitted_calls) == ("two", 2)


def test_a_simulated_conversation_has_one_trace_with_the_ids_that_its_code_saw(project):
    seen = []

    @traceable
    def target(inputs):
        with trace(inputs["query"]), trace("inner") as inner:
            seen.append(inner.id)
        return "Go on."

    rows = [{"id": "a", "query": "one", "script": ["two", "three"]}]
    results = evaluate(target, rows, user={"script": "script"})
    tree = next(iter(results))["run"].tree()
    assert shape(tree) == [(said, ["inner"]) for said in ("one", "two", "three")]
    assert [call.child_runs[0].id for call in tree.child_runs] == seen
    shown = project.cli("rows", results.experiment_name, "a").stdout
    assert shown.count("   └─ inner") == 3
    project.cli("export", results.experiment_name, "-o", "all.evalfleet")
    project.cli("import", "all.evalfleet", "--db", other := "sqlite:///other.db")
    assert project.cli("rows", results.experiment_name, "a", "--db", other).stdout == shown
