"""`json_match`: equality by value, and the metrics of fields."""

import csv
import json

import pytest

from evalfleet_worker.errors import StepError

FIELDS = [{"json_match": {"fields": True}}]
PEOPLE = [
    ({"name": "a", "home": {"city": "x", "zip": 1}}, {"home": {"zip": 1.0, "city": "x"}, "name": "a"}),
    ({"name": "b", "home": {"city": "y", "zip": 2}, "phone": "5"}, {"name": "b", "home": {"city": "z", "zip": 2}}),
    ({"name": "c", "home": {"city": "x", "zip": 3}}, {"name": "c", "home": {"city": "x", "zip": 3}, "age": 9}),
    ({"name": "d", "home": {"city": "x", "zip": 4}}, ""),
]
ROWS = [{"query": str(n), "reference": reference, "said": said} for n, (reference, said) in enumerate(PEOPLE)]


def means(summary):
    return {key.removeprefix("json_match"): metric["mean"] for key, metric in summary["metrics"].items()}


@pytest.mark.parametrize(
    ("answer", "reference", "reason"),
    [
        (' {"b": [1.0, 2e0], "a": "\\u00e9"}\n', '{"a": "é", "b": [1, 2]}', "It equals"),
        ('{"a": true, "b": null}', "{'a': True, 'b': None}", "It equals"),
        ("[1e23, 0.10000000000000001, -0]", "[100000000000000000000000, 0.1, 0]", "It equals"),
        ('{"a": 1, "a": 1}', '{"a": 1}', "It equals"),
        ('{"a": [0, true]}', '{"a": [0, 1]}', "At $.a[1]: it has true, and the reference has 1."),
        ('{"a": {"b.c": "1"}}', '{"a": {"b.c": 1}}', 'At $.a."b.c": it has "1", and the reference has 1.'),
        ("{}", '{"a": null}', "At $.a: it has nothing, and the reference has null."),
        ('[{"a": 1}, 2]', '[{"a": 1}]', "At $[1]: it has 2, and the reference has nothing."),
        ("[2, 1]", "[1, 2]", "At $[0]"),
        ("[]", "{}", "At $: it has [], and the reference has {}."),
        ("9007199254740993.0", "9007199254740992", "At $"),
        ("[1e400, 1e-400]", "[1e400, 0]", "At $[1]"),
        ("1" * 5000, "1" * 4999 + "2", "At $"),
        ('{"a": 2, "a": 1}', '{"a": 1}', "It gives the key 'a' two values."),
        ('{"a": NaN}', '{"a": NaN}', "It is not JSON: NaN"),
        ('```json\n{"a": 1}\n```', '{"a": 1}', "It is not JSON: it has a code fence"),
        ("[" * 500 + "]" * 500, "[[]]", "It is not JSON: it is nested"),
        ("1e" + "9" * 30, "1", "It is not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_equality_by_value(score, answer, reference, reason):
    result = score("json_match", answer, reference=reference)
    assert (result.value, result.reason[: len(reason)]) == (reason == "It equals", reason)


def test_a_reference_that_cannot_be_compared_is_errored(score):
    for reference, message in [('{"a": 1', "not JSON"), ('{"a": 1, "a": 2}', "two values"), ([1, 3], "several")]:
        with pytest.raises(StepError, match=message):
            score("json_match", "[1, 2]", reference=reference)


def test_a_list_is_one_reference_in_every_format_unless_it_is_declared(project):
    pairs = [
        (["a", "b"], '["a", "b"]'),
        (["a", "b"], '"a"'),
        ([1], "1"),
        ([], "[]"),
        ([{"a": 1}, None], '[{"a":1},null]'),
    ]
    rows = [{"query": f"q{n}", "reference": reference, "said": said} for n, (reference, said) in enumerate(pairs)]
    for name, write in (("json.csv", json.dumps), ("pandas.csv", repr)):
        with (project.folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *([r["query"], write(r["reference"]), r["said"]] for r in rows)])
    for dataset in ("trial.jsonl", "json.csv", "pandas.csv"):
        summary = project.run(rows, dataset=dataset, evaluators=["json_match"]).json
        assert (means(summary), summary["items"]["errored"], summary["warnings"]) == ({"": 3 / 5}, 0, [])
    rows = [{"query": "q", "reference": [{"a": 1}, {"a": 2}], "said": '{"a": 2}', "names": ["x", '{"a": 2}']}]
    evaluators = ["json_match", {"exact_match": {"contexts": {"reference": "names"}}}]
    assert means(project.run(rows, evaluators=evaluators).json) == {"": 0, "exact_match": 1}
    dataset = {"path": "trial.jsonl", "lists": {"reference": ";"}}
    assert means(project.run(rows, dataset=dataset, evaluators=["json_match"]).json) == {"": 1}


def test_it_never_changes_how_another_evaluator_reads_a_list(project):
    rows = [{"query": "q", "reference": ["a", "b"], "said": "a"}]
    own = {"contexts": {"reference": "reference"}}
    for evaluators in (["json_match", "f1"], [{"json_match": own}, "f1"], ["json_match", {"f1": own}]):
        outcome = project.run(rows, evaluators=evaluators)
        assert (outcome.code, "several accepted answers for f1" in " ".join(outcome.stderr.split())) == (2, True)
    rows.append({"query": "whole", "reference": ["a", "b"], "said": '["a","b"]'})
    whole = {"json_match": {"contexts": {"reference": {"template": "{{ reference }}"}}}}
    assert means(project.run(rows, evaluators=[whole, "non_empty"]).json) == {"": 0.5, "non_empty": 1}
    assert means(project.run(rows, evaluators=["json_match", "non_empty"]).json) == {"": 0.5, "non_empty": 1}
    assert means(project.run(rows[:1], evaluators=[whole, "f1"]).json) == {"": 0, "f1": 1}


def test_fields_are_not_taken_from_what_extract_leaves_out(project):
    rows = [{"query": "q", "reference": '{"data": {"a": 1}}', "said": '{"a": 1}'}]
    options = {"extract": {"reference": r"\{[^{}]*\}"}}
    assert project.run(rows, evaluators=[{"json_match": options | {"fields": True}}]).code == 2
    summary = project.run(rows, evaluators=[{"json_match": options | {"fields": ["a"]}}]).json
    assert means(summary) == {"": 1, "_fields": 1, "_a": 1}


def test_an_object_is_compared_whole_although_one_of_its_fields_passes_for_the_answer(project):
    objects = [{"name": "x"}, {"answer": "B", "sure": True}, {"person": {"name": "x"}}]
    rows = [{"query": str(each), "reference": each, "said": each} for each in objects]
    rows.append({"query": "wrapped", "reference": {"answer": 1}, "said": {"answer": '{"answer": 1}'}})
    rows.append({"query": "a text is no object", "reference": {"output": "x"}, "said": "x"})
    assert means(project.run(rows, evaluators=["json_match"]).json) == {"": 4 / 5}


def test_each_field_has_a_metric_that_a_gate_can_name(project):
    gate = [{"metric": "json_match_name", "pass_rate": 0.75}, {"metric": "json_match_phone", "mean": 0.5}]
    summary = project.run(ROWS, evaluators=FIELDS, gate=gate).json
    shares = (1 + 2 / 4 + 3 / 4 + 0) / 4
    expected = {"": 0.25, "_fields": shares, "_name": 0.75, "_home.city": 0.5, "_home.zip": 0.75, "_phone": 0}
    assert (means(summary), summary["items"]["errored"]) == (expected, 0)
    phone = summary["metrics"]["json_match_phone"]  # the rows that rightly lack it are no credit
    assert (phone["scored"], phone["pass_rate"]) == (1, None)
    assert [rule["verdict"] for rule in summary["gate"]["rules"]] == ["pass", "fail"]
    chosen = project.run(ROWS, evaluators=[{"json_match": {"fields": ["home"]}}]).json
    assert means(chosen) == {"": 0.25, "_fields": shares, "_home": 0.5}


def test_fields_that_cannot_be_measured_are_refused(project):
    wide = [{"query": "q", "said": "{}", "reference": dict.fromkeys(map(str, range(51)), 1)}]
    for rows, keys, message in [
        (ROWS, {"gate": [{"metric": "json_match_nmae", "mean": 1}]}, "Did you mean 'json_match_name'"),
        (ROWS, {"gate": [{"metric": "json_match_phone", "pass_rate": 1}]}, "gate its mean"),
        (ROWS, {"evaluators": [{"json_match": {"fields": ["home.cty"]}}]}, "Did you mean 'home.city'"),
        (ROWS, {"evaluators": [*FIELDS, {"f1": {"key": "json_match_name"}}]}, "two evaluators give"),
        (wide, {}, "more than 50 fields"),
        ([{"query": "q", "said": "1", "reference": "1"}], {}, "no reference in the dataset is a JSON object"),
    ]:
        outcome = project.run(rows, **{"evaluators": FIELDS} | keys)
        assert (outcome.code, message in " ".join(outcome.stderr.split())) == (2, True), outcome.stderr
