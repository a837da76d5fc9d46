"""`rows`, and its filters in `export` and the web API."""

import csv
import io
import json
import shlex
import subprocess
import sys
import threading

import pytest
from fastapi.testclient import TestClient
from rich.cells import cell_len

from decisions.recorded import run_scores
from evalfleet_collector.present import console
from evalfleet_collector.store import experiments
from evalfleet_collector.store.rows import all_examples
from evalfleet_collector.store.search import find_examples
from evalfleet_collector.web.app import create_app
from evalfleet_shared.records.conditions import Conditions
from support.processes import wait_until
from support.provider import completion

APP = """
def look_up(text):
    return {"known": "yes"}[text]

def answer(inputs):
    return look_up(inputs["say"]) if inputs["say"] == "crash" else inputs["say"]

def sizes(outputs):
    said = outputs["output"] or ""
    return [{"key": "length", "score": len(said)}, {"key": "ratio", "score": 1 / (len(said) - 3)}]
"""
RIGHT = "ships in two days"
CASES = [
    {"id": "right", "say": RIGHT, "topic": "delivery", "level": 1, "tags": ["a"]},
    {"id": "near", "say": "ships in two weeks", "topic": "delivery", "level": 2, "tags": ["a", "b"]},
    {"id": "far", "say": "it ships never, Voucher", "topic": "billing", "level": 1, "user": {"tier": "pro"}},
    {"id": "crash", "say": "crash", "topic": "billing", "level": 12},
    {"id": "farthest", "say": "no", "topic": "billing", "level": 2.0},
]


@pytest.fixture
def trial(project):
    def run(**keys):
        project.write("app.py", APP)
        rows = [{"query": "When?", "reference": RIGHT, **case} for case in CASES]
        keys = {"target": {"function": "app:answer"}, "evaluators": ["exact_match", "f1"], **keys}
        return project.run(rows, "--id", "t", **keys)

    return run


def ids(project, *flags, experiment="t"):
    found = project.cli("rows", experiment, "--json", *flags).json
    assert found["total"] == len(found["rows"])
    return " ".join(row["example_id"] for row in found["rows"])


FILTERED = {
    "": "crash farthest far near right",
    "--outcome failed": "farthest far near",
    "--outcome errored": "crash",
    "--outcome passed": "right",
    "--metric f1": "farthest far near right crash",
    "--metric f1 --outcome passed": "near right",
    "--where topic=delivery": "near right",
    "--where level=2": "farthest near",
    "--where level=1 --where level=12 --where topic=billing": "crash far",
    "--where tags=b": "near",
    "--where tags=": "crash farthest far",
    "--where user.tier=pro": "far",
    "--where id=far": "far",
    "--search voucher": "far",
    "--search topic": "",
    "--search weeks --where topic=delivery --metric exact_match --outcome failed": "near",
    "--where topic=delivery --where level=12": "",
}
MISSPELT = {
    "--where topik=billing": "Did you mean 'topic'",
    "--where topic=biling": "no example has topic=biling. Its values are: 'billing', 'delivery'",
    "--where topic=billing --where topic=Delivery": "no example has topic=Delivery",
    "--where level=7": "no example has level=7",
    "--where topic": "is not COLUMN=VALUE",
    "--metric exact_mach --outcome failed": "Did you mean 'exact_match'",
}


def test_filters_choose_the_same_items_in_rows_exports_and_the_api(project, trial, any_store):
    trial()
    assert {flags: ids(project, *flags.split()) for flags in FILTERED} == FILTERED
    with project.store() as db, TestClient(create_app(db, None, None), base_url="http://localhost") as client:

        def ask(flags):
            words = flags.replace("--search", "--q").split()
            query = [(name[2:], value) for name, value in zip(words[::2], words[1::2], strict=True)]
            return client.get("/api/experiments/t/rows", params=query)

        for flags, expected in FILTERED.items():
            listed = sorted(project.cli("rows", "t", "--json", *flags.split()).json["rows"], key=lambda r: r["item"])
            assert sorted(ask(flags).json()["rows"], key=lambda row: row["item"]) == listed
            lines = project.cli("export", "t", *flags.split()).stdout.splitlines()
            saved = project.cli("export", "t", "--format", "dataset", *flags.split()).stdout.splitlines()
            sheet = project.cli("export", "t", "--format", "csv", *flags.split()).stdout.lstrip("\ufeff")
            assert sorted(json.loads(line)["example_id"] for line in lines) == sorted(expected.split())
            assert sorted(json.loads(line)["id"] for line in saved) == sorted(expected.split())
            assert sorted(row["example_id"] for row in csv.DictReader(io.StringIO(sheet))) == sorted(expected.split())
        for flags, message in MISSPELT.items():
            for outcome in (project.cli(command, "t", *flags.split()) for command in ("rows", "export")):
                assert (outcome.code, outcome.stdout, message in outcome.stderr) == (2, "", True), outcome.stderr
            assert (ask(flags).status_code, message in ask(flags).json()["detail"]) == (400, True)

    limited = project.cli("rows", "t", "--json", "--limit", 2).json
    assert (limited["total"], [row["example_id"] for row in limited["rows"]]) == (5, ["crash", "farthest"])
    assert project.cli("export", "t", "--limit", 2).stdout.count("\n") == 2
    absent = project.cli("rows", "t", "farthes")
    assert (absent.code, "has no example 'farthes'. Did you mean 'farthest'" in absent.stderr) == (2, True)


def test_a_part_cannot_be_taken_for_the_whole(project, trial):
    trial()
    assert "1 item errored" in project.cli("rows", "t", "--outcome", "failed").stdout
    assert "1 item errored" in project.cli("rows", "t", "--outcome", "failed", "--json").stderr
    assert "Exporting 1 of 5 items" in project.cli("export", "t", "--outcome", "passed").stderr
    empty = project.cli("export", "t", "--search", "absent")
    assert (empty.code, empty.stdout, "No item matches" in empty.stderr) == (0, "", True)
    for command in ("export t -o x.evalfleet", "export t -o x.xml", "report t -o x.xml", "report t -o x.html"):
        assert project.cli(*command.split(), "--outcome", "passed").code == 2
    assert project.cli("export", "t", "--format", "dataset", "-o", "x.csv").code == 2
    assert not list(project.folder.glob("x.*"))


def test_the_list_gives_reasons_and_leads_to_the_whole_item(project, trial):
    trial()
    listed = project.cli("rows", "t", "--limit", 2).stdout
    assert "the target failed: KeyError('crash')" in listed
    assert "app.py:3 in look_up" in listed
    assert "f1 is 0 (passes at ≥ 0.5)" in listed
    assert "It differs from the reference." in listed
    ending, _, command = listed.splitlines()[-1].partition("One in full: ")
    assert ending.startswith("3 more")
    whole = project.cli(*shlex.split(command)[1:]).stdout
    for part in ("When?", RIGHT, "billing", "app.py:3 in look_up", "line 6, in answer", "KeyError: 'crash'"):
        assert part in whole


def test_a_functions_metrics_are_known_by_the_keys_that_it_returned(project, trial):
    length = {"path": "app:sizes", "metrics": {"length": {"higher_is_better": False}}}
    trial(evaluators=[{"function": length}])
    assert ids(project, "--metric", "length") == "far near right farthest crash"
    assert ids(project) == "crash far near right farthest"
    outcome = project.cli("rows", "t", "--metric", "sizes")
    assert (outcome.code, "length, ratio" in outcome.stderr) == (2, True)
    assert "No item matches" in project.cli("rows", "t", "--outcome", "passed").stdout


def test_an_evaluators_error_and_a_hint_are_shown(project):
    project.write("app.py", "def closed(outputs):\n    raise RuntimeError('Event loop is closed')\n")
    project.run([{"id": "-a", "query": "q", "said": "x"}], "--id", "t", evaluators=[{"function": "app:closed"}])
    hint = project.cli("show", "t", "--json").json["errors"][0]["hint"]
    listed = project.cli("rows", "t").stdout
    whole = project.cli(*shlex.split(listed.rpartition("One in full: ")[2])[1:]).stdout
    for shown in (listed, whole):
        assert "app.py:2 in closed" in shown
        assert hint in " ".join(shown.split())
    assert "Traceback" in whole


def test_answers_stay_text_and_fit_80_columns(project, monkeypatch):
    said = "\x1b[2J\x1b]0;title\x07[red]red[/red] [/x] :smile:\r\u202e" + "北京" * 60 + "x" * 300
    chat = [{"role": "user", "content": "first"}, {"role": "assistant", "content": "reply"}]
    row = {"id": "[b]\x1b", "query": [*chat, {"role": "user", "content": "second"}], "said": said, "\x9b" * 90: said}
    project.run([row | {"reference": "r", "chunks": ["chunk one", "chunk two"]}], evaluators=["exact_match"])
    monkeypatch.setattr(console, "_PIPE_WIDTH", 80)
    listed, whole = (project.cli("rows", "trial", *more).stdout for more in ([], [row["id"]]))
    for shown in (listed, whole):
        assert r"\x1b[2J\x1b]0;title\x07[red]red[/red][/x]:smile:" in "".join(shown.split())
        assert not set(shown) & set("\x1b\x07\r\x9b\u202e")
        assert max(cell_len(line) for line in shown.splitlines() if "One in full" not in line) <= 80
    assert said[-420:] in "".join(whole.split())
    words = " ".join(whole.split())
    assert "user first assistant reply user second" in words
    assert "query (the conversation below)" in words
    assert "1. chunk one 2. chunk two" in words


def test_a_very_long_answer_is_printed_whole_as_text_and_not_wrapped(project):
    said = "word " * 3000
    project.run([{"id": "a", "query": "q", "said": f"{said}\x1b[2J"}])
    assert f"\n{said}\\x1b[2J\n" in project.cli("rows", "trial", "a").stdout


def test_a_value_has_the_decimals_of_a_summary_unless_that_hides_why_it_failed(project):
    run_scores(project, [{"low": 0.0438596, "near": 0.49996}], options={"threshold": 0.5})
    listed = project.cli("rows", "trial").stdout
    assert ("low is 0.044 (" in listed, "near is 0.49996 (" in listed) == (True, True), listed


def test_repetitions_are_listed_apart_and_shown_together(project, trial):
    trial(repetitions=2)
    assert ids(project, "--where", "level=2", "--outcome", "failed") == "farthest farthest near near"
    assert ids(project, "far") == "far far"
    assert ids(project, "far", "--outcome", "passed") == ""
    whole = project.cli("rows", "t", "far").stdout
    assert (whole.count("Example far"), "far · repetition 2 of 2 · failed" in whole) == (1, True)


def test_unfinished_experiments_say_what_is_yet_to_come(project, provider, any_store):
    gate = threading.Event()
    provider.reply = lambda request: "no" if "quick" in request.text else gate.wait(60) and "late"
    rows = [{"id": name, "query": name, "reference": "yes"} for name in ("quick", "slow")]
    file = project.experiment(rows, target={"model": "m"}, evaluators=["exact_match"])
    running = project.start("run", file, "--id", "t")
    wait_until(lambda: project.done("t"))
    for status in ("running", "paused"):
        listed = project.cli("rows", "t", "--outcome", "failed").stdout
        assert (status in listed, "quick · failed" in listed, "Unfinished: 1 of 2" in listed) == (True,) * 3, listed
        assert ids(project) == "quick"
        assert "slow · not run" in project.cli("rows", "t", "slow").stdout
        assert "Unfinished: 1 of 2" in project.cli("export", "t", "--outcome", "failed").stderr
        if status == "running":
            running.kill()
            with project.store() as db:
                experiments.change(db, project.stored("t"), lease_until=0)
    gate.set()


def test_rescored_and_pairwise_experiments(project, provider, trial):
    trial()
    project.write("other.yaml", "name: other\nevaluators: [contains]\n")
    project.cli("rescore", "t", "other.yaml", "--id", "rescored")
    assert ids(project, "--metric", "contains", "--outcome", "failed", experiment="rescored") == "near far farthest"
    assert project.cli("rows", "rescored", "--metric", "f1").code == 2

    def prefer_yes(request):
        a = request.text.index("<answer_A")
        first = request.text[a:].split("\n")[1]
        return json.dumps({"reasoning": "Yes is kinder.", "score": "A" if first == "yes" else "B"})

    provider.reply = prefer_yes
    for name, answers in (("old", ["no", "yes"]), ("new", ["yes", "no"])):
        rows = [{"id": id, "query": id, "said": said} for id, said in zip(("won", "lost"), answers, strict=True)]
        project.run(rows, "--id", name, name=name)
    judged = project.cli("compare", "old", "new", "--judge", "grader", "--json").json["comparisons"][0]["pairwise"]
    assert ids(project, experiment=judged["id"]) == "lost won"
    for more in ([], ["lost"]):
        words = " ".join(project.cli("rows", judged["id"], *more).stdout.split())
        assert ("base yes candidate no" in words, "Yes is kinder." in words) == (True, True), words


def test_the_store_finds_just_the_examples_that_a_run_would_select(project, any_store):
    cells = [3, 3.0, "3", " 3", "3.0", "03", 30, 5, "5", "5, 3", [5, 3], "[5, 3]", "(5, 3)", -3, 0, -0.0, 1e22, 0.5]
    cells += [True, "TRUE", None, "", [], "a_b", "axb", "A_B", "100%", "北京", 'say "x"', {"c": 3}, "['a_b']", "\t3"]
    rows = [{"query": "q", "c": cell, "said": "x"} for cell in cells]
    rows.append({"inputs": {"query": "q", "first": {"c": 5}}, "metadata": {"c": 3}, "said": "x"})
    project.run(rows, "--id", "t")
    values = ["3", "3.0", "03", "5", "0", "-3", "0.5", str(10**22), "true", "", "a_b", "100%", "北京", 'say "x"']
    with project.store() as db:
        experiment = project.stored("t")
        examples = list(all_examples(db, experiment))
        for texts in [*([f"c={value}"] for value in values), ["c=3", "c=5"], ["c=3", "c=a_b"], ["c.c=3"]]:
            conditions = Conditions.parse(texts)
            expected = [position for position, example in enumerate(examples) if conditions.matches(example)]
            assert find_examples(db, experiment, conditions) == expected, texts


def test_a_tools_call_and_traceback_are_shown(project, provider):
    project.write("shop.py", 'def stock(item: str):\n    """Counts it."""\n    return {}[item]\n')
    call = {"id": "1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "pen"}'}}
    provider.reply = lambda request: "Sorry." if len(provider.requests) > 1 else completion(tool_calls=[call])
    project.run([{"id": "a", "query": "Pens?"}], target={"model": "m", "tools": ["shop:stock"]})
    assert 'stock({"item": "pen"})' in project.cli("rows", "trial").stdout
    whole = project.cli("rows", "trial", "a").stdout
    for part in ("shop.py:3 in stock", "KeyError: 'pen'", "Sorry.", "tokens in"):
        assert part in whole


def test_rows_imports_none_of_what_only_a_run_needs(project, trial):
    trial()
    command = [sys.executable, "-X", "importtime", "-m", "evalfleet", "rows", "t", "--where", "level=1"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in listed.stderr.splitlines()}
    assert imported & {"sqlalchemy", "numpy", "scipy", "openai", "aiohttp", "redis", "celery"} == {"sqlalchemy"}
