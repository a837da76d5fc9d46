"""Stored datasets, and a script written for LangSmith."""

import statistics

import pytest

from evalfleet import Client, Refused


def test_a_langsmith_script_runs_with_only_its_imports_changed(project, provider):
    import openai

    from evalfleet import traceable, wrappers
    from evalfleet.evaluation import EvaluationResult, LangChainStringEvaluator, run_evaluator
    from evalfleet.schemas import Example, Run

    provider.reply = lambda request: "Paris" if "France" in request.text else "Sydney"
    client = Client()
    assert not client.has_dataset(dataset_name="Capitals")
    dataset = client.create_dataset(dataset_name="Capitals", description="Three countries")
    client.create_examples(
        inputs=[{"question": "France?"}, {"question": "Australia?"}],
        outputs=[{"answer": "Paris"}, {"answer": "Canberra"}],
        dataset_id=dataset.id,
    )
    client.create_examples(
        dataset_name="Capitals", examples=[{"inputs": {"question": "Peru?"}, "outputs": {"answer": "Lima"}}]
    )

    @traceable
    def target(inputs: dict) -> dict:
        reply = model.chat.completions.create(
            model="gpt-4o-mini", messages=[{"role": "user", "content": inputs["question"]}]
        )
        return {"answer": reply.choices[0].message.content}

    @run_evaluator
    def length(run: Run, example: Example) -> EvaluationResult:
        return EvaluationResult(key="letters", score=len(run.outputs["answer"]), comment="counted")

    def accuracy(outputs: list[dict], reference_outputs: list[dict]) -> float:
        return sum(a == b for a, b in zip(outputs, reference_outputs, strict=True)) / len(outputs)

    with wrappers.wrap_openai(openai.OpenAI(api_key="none")) as model:
        results = client.evaluate(
            target,
            data="Capitals",
            evaluators=[length, LangChainStringEvaluator("exact_match"), LangChainStringEvaluator("string_distance")],
            summary_evaluators=[accuracy],
            experiment_prefix="first",
            metadata={"version": 1},
            max_concurrency=2,
            models={"mini": {"model": "gpt-4o-mini", "price": {"input": 0.15, "output": 0.6}}},
        )
    stats = client.read_project(project_name=results.experiment_name, include_stats=True)
    assert stats.feedback_stats["letters"] == {
        "n": 3,
        "avg": pytest.approx(17 / 3),
        "min": 5,
        "max": 6,
        "stdev": pytest.approx(statistics.stdev([5, 6, 6])),
        "errors": 0,
        "values": {},
        "comments": ["counted"] * 3,
    }
    assert stats.feedback_stats["exact_match"]["avg"] == stats.session_feedback_stats["accuracy"]["avg"] == 1 / 3
    assert stats.feedback_stats["jaro_winkler_distance"]["min"] == 0
    assert (stats.run_count, stats.error_rate, stats.total_tokens, stats.metadata) == (3, 0, 45, {"version": 1})
    assert stats.total_cost == pytest.approx(3 * (10 * 0.15 + 5 * 0.6) / 1e6)
    assert [row["example"].id for row in results] == [each.id for each in client.list_examples(dataset_name="Capitals")]

    rescored = client.evaluate(results.experiment_name, evaluators=[lambda outputs: outputs["answer"] == "Sydney"])
    assert (rescored.summary.name, rescored.summary.metrics["<lambda>"].mean) == ("first", pytest.approx(2 / 3))
    from_a_file = project.run([], dataset={"name": "Capitals"}, target={"model": "m"}, evaluators=["exact_match"])
    assert from_a_file.json["metrics"]["exact_match"]["mean"] == pytest.approx(1 / 3)
    assert len(provider.requests) == 6


def test_a_dataset_takes_all_of_a_batch_or_none_and_keeps_its_ids_when_rebuilt(project, any_store):
    client, rows = (
        Client(),
        [{"inputs": {"n": n % 300, "text": "\x00猫"}, "split": "odd" if n % 2 else None} for n in range(450)],
    )
    client.create_dataset("numbers")
    ids = client.create_examples(dataset_name="numbers", examples=rows)["example_ids"]
    assert len(set(ids)) == 450
    for batch, message in [
        ({"examples": [*rows, {"id": ids[0], "inputs": {}}]}, "is already in"),
        ({"examples": [rows[0], {"question": "flat"}]}, "row 2: this example has no dict of inputs"),
        ({"examples": [{"inputs": {}, "output": {}}]}, "Did you mean 'outputs'"),
        ({"examples": [{"id": "x" * 501, "inputs": {}}]}, "longer than 500"),
        ({"inputs": [{}, {}], "outputs": [{}]}, "2 inputs, 1 outputs"),
    ]:
        with pytest.raises(Refused, match=message):
            client.create_examples(dataset_name="numbers", **batch)
    with pytest.raises(Refused, match="exists"):
        client.create_dataset("numbers")
    assert [each.inputs for each in client.list_examples(dataset_name="numbers")] == [row["inputs"] for row in rows]
    assert [each.id for each in client.list_examples(dataset_name="numbers", splits=["odd"], limit=2)] == ids[1:4:2]
    client.delete_dataset(dataset_name="numbers")
    rebuilt = client.create_dataset("numbers")
    assert client.create_example(rows[7]["inputs"], rebuilt.id).id == ids[7]
    assert client.read_dataset(dataset_name="numbers").example_count == 1
