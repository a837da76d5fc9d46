"""`evaluate`, as its callers meet it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading

import pandas
import pytest

import evalfleet
from evalfleet import GateNotPassed, LangChainStringEvaluator, Refused, RunEvaluator, aevaluate, evaluate, evaluators
from support.processes import wait_until

pytestmark = pytest.mark.usefixtures("project")


def sums(count):
    return [{"id": f"q{n}", "inputs": {"n": n}, "outputs": {"answer": str(2 * n)}} for n in range(count)]


def double(inputs):
    return {"answer": str(2 * inputs["n"])}


def by_key(row):
    return {result.key: result for result in row["evaluation_results"]["results"]}


def test_the_public_names_are_these_and_importing_the_package_loads_none_of_them():
    assert " ".join(evalfleet.__all__) == (
        "Client EvalfleetError EvaluationResult EvaluationResults Example ExperimentResults GateNotPassed Item"
        " LangChainStringEvaluator MatrixResults Refused Run RunEvaluator aevaluate evaluate evaluate_comparative"
        " evaluators get_current_run_tree run_file trace traceable wrappers"
    )
    assert all(getattr(evalfleet, name) for name in evalfleet.__all__)
    probe = "import sys, evalfleet; print([m for m in sys.modules if m.startswith(('evalfleet', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "['evalfleet']"


def test_every_argument_reaches_an_evaluator_and_rows_come_back_in_order(provider):
    seen = {}

    def langsmith(run, example, inputs, outputs, reference_outputs, attachments):
        seen[example.id] = (
            run.outputs == outputs,
            run.reference_example_id,
            dict(inputs),
            reference_outputs,
            attachments,
        )
        inputs.clear()
        return {"key": "same", "score": outputs == reference_outputs, "comment": "why", "correction": {"to": 1}}

    async def framework(query, response, expected_output, context, conversation, tools, expected_tool_calls):
        return f"{query}|{response}|{expected_output}|{context}|{len(conversation)}|{tools}|{expected_tool_calls}"

    class Length(RunEvaluator):
        def evaluate_run(self, run, example):
            return len(run.outputs["answer"])

    results = evaluate(
        double,
        data=sums(7),
        evaluators=[
            langsmith,
            framework,
            evaluators.function(Length(), threshold=1, higher_is_better=False),
            lambda contexts: contexts["topic"],
            lambda inputs: inputs["n"],
            evaluators.groundedness(),
            evaluators.exact_match,
        ],
        summary_evaluators=[lambda runs, examples: {"key": "rows", "score": len(runs)}, lambda outputs: 1 / 0],
        contexts=lambda item: {"grounding": f"about {item.query}", "topic": "sums"},
        judge="grader",
        experiment_prefix="v2",
        num_repetitions=2,
    )
    rows, summary = list(results), results.summary
    assert results.experiment_name.startswith("v2-")
    assert [row["example"].id for row in rows] == [f"q{n // 2}" for n in range(14)]
    assert len({row["run"].id for row in rows}) == len(results) == 14
    assert seen["q3"] == (True, "q3", {"n": 3}, {"answer": "6"}, {})
    third = by_key(rows[6])
    assert (third["same"].score, third["same"].comment, third["same"].correction) == (True, "why", {"to": 1})
    assert third["framework"].value == "3|6|6|about 3|2|[]|[]"
    assert (third["<lambda>"].value, third["<lambda>_2"].score) == ("sums", 3)
    assert any("about 3" in request.text for request in provider.requests)
    assert (summary.metrics["Length"].pass_rate, summary.metrics["exact_match"].mean) == (pytest.approx(5 / 7), 1)
    assert "langsmith" not in summary.metrics
    assert summary.summary_metrics["rows"].value == 14
    assert "ZeroDivisionError" in summary.summary_metrics["<lambda>"].error
    frame = results.to_pandas()
    assert [name for name in frame.columns if not name.startswith("feedback.")] == [
        *("inputs.n", "outputs.answer", "error", "reference.answer", "execution_time", "example_id", "id")
    ]
    assert list(results.to_pandas(2, 5)["feedback.<lambda>_2"]) == [1, 1, 2]


def test_faults_stay_local():
    never = threading.Event()

    def target(inputs):
        if inputs["n"] == 0:
            raise KeyError("boom")
        return double(inputs)

    def raises(inputs):
        return {"key": "ratio", "score": 1 / (inputs["n"] - 1)}

    def computed_key(inputs):
        return {"key": "com" + "puted", "score": 1 / (inputs["n"] - 1)}

    results = evaluate(
        target,
        data=sums(3),
        evaluators=[
            evaluators.function(lambda run: run.error is None, key="answered"),
            evaluators.exact_match(),
            raises,
            computed_key,
            evaluators.function(lambda run: never.wait(), key="hangs", timeout=0.2),
            evaluators.function(lambda run: sys.exit(1), key="exits"),
            evaluators.function(lambda run: float("nan"), key="nan"),
            evaluators.function(lambda run: [{"score": 1}, {"score": 1}], key="twice"),
            evaluators.function(lambda run: {"key": "a", "score": 1}, key="two", metrics={"a": None, "b": None}),
        ],
    )
    never.set()
    counts = {key: (metric.scored, metric.errored) for key, metric in results.summary.metrics.items()}
    assert counts == {
        **dict.fromkeys(("answered", "a"), (3, 0)),
        **dict.fromkeys(("exact_match", "ratio", "computed"), (2, 1)),
        **dict.fromkeys(("hangs", "exits", "nan", "twice", "b"), (0, 3)),
    }
    failed, second, _ = results
    assert "KeyError('boom')" in failed["run"].error
    assert "Traceback" in failed["run"].error
    assert (failed["run"].outputs, by_key(failed)["answered"].score) == ({"output": None}, False)
    assert (by_key(second)["ratio"].score, by_key(second)["ratio"].extra) == (None, {"error": True})
    assert "ZeroDivisionError" in by_key(second)["ratio"].comment


def test_a_key_that_two_evaluators_return_pauses_the_run():
    results = evaluate(double, sums(2), [lambda run: {"key": "k", "score": 1}, lambda run: {"key": "k", "score": 1}])
    assert results.summary.status == "paused"
    assert "'k'" in results.summary.reason


def test_prepare_data_and_langchains_names_pick_what_is_scored(provider):
    def pick(run, example):
        return {"prediction": run.outputs["city"], "reference": example.outputs["city"], "input": "the capital?"}

    results = evaluate(
        lambda inputs: {"city": "PARIS", "answer": ""},
        data=[{"inputs": {"country": "France"}, "outputs": {"city": "Paris", "river": "Seine"}}],
        query=lambda item: "the query that `input` replaces",
        evaluators=[
            LangChainStringEvaluator("exact_match", config={"ignore_case": True}, prepare_data=pick),
            LangChainStringEvaluator("string_distance", config={"distance": "levenshtein"}, prepare_data=pick),
            LangChainStringEvaluator("embedding_distance", prepare_data=pick),
            evaluators.equivalence(judge="grader", prepare_data=pick),
            evaluators.f1(prepare_data=lambda run, example: {"prediction": "x"}),
        ],
    )
    metrics = results.summary.metrics
    assert (metrics["exact_match"].mean, metrics["levenshtein_distance"].mean) == (1, pytest.approx(0.8))
    assert (metrics["embedding_cosine_distance"].scored, metrics["embedding_cosine_distance"].higher_is_better) == (
        1,
        False,
    )
    assert all(text in provider.requests_to("grader")[0].text for text in ("PARIS", "Paris", "the capital?"))
    assert [error.cause for error in results.summary.errors] == ["prepare_data gave no 'reference'"]


def test_several_outputs_are_not_scored_against_a_text_until_the_answer_is_named():
    outputs = {"text": "Lyon", "passages": ["Paris is the capital."]}
    data = [{"query": "The capital?", "reference": text} for text in ("Paris", json.dumps(outputs))]
    text, whole = map(by_key, evaluate(lambda _: outputs, data, ["contains", "json_schema"]))
    assert (text["contains"].score, text["json_schema"].score, whole["contains"].score) == (None, True, True)
    assert "(text, passages); name the answer with `response`" in text["contains"].comment
    assert evaluate(lambda _: outputs, data, ["contains"], response="text").summary.metrics["contains"].mean == 0


def test_raise_for_status_escapes_control_codes():
    def label(outputs):
        return {"key": "k", "value": "\x1b[2Jx", "passed": False, "comment": "\x1b[31mwhy"}

    with pytest.raises(GateNotPassed) as raised:
        evaluate(double, sums(1), label).raise_for_status()
    assert r"k is \x1b[2Jx (\x1b[31mwhy)" in str(raised.value)


def test_raise_for_status_names_the_first_offenders():
    frame = pandas.DataFrame({"id": list("abcdefg"), "said": list("xxxxxxy"), "reference": ["y"] * 7})
    scored = {"data": frame, "evaluators": ["exact_match"]}
    for gate in ([], [{"metric": "exact_match", "pass_rate": 0.5}]):
        with pytest.raises(GateNotPassed, match="exact_match") as raised:
            evaluate({"column": "said"}, **scored, gate=gate).raise_for_status()
        assert "It differs from the reference" in str(raised.value)
    evaluate({"column": "said"}, **scored, gate=[{"metric": "exact_match", "pass_rate": 0.1}]).raise_for_status()
    with pytest.raises(GateNotPassed, match=r"q0 \(repetition 1\)"):
        evaluate(double, sums(1), lambda run: False, num_repetitions=2).raise_for_status()
    with pytest.raises(AssertionError, match="None of its metrics can pass"):
        evaluate(double, sums(1), lambda run: 0).raise_for_status()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_concurency": 2}, "Did you mean 'max_concurrency'"),
        ({"experiment": "old"}, "resume="),
        ({"name": "a", "experiment_prefix": "b"}, "the same thing"),
        ({"data": None}, "needs data="),
        ({"data": []}, "has no rows"),
        ({"data": "nowhere"}, "no stored dataset 'nowhere'"),
        ({"data": "nowhere.csv"}, "nowhere.csv"),
        ({"data": "~$cases.csv"}, "cases.csv"),
        ({"evaluators": [lambda output: 1]}, "Did you mean 'outputs'"),
        ({"evaluators": [3]}, "where a function should be"),
        ({"summary_evaluators": [lambda run: 1]}, "Did you mean 'runs'"),
        ({"evaluators": [evaluators.bleu(threshold=7, prepare_data=max)]}, "on its scale"),
        ({"num_repetitions": 0}, "greater than 0"),
        ({"baseline": "absent"}, "absent"),
    ],
)
def test_a_mistake_is_refused_before_the_target_is_called(arguments, message):
    calls = []
    with pytest.raises(Refused, match=message):
        evaluate(calls.append, **{"data": sums(1), **arguments})
    assert not calls


def test_aevaluate_sends_a_pair_of_experiments_to_evaluate():
    with pytest.raises(Refused, match="Give the pair to evaluate"):
        asyncio.run(aevaluate(("one", "other")))


def test_a_misspelt_built_in_or_option_is_caught_where_it_is_written():
    with pytest.raises(AttributeError, match="Did you mean 'bleu'"):
        evaluators.blue()
    with pytest.raises(Refused, match="Did you mean 'tokenize'"):
        evaluators.bleu(tokenise="zh")


def test_ctrl_c_keeps_what_is_done_and_the_same_call_resumes(project, capsys, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = []

    def target(inputs):
        calls.append(inputs["n"])
        if len(calls) == 5:
            os.kill(os.getpid(), signal.SIGINT)
            wait_until(lambda: "Stopping" in (project.stored("night").note or ""))
        return double(inputs)

    call = {"data": sums(30), "evaluators": [lambda run: True], "max_concurrency": 0, "id": "night"}
    with pytest.raises(KeyboardInterrupt):
        evaluate(target, **call)
    assert project.stored("night").status == "paused"
    assert "resume='night'" in capsys.readouterr().err
    from_the_shell = project.cli("resume", "night")
    assert (from_the_shell.code, "resume=" in from_the_shell.stderr) == (2, True)
    for other in ("exact_match", evaluators.function(lambda run: True, threshold=1)):
        with pytest.raises(Refused, match="other evaluators"):
            evaluate(target, **call | {"evaluators": [other]}, resume="night")
    assert evaluate(target, **call, resume="night").summary.items.done == 30
    assert len(evaluate(target, **call, resume="night")) == 30
    assert sorted(calls) == list(range(30))


def test_without_blocking_rows_come_while_it_runs_and_nothing_need_be_kept(project):
    first_row_seen = threading.Event()

    def target(inputs):
        return inputs["n"] == 0 or first_row_seen.wait(30)

    results = evaluate(target, sums(3), blocking=False, upload_results=False)
    outputs = []
    for row in results:
        first_row_seen.set()
        outputs.append(row["run"].outputs["output"])
    assert outputs == [True] * 3
    assert project.stored(results.experiment_name) is None


def test_aevaluate_runs_functions_on_the_callers_loop_and_cancelling_it_pauses(project):
    loops, started = set(), asyncio.Event()

    async def target(inputs):
        loops.add(asyncio.get_running_loop())
        return double(inputs)

    async def slow(inputs):
        started.set()
        await asyncio.sleep(0.05)

    async def rows():
        for row in sums(3):
            yield row

    async def count(outputs):
        return len(outputs)

    async def main():
        results = await aevaluate(
            target, data=rows(), evaluators=["exact_match"], summary_evaluators=[count], blocking=False
        )
        assert [by_key(row)["exact_match"].score async for row in results] == [True] * 3
        assert (loops, results.summary.summary_metrics["count"].value) == ({asyncio.get_running_loop()}, 3)
        assert len(evaluate(target, data=sums(2))) == 2  # as in a notebook, whose loop is always running
        running = asyncio.create_task(aevaluate(slow, data=sums(500), max_concurrency=1, id="cut"))
        await started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert project.stored("cut").status == "paused"


def test_on_a_fleet_importable_functions_run_and_others_are_refused_with_the_fix(project, redis_server):
    project.write(
        "app.py",
        """
        import os
        def answer(inputs):
            return {"answer": "0", "pid": os.getpid()}
        def right(outputs, reference_outputs):
            return outputs["answer"] == reference_outputs["answer"]
        """,
    )
    [worker] = project.workers(redis_server)
    sys.path.insert(0, str(project.folder))
    import app

    with pytest.raises(Refused, match=r"Workers cannot import <lambda>\. Define it with `def`"):
        evaluate(app.answer, sums(4), [lambda run: 1], redis_url=redis_server.url)
    results = evaluate(app.answer, sums(4), [app.right], redis_url=redis_server.url)
    assert results.summary.metrics["right"].mean == 0.25
    assert {row["run"].outputs["pid"] for row in results} == {worker.popen.pid}
    assert evaluate(results, evaluators=[app.right], redis_url=redis_server.url).summary.metrics["right"].mean == 0.25


def test_a_file_names_functions_and_their_metrics(project):
    project.write(
        "checks.py",
        """
        def short(response):
            return len(response) < 3
        def sizes(response):
            return [{"key": "letters", "score": len(response)}, {"key": "words", "score": len(response.split())}]
        def wrong(answer):
            return True
        """,
    )
    rows = [{"said": "a"}, {"said": "a b c"}]
    metrics = {"letters": {"threshold": 2, "higher_is_better": False}, "words": {"threshold": 1}}
    chosen = [{"function": "checks:short"}, {"function": {"path": "checks:sizes", "metrics": metrics}}]
    found = project.run(rows, evaluators=chosen).json["metrics"]
    assert {key: metric["pass_rate"] for key, metric in found.items()} == {"short": 0.5, "letters": 0.5, "words": 1}
    for flags in ([], ["--detach"]):
        refused = project.run(rows, *flags, evaluators=[{"function": "checks:wrong"}])
        assert (refused.code, "'answer' that nothing fills" in refused.stderr) == (2, True)


def test_a_pass_that_checked_nothing_is_a_python_warning(project):
    rows, gate = [{"query": "q", "said": "a", "reference": "b"}], [{"metric": "exact_match", "max_drop": 0}]
    with pytest.warns(UserWarning, match="skipped|[Nn]othing"):
        evaluate({"column": "said"}, rows, ["exact_match"], gate=gate).raise_for_status()
