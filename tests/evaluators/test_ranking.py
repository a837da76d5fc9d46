"""`ranking`: its arithmetic, the forms of ids that it reads, and the mistakes that it names."""

import csv
import io
import json
import random

import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from evalfleet import evaluate, evaluators

MEASURES = ("recall", "precision", "mrr", "map", "ndcg")
SECOND_OF_TWO = [1, 0.5, 0.5, 0.5, 0.6309]
RETRIEVER = """
    def search(inputs):
        assert list(inputs) == ["query"], inputs
        return {
            "list": ["x", "a"],
            "documents": [{"id": name, "page_content": "", "type": "Document"} for name in "xa"],
            "nothing": [],
            "set": {"x", "a"},
        }[inputs["query"]]

    def fetch(item):
        return {"hits": search(item.inputs)}
"""


def scores(row, key="ranking"):
    """The five values, or the error."""
    results = [row["metrics"][f"{key}_{name}"] for name in MEASURES]
    return results[0]["reason"] if results[0]["outcome"] == "errored" else [round(r["value"], 4) for r in results]


def rank(project, cases, **options):
    rows = [{"query": f"q{n}", "said": "", "retrieved": got, "relevant": due} for n, (got, due, *_) in enumerate(cases)]
    outcome = project.run(rows, evaluators=[{"ranking": options}])
    assert outcome.json["items"]["done"] == len(cases)
    return [scores(row) for row in project.export()]


def test_it_equals_scikit_learn_where_every_judged_document_is_ranked(project):
    rng, cases = random.Random(1), []
    for _ in range(20):
        grades = [rng.choice([0, 0, 1, 2, 3]) for _ in range(11)] + [1]
        rng.shuffle(grades)
        cases.append((list(range(12)), dict(enumerate(grades)), grades))
    order = list(range(12, 0, -1))
    for (*_, grades), whole, cut in zip(cases, rank(project, cases), rank(project, cases, k=5), strict=True):
        expected = [average_precision_score([each > 0 for each in grades], order), ndcg_score([grades], [order])]
        assert whole[3:] == pytest.approx(expected, abs=1e-4)
        assert cut[4] == pytest.approx(ndcg_score([grades], [order], k=5), abs=1e-4)


def test_repeats_short_lists_and_grades_at_a_cut(project):
    cases = [
        (["a", "a", "a"], ["a", "b"], [0.5, 0.3333, 1, 0.5, 0.6131]),
        (["a"], ["a", "b", "b"], [0.5, 0.3333, 1, 0.5, 0.6131]),
        (["x", "x", "x", "a"], ["a"], [0] * 5),
        (["a", "b", "c"], ["a", "b", "c", "d"], [0.75, 1, 1, 0.75, 1]),
        (["n", "z", "a"], {"a": 2, "z": 0, "n": -1}, [1, 0.3333, 0.3333, 0.3333, 0.5]),
        ([], ["a"], [0] * 5),
    ]
    assert rank(project, cases, k=3) == [expected for *_, expected in cases]


def test_every_form_of_an_id_scores_alike(project):
    cases = [
        ([0, 7], ["7"]),
        ([[0, 7]], [[7, 2]]),
        (["0", " 7 "], 7.0),
        ("[0, 7]", "7.0"),
        ("['x', 'a']", "{'a'}"),
        ([["x", "a"]], {"a": "2", "x": None}),
        ([["x", 0.9], ["a", 0.1]], [["a", 1], ["x", 0]]),
        ([{"id": "x"}, {"id": None, "metadata": {"doc_id": "a"}}], [{"id": "a"}, {"id": "x", "relevance": 0}]),
        ([{"node": {"id_": "x"}, "score": 1}, {"_id": "a"}], {"id": "a"}),
        ("[Document(id='x', page_content='One.'), Document(id='a', page_content='Two.')]", "a"),
        (["It is one passage.", "It is  the other."], ["It is the other."]),
    ]
    assert rank(project, cases) == [SECOND_OF_TWO] * len(cases)
    documents = [{"id": n, "metadata": {"source": name}} for n, name in enumerate("xa")]
    assert rank(project, [(documents, ["a"])], id_field="metadata.source") == [SECOND_OF_TWO]


def test_what_cannot_be_scored_is_errored_by_name(project):
    cases = [
        (["Paris is the capital."], ["d1"], "what was retrieved is text"),
        (["d1"], ["Paris is the capital."], "'relevant' holds text"),
        (["a"], [], "lacks the context 'relevant'"),
        (["a"], {"a": 0}, "no id with a grade above 0"),
        (["a"], {"a": "high"}, "not a number"),
        (["a"], [["a", 1], ["a", 2]], "two grades"),
        (["a"], [["a", "2"]], "neither an id nor a document"),
        (None, ["a"], "lacks the context 'retrieved'"),
        ({"a": 0.1, "b": 0.9}, ["a"], "no order"),
        ([{"page_content": "text"}], ["a"], "no 'id'"),
        ([{"doc_id": 1, "chunk_id": 2}], [1], "several ids"),
        ([repr(object()), "Hit(id='a')"], ["a"], "fields cannot be read"),
        (["a", None], ["a"], "blank"),
    ]
    found = rank(project, cases)
    assert [error for (*_, cause), error in zip(cases, found, strict=True) if cause not in error] == []


def test_ids_that_never_match_are_warned_of(project):
    rows = [{"query": "q", "said": "a", "chunks": ["Paris", "Lima"], "relevant": ["d1"]}]
    [warning] = project.run(rows, evaluators=["ranking"]).json["warnings"]
    assert "Retrieved: Paris, Lima. Missed: d1." in warning
    rows.append(rows[0] | {"query": "r", "chunks": [{"id": "x", "text": "One."}, {"id": "d1", "text": "Two."}]})
    assert project.run(rows, evaluators=["ranking"]).json["warnings"] == []
    assert scores(project.export()[1]) == SECOND_OF_TWO


def test_a_table_gives_lists_as_json_or_with_a_separator_and_is_refused_in_doubt(project):
    def run(retrieved, relevant, **dataset):
        csv.writer(text := io.StringIO()).writerows([["query", "Retrieved", "relevant "], ["q", retrieved, relevant]])
        project.write("rows.csv", text.getvalue().encode("utf-8-sig"))
        keys = {"dataset": {"path": "rows.csv", **dataset}, "target": {"column": "retrieved"}}
        outcome = project.run([], evaluators=["ranking"], **keys)
        return " ".join(outcome.stderr.split()) if outcome.code == 2 else scores(project.export()[0])

    assert run("[1, 2]", '{"2": 3}') == run("1; 2", "2", lists={"retrieved": ";"}) == SECOND_OF_TWO
    assert run("[]", "2") == [0] * 5
    for several in ("1,2", "1 2", "[a, b]", '["a", "b'):
        assert "dataset.lists" in run("[1, 2]", several)
    assert "no order" in run("{1, 2}", "2")


@pytest.mark.parametrize("source", [{"output": "output"}, {"function": "kb:fetch", "response": "hits"}])
def test_a_retriever_never_sees_the_relevant_ids_and_may_not_give_a_set(project, redis_server, source):
    project.write("kb.py", RETRIEVER)
    project.workers(redis_server)
    rows = [{"query": query, "gold": ["a"]} for query in ("list", "documents", "nothing", "set")]
    keys = {"contexts": {"retrieved": source, "relevant": "gold"}, "target": {"function": "kb:search"}}
    keys["evaluators"] = ["ranking", {"ranking": {"key": "top", "k": 1}}]
    ran = project.run(rows, "--redis", redis_server.url, **keys).json
    rescored = project.cli("rescore", ran["id"], "trial.yaml", "--json").json
    for summary in (ran, rescored):
        *ranked, unordered = project.export(summary["id"])
        assert [scores(row) for row in ranked] == [SECOND_OF_TWO, SECOND_OF_TWO, [0] * 5]
        assert scores(ranked[0], "top") == [0] * 5
        assert "is a set" in scores(unordered)
        assert summary["warnings"][0].startswith("top_recall is 0")


def test_likely_mistakes_in_the_file_are_named(project):
    project.write("app.py", "def answer(inputs):\n    return {'answer': 'a', 'retrieved': ['a']}\n")
    live, row = {"target": {"function": "app:answer"}}, {"query": "q", "relevant": ["a"]}
    assert "{retrieved: {output: PATH}}" in " ".join(project.run([row], evaluators=["ranking"], **live).stderr.split())
    row["retrieved"] = ["x", "a"]
    [warning] = project.run([row], evaluators=["ranking"], **live).json["warnings"]
    assert "nothing that the target does" in warning
    project.run(
        [row], evaluators=["ranking"], contexts={"retrieved": {"output": "typo"}, "chunks": "retrieved"}, **live
    )
    assert "no 'typo'" in scores(project.export()[0])
    assert "its own `key`" in project.run([row], evaluators=[{"ranking": {"k": k}} for k in (1, 5)], **live).stderr


def test_without_ranking_the_names_are_still_the_users_own(project):
    def sees(outputs, contexts):
        return outputs["given"] == ["query", "relevant", "retrieved"] and contexts["retrieved"] == "a, b"

    row = {"query": "q", "relevant": "yes, very", "retrieved": "a, b"}
    keys = {"contexts": {"retrieved": "retrieved", "relevant": "relevant"}}
    results = evaluate(lambda inputs: {"given": sorted(inputs)}, data=[row], evaluators=[sees], **keys)
    assert project.export(results.experiment_name)[0]["metrics"]["sees"]["value"] is True
    keys = {"contexts": {"retrieved": {"output": "output"}}, "evaluators": [evaluators.ranking(k=2)]}
    results = evaluate(lambda inputs: ["x", *inputs], data=[{"query": "q", "relevant": ["query", "relevant"]}], **keys)
    assert scores(project.export(results.experiment_name)[0])[0] == 0.5


def test_two_recorded_runs_are_compared_as_two_retrievers(project):
    keys = {"evaluators": ["ranking"], "gate": [{"metric": "ranking_mrr", "max_drop": 0.1}]}
    for retrieved in (["a", "x"], ["x", "a"]):
        rows = [{"id": n, "query": f"q{n}", "said": "", "retrieved": retrieved, "relevant": ["a"]} for n in range(30)]
        outcome = project.run(rows, **keys)
    assert outcome.code == 1
    assert outcome.json["gate"]["warnings"] == [], json.dumps(outcome.json["gate"])
