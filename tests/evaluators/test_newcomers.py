"""The layouts and habits that people bring from Ragas, scikit-learn and public benchmarks."""

import json

from evalfleet_shared.errors import suggest


def values(project, key):
    return [row["metrics"][key]["value"] for row in project.export()]


def test_a_number_is_the_label_of_an_option_that_the_row_numbers(project):
    texts = ["3", "4", "6", "8"]
    cases = [
        ("ABCD", "B", "How many?", "B"),
        ("1234", "2", "How many?", "B"),
        ("1234", "2", "How many?", "A"),
        ("1234", "2", "How many?\nA. 3\nB. 4\nC. 6\nD. 8", "B"),
        ("ABCD", "2", "How many?\n1. 3\n2. 4\n3. 6\n4. 8", "B"),  # a prompt's numbers say nothing of the dataset's
        ("1234", "4", "How many?", "D"),  # the last option's label, and the second's text
    ]
    rows = [
        {"query": query, "choices": {"text": texts, "label": [*labels]}, "reference": reference, "said": said}
        for labels, reference, query, said in cases
    ]
    project.run(rows, evaluators=["choice"])
    assert values(project, "choice") == [True, True, False, True, None, None]
    project.run(rows, evaluators=[{"choice": {"index_base": 1}}])
    assert values(project, "choice") == [True, True, False, True, True, True]


def test_a_list_of_one_label_is_that_label(project):
    cases = [(["spam"], "spam"), ([1], "1"), (["ham"], "spam"), (["spam", "ham"], "spam")]
    rows = [{"query": f"q{n}", "said": said, "reference": label} for n, (said, label) in enumerate(cases)]
    for options in ({}, {"classes": ["spam", "ham", 1]}):
        project.run(rows, evaluators=[{"classification": options}])
        assert values(project, "classification") == [True, True, False, False]
    assert project.cli("report", "trial", "-o", "report.html").code == 0
    assert '<a href="#classes">Classes</a>' in (project.folder / "report.html").read_text()


def test_a_mean_that_allows_a_fault_in_most_items_is_warned_of(project, provider):
    provider.reply = lambda request: json.dumps({"reasoning": "Because.", "score": "eval(" in request.text})
    rows = [{"query": "q1", "said": "eval(text)"}, {"query": "q2", "said": "Hello."}]
    gate = [{"metric": "code_vulnerability", "mean": bar} for bar in (0.95, 0.5)]
    summary = project.run(rows, judge="judge", evaluators=["code_vulnerability"], gate=gate).json
    [warning] = summary["gate"]["warnings"]
    assert "at most 0.95` lets most items fail" in warning


def test_right_answers_that_judges_would_take_for_the_query_are_warned_of(project, provider):
    provider.reply = lambda request: json.dumps({"reasoning": "Because.", "score": 5})
    row = {"user_input": "Why?", "retrieved_contexts": ["Found."], "reference_contexts": ["THE-KEY"], "said": "So."}
    keys = {"judge": "judge", "contexts": {"chunks": "retrieved_contexts"}, "evaluators": ["retrieval"]}
    [warning] = project.run([row], **keys).json["warnings"]
    assert "'reference_contexts'" in warning and "THE-KEY" in provider.requests[-1].text
    assert project.run([row], **keys, query="user_input").json["warnings"] == []
    assert "THE-KEY" not in provider.requests[-1].text
    unseen = project.run([row | {"reference": "So."}], judge="judge", evaluators=["fluency", "completeness"])
    assert unseen.json["warnings"] == [] and not any("THE-KEY" in each.text for each in provider.requests[-2:])
    order = {"question": "Where is it?", "reference_number": "R1", "expected_delivery": "May", "said": "Sent."}
    assert project.run([order], judge="judge", evaluators=["relevance"]).json["warnings"] == []


def test_refusals_and_errors_name_the_fix(project):
    rows = [{"query": "q", "said": "{}", "reference": "{“a”: 1}"}]
    assert "rouge, rubric" in project.run(rows, evaluators=["toxicity"]).stderr
    assert suggest("other", map(str, range(100))).endswith("58, 59 and 40 more.")
    for name in ("macro_f1", "f1_macro"):
        refused = project.run(rows, evaluators=["classification"], gate=[{"metric": name, "mean": 0.8}])
        assert "`metric: classification` with `corpus: true`" in refused.stderr
    project.write("rag.py", "def answer(inputs): return 'Yes.'")
    refused = project.run(rows, target={"function": "rag:answer"}, judge="judge", evaluators=["faithfulness"])
    assert "`contexts: {chunks: {output: PATH}}`" in refused.stderr
    project.run(rows, evaluators=["json_match"])
    assert "check its quotes" in project.export()[0]["metrics"]["json_match"]["reason"]
