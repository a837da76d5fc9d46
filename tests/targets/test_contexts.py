"""Sources that run on the worker."""

import sys

from support.provider import failure, simulated

SOURCES = """
    import asyncio

    seen, flaky_tries = [], []

    async def expected(item):
        await asyncio.sleep(0.01)
        seen.append(item)
        if item.query == "broken":
            raise KeyError("no such page")
        return None if item.query == "absent" else {"text": item.response, "words": ["never"]}

    def flaky(item):
        flaky_tries.append(item.id)
        if flaky_tries.count(item.id) == 1:
            raise ConnectionError("reset")
        return item.response

    def unused(item):
        seen.append("unused")

    def several(item):
        seen.append(item.query)
        item.inputs.clear()
        if item.query == "broken":
            raise RuntimeError("index is down")
        return {"grounding": f"about {item.query}", "reference": "from the function"}

    def question(item):
        if item.inputs["topic"] == "broken":
            raise ValueError("no question")
        return f"What is {item.inputs['topic']}?"

    def retrieve(inputs):
        if inputs["query"] == "raises":
            raise RuntimeError("boom")
        found = {"docs": ["first passage", "second passage"]} if inputs["query"] == "finds" else {}
        return {"answer": "yes", **found}

    def reads_all(run, contexts):
        return {"key": "reads_all", "score": int(run.error is None), "comment": " ".join(sorted(contexts))}
"""


def outcomes(row):
    return {key: metric["outcome"] for key, metric in row["metrics"].items()}


def test_a_source_runs_once_when_needed_and_its_failure_errors_only_its_metrics(project):
    project.write("kb.py", SOURCES)
    project.run(
        [{"query": query, "said": "Paris"} for query in ("fine", "broken", "absent")],
        contexts={
            "reference": {"function": "kb:expected", "response": "text"},
            "keywords": {"function": "kb:expected", "response": "words"},
            "grounding": {"function": "kb:unused"},
        },
        evaluators=[
            "exact_match",
            "keywords",
            {"exact_match": {"key": "retried", "contexts": {"reference": {"function": "kb:flaky"}}}},
        ],
    )
    fine, broken, absent = project.export()
    assert outcomes(fine) == {"exact_match": "passed", "keywords": "failed", "retried": "passed"}
    assert fine["metrics"]["keywords"]["context"] == {"keywords": ["never"]}
    for row in (broken, absent):
        assert outcomes(row) == {"exact_match": "errored", "keywords": "errored", "retried": "passed"}
    cause = "the source of the context 'reference' failed: KeyError('no such page')"
    assert broken["metrics"]["exact_match"]["reason"] == cause
    assert "lacks the context 'keywords'" in absent["metrics"]["keywords"]["reason"]
    seen = sorted(sys.modules["kb"].seen, key=lambda item: item.query)
    assert [item.query for item in seen] == ["absent", "broken", "fine"]
    assert seen[2].conversation == [{"role": "user", "content": "fine"}, {"role": "assistant", "content": "Paris"}]


def test_one_function_gives_several_contexts_and_wins_over_a_column(project, provider):
    project.write("kb.py", SOURCES)
    project.run(
        [{"query": query, "said": "from the row", "reference": "from the row"} for query in ("fine", "broken")],
        contexts={"*": {"function": "kb:several"}},
        judge="grader",
        evaluators=["exact_match", "groundedness"],
    )
    fine, broken = project.export()
    assert fine["metrics"]["exact_match"]["context"] == {"reference": ["from the function"]}
    assert fine["inputs"] == {"query": "fine"}
    assert outcomes(broken) == {"exact_match": "passed", "groundedness": "errored"}
    assert "index is down" in broken["metrics"]["exact_match"]["diagnostics"][-1]["message"]
    [asked] = provider.requests
    assert "about fine" in asked.text
    assert sorted(sys.modules["kb"].seen) == ["broken", "fine"]


def test_the_chunks_that_a_target_retrieved_are_a_context_and_the_grounding(project, provider):
    project.write("kb.py", SOURCES)
    project.run(
        [{"query": query} for query in ("finds", "finds nothing", "raises")],
        target={"function": "kb:retrieve"},
        contexts={"chunks": {"output": "docs"}, "tone": {"value": "warm"}},
        judge="grader",
        evaluators=["groundedness", {"function": "kb:reads_all"}],
    )
    finds, nothing, raises = project.export()
    assert finds["metrics"]["groundedness"]["context"] == {"grounding": "first passage\n\nsecond passage"}
    assert finds["metrics"]["reads_all"]["reason"] == "chunks grounding tone"
    assert "the target's outputs have no 'docs'" in nothing["metrics"]["groundedness"]["reason"]
    assert (raises["error"], raises["metrics"]["reads_all"]["value"]) == ("RuntimeError('boom')", 0)
    assert raises["metrics"]["groundedness"]["reason"] == "the target failed"
    assert len(provider.requests) == 1


def test_an_http_source_sees_the_answer_and_is_not_called_again_for_finished_steps(project, provider):
    replies = {
        "a": iter([failure(500, "busy"), {"hit": {"text": "A"}}]),
        "b": iter([failure(404, "gone"), {"hit": {}}]),
    }
    provider.reply = lambda request: next(replies[request.body["q"]])
    http = {"url": provider.url + "/search", "body": {"q": "{{ query }}", "a": "{{ response }}"}}
    rows = [{"query": "a", "said": "A"}, {"query": "b", "said": "B"}]
    project.run(rows, contexts={"reference": {"http": http, "response": "hit.text"}}, evaluators=["exact_match"])
    first, second = (row["metrics"]["exact_match"] for row in project.export())
    assert first["outcome"] == "passed"
    assert second["reason"] == "the source of the context 'reference' failed: HTTP 404: gone"
    provider.requests = []
    project.cli("resume", "trial", "--retry-errors")
    assert [request.body for request in provider.requests] == [{"q": "b", "a": "B"}]
    assert project.export()[1]["metrics"]["exact_match"]["reason"].endswith("its result has no 'hit.text'")


def test_a_query_from_a_function_reaches_the_target_and_the_judge(project, provider):
    project.write("kb.py", SOURCES)
    provider.reply = lambda request: "An answer." if request.body["model"] == "writer" else simulated(request)
    project.run(
        [{"topic": "rain"}, {"topic": "broken"}],
        query={"function": "kb:question"},
        target={"model": "writer", "prompt": "Be brief. {{ query }}"},
        judge="grader",
        evaluators=["relevance"],
    )
    [asked], [judged] = provider.requests_to("writer"), provider.requests_to("grader")
    assert asked.text == "Be brief. What is rain?"
    assert "What is rain?" in judged.text
    assert "Be brief." not in judged.text
    assert project.export()[1]["error"] == "the source of the query failed: ValueError('no question')"
