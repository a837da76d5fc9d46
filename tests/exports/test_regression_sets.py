"""`export --format dataset` saves examples that run again as they ran before."""

import json
from unittest import mock

import pytest
import yaml

from evalfleet_collector.store.rows import all_examples
from evalfleet_shared import templates

APP = """
import json

def echo(inputs):
    return json.dumps(inputs, sort_keys=True)
"""
MODEL, FUNCTION, RECORDED = {"model": "m"}, {"function": "app:echo"}, {"column": "said"}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


CHAT = [{"role": "system", "content": "Be brief."}, user("Peru?"), assistant("Lima"), user("Chile?")]
ANSWERED = [*CHAT, assistant("SECRET")]
LAST = {"query": "messages", "contexts": {"reference": "messages.-1.content"}}
CHAT_AS_CELL = 'messages\n"' + json.dumps(ANSWERED).replace('"', '""') + '"\n'
TABLE = "Case,Question,Correct Answers,Topic\n007,Peru?,SECRET; SECRET 2,maps\n8,北京?,SECRET,\n"
MAPPED = {"query": "Question", "contexts": {"reference": "Correct Answers"}}

# Each is a table's text or a list of rows, and the experiment's keys.
SOURCES = {
    "ids from the query": ([{"query": "Peru?", "reference": "SECRET"}] * 2 + [{"query": "Chile?"}], {}),
    "mapped columns": (
        TABLE,
        {"dataset": {"id": "Case", "inputs": ["Question"], "lists": {"Correct Answers": ";"}}, **MAPPED},
    ),
    "ids from the inputs": (TABLE, {"dataset": {"inputs": ["Question", "Topic"]}, "target": FUNCTION, **MAPPED}),
    "other spellings": ("ID,Query,Reference\na,Peru?,SECRET\n", {"target": FUNCTION}),
    "no header": ("Peru?,SECRET\nChile?,SECRET\n", {"dataset": {"columns": ["query", "reference"]}}),
    "another encoding": (
        "query;reference\nPérou?;SECRET é\n".encode("cp1252"),
        {"dataset": {"encoding": "cp1252", "delimiter": ";"}},
    ),
    "lists in cells": (
        "query,answers,docs\nPeru?,\"['SECRET', 'SECRET 2']\",\"['one', 'two']\"\n",
        {"contexts": {"reference": "answers", "chunks": "docs"}},
    ),
    "a path into a cell": (
        "query,answers\nPeru?,\"{'text': ['SECRET'], 'start': [3]}\"\n",
        {"contexts": {"reference": "answers.text"}, "target": FUNCTION},
    ),
    "a list that is one answer": ('query,reference\nSort them,"[1, 2]"\n', {}),
    "templates": (
        [{"a": 1, "b": 2, "right": "SECRET", "notes": {"by": "x"}}],
        {"query": {"template": "{{ a }} + {{ b }}?"}, "contexts": {"reference": {"template": "It is {{ right }}"}}},
    ),
    "a prompt": (
        [{"text": "Peru?", "style": "short", "reference": "SECRET"}],
        {"target": MODEL | {"prompt": "{{ style }}: {{ text }}"}},
    ),
    "nested rows": (
        [{"id": 3, "inputs": {"question": "Peru?"}, "outputs": {"answer": "SECRET"}, "metadata": {"topic": "maps"}}],
        {},
    ),
    "a reference among nested inputs": (
        [{"inputs": {"question": "Peru?", "gold": "SECRET"}}],
        {"query": "question", "contexts": {"reference": "gold"}, "target": FUNCTION},
    ),
    "a reference inside the query's object": (
        [{"task": {"ask": "Peru?", "gold": "SECRET"}}],
        {"query": "task.ask", "contexts": {"reference": "task.gold"}, "target": FUNCTION},
    ),
    "an evaluator's own context": (
        [{"query": "Peru?", "reference": "SECRET", "short": "SECRET 2"}],
        {"evaluators": ["exact_match", {"contains": {"contexts": {"reference": "short"}}}], "target": FUNCTION},
    ),
    "a conversation": ([{"query": CHAT, "reference": "SECRET"}], {}),
    "a conversation that holds its reference": ([{"messages": ANSWERED}], LAST),
    "the same, for a function": ([{"messages": ANSWERED}], LAST | {"target": FUNCTION}),
    "the same, in a cell": (CHAT_AS_CELL, LAST),
    "scripted turns": ([{"query": ["Peru?", "Chile?"], "reference": "SECRET"}], {}),
    "each turn": (
        [{"id": "c", "query": ["Peru?", "Chile?"], "reference": ["SECRET", "SECRET 2"]}],
        {"split": "per_turn"},
    ),
    "each turn of a conversation": ([{"query": CHAT, "reference": "SECRET"}] * 2, {"split": "per_turn"}),
    "recorded answers": (
        [
            {"query": "Peru?", "reference": "Lima", "said": "Lima", "chunks": ["one"]},
            {"query": "Chile?", "reference": "Santiago", "said": {"answer": "Lima"}},
            {"query": "Mali?", "reference": "Bamako"},
        ],
        {"target": RECORDED},
    ),
    "recorded answers in a table": (
        'query,reference,said\nPeru?,Lima,\nSort,"[1, 2]","[1, 2]"\n',
        {"target": RECORDED},
    ),
    "a recorded conversation": ([{"said": ANSWERED, "reference": "SECRET"}], {"target": RECORDED}),
    "each recorded turn": ([{"said": ANSWERED, "reference": "Lima"}], {"target": RECORDED, "split": "per_turn"}),
    "repetitions": ([{"query": "Peru?", "reference": "SECRET"}], {"repetitions": 2}),
}


def write_experiment(project, rows, keys):
    name = "cases.jsonl" if isinstance(rows, list) else "cases.csv"
    project.write(name, "".join(json.dumps(row) + "\n" for row in rows) if isinstance(rows, list) else rows)
    project.write("app.py", APP)
    keys = {"name": "trial", "target": MODEL, "evaluators": ["exact_match"], "max_errors": 1, **keys}
    project.write("trial.yaml", yaml.safe_dump(keys | {"dataset": {"path": name, **keys.get("dataset", {})}}))


def run(project, provider, experiment_id, *flags):
    """Returns the examples, the scores, and all that the target was sent."""
    provider.requests.clear()
    outcome = project.cli("run", "trial.yaml", "--id", experiment_id, *flags)
    assert outcome.code == 0, outcome.stderr
    with project.store() as db:
        examples = [example.model_dump() for example in all_examples(db, project.stored(experiment_id))]
    items = project.export(experiment_id)
    sent = sorted(json.dumps(request.body) for request in provider.requests) or [item["response"] for item in items]
    return examples, [item["metrics"] for item in items], sent


def save(project, experiment_id, *flags):
    outcome = project.cli("export", experiment_id, "--format", "dataset", *flags)
    assert outcome.code == 0, outcome.stderr
    return outcome.stdout


@pytest.mark.parametrize(("rows", "keys"), SOURCES.values(), ids=SOURCES)
def test_saved_examples_run_again_unchanged_and_hide_their_references(project, provider, rows, keys):
    provider.reply = lambda request: "Lima"
    write_experiment(project, rows, keys)
    first = run(project, provider, "first")
    save(project, "first", "-o", "saved.jsonl")
    assert run(project, provider, "second", "--set", "dataset.path=saved.jsonl") == first
    if keys.get("target") != RECORDED:
        assert "SECRET" not in str(first[2])
    assert save(project, "second").replace('"second"', '"first"') == save(project, "first")
    if "dataset" in keys:
        assert run(project, provider, "third", "--set", "dataset=saved.jsonl") == first


def test_recorded_failures_go_to_a_live_target_without_their_answers_or_references(project, provider):
    rows = [{"id": n, "query": f"q{n}", "gold": "SECRET", "said": said} for n, said in enumerate(["SECRET", "OLD"])]
    write_experiment(project, rows, {"target": RECORDED, "contexts": {"reference": "gold"}})
    run(project, provider, "first")
    save(project, "first", "--outcome", "failed", "-o", "saved.jsonl")
    changes = ["--set", "dataset=saved.jsonl", "--set", "target={function: 'app:echo'}"]
    [example], _, sent = run(project, provider, "live", *changes)
    assert (example["id"], example["contexts"], sent) == ("1", {"reference": ["SECRET"]}, ['{"query": "q1"}'])


def test_a_set_grows_by_appending_and_takes_edits(project, provider):
    rows = [{"id": name, "query": name, "reference": "yes", "said": "no"} for name in "abc"]
    write_experiment(project, rows, {"target": RECORDED, "repetitions": 2})
    run(project, provider, "first")
    run(project, provider, "second")
    saved = save(project, "first", "--limit", 2) + save(project, "second", "--outcome", "failed")
    assert [json.loads(line)["id"] for line in saved.splitlines()] == [*"ababc"]
    project.write("saved.jsonl", saved.replace('"yes"', '"no"'))
    examples, scores, _ = run(project, provider, "grown", "--set", "dataset=saved.jsonl")
    assert [example["id"] for example in examples] == [*"abc"]
    assert {each["exact_match"]["outcome"] for each in scores} == {"passed"}

    project.write("saved.jsonl", saved.replace('"yes"', '"no"', 1))
    assert "'a'" in (outcome := project.cli("check", "trial.yaml", "--set", "dataset=saved.jsonl")).stderr
    assert outcome.code == 2
    project.write("saved.jsonl", saved.replace('"experiment"', '"later"'))
    assert "is not as `export" in project.cli("check", "trial.yaml", "--set", "dataset=saved.jsonl").stderr


def test_rescored_and_pairwise_experiments_give_the_examples_that_were_run(project, provider):
    provider.reply = lambda request: '{"reasoning": "Alike.", "score": "tie"}'
    write_experiment(project, [{"messages": ANSWERED}], LAST)
    first = run(project, provider, "old")
    run(project, provider, "new")
    assert project.cli("rescore", "old", "trial.yaml", "--id", "rescored").code == 0
    judged = project.cli("compare", "old", "new", "--judge", "grader", "--json").json["comparisons"][0]["pairwise"]
    for number, source in enumerate(["rescored", judged["id"]]):
        save(project, source, "-o", "saved.jsonl")
        assert run(project, provider, f"again-{number}", "--set", "dataset=saved.jsonl") == first
    assert project.cli("delete", "new").code == 0
    before = (project.folder / "saved.jsonl").read_text()
    outcome = project.cli("export", judged["id"], "--format", "dataset", "-o", "saved.jsonl")
    assert (outcome.code, "come from new, which is not in this store" in outcome.stderr) == (2, True)
    assert (project.folder / "saved.jsonl").read_text() == before


def test_an_archives_templates_are_not_evaluated(project, provider):
    keys = {"split": "per_turn", "contexts": {"reference": {"template": "{{ 6 * 7 }} {{ query | length }}"}}}
    write_experiment(project, [{"query": CHAT}], keys)
    first = run(project, provider, "first")
    project.cli("export", "first", "-o", "first.evalfleet")
    project.cli("delete", "first")
    project.cli("import", "first.evalfleet")
    with mock.patch.object(templates, "environment", None):
        save(project, "first", "-o", "saved.jsonl")
    assert run(project, provider, "second", "--set", "dataset.path=saved.jsonl") == first
