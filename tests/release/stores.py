"""Scenarios for a release's store: how it is filled, and what is then read from it and done with it."""

import json
import os
import signal
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from importlib import import_module

import psycopg

from evalfleet import Client, evaluate
from release import experiments
from release.endpoint import digest
from release.experiments import capitals
from release.matching import PROSE, TIMES, masked
from release.python_api import EXAMPLES, plain
from release.reading import junit, printed, reports, spreadsheet, succeeded, without_random_ids
from release.serving import start_serving
from support.processes import wait_until
from support.provider import failure

FOLDER = "@FOLDER@"  # in a dump, stands for the folder of the experiment files
CODE = """
    def answer(inputs):
        return "It is Paris."

    def is_short(response):
        return len(response) < 20

    def tone(response):
        return {"value": "calm", "comment": "It does not shout."}

    def count(runs):
        return len(runs)
"""
CAUSES = {"bad-key": "The key is wrong", "no-credit": "no credit", "patience": "It is down", "keyless": "OTHER_KEY"}
INTERNAL = ("target.column", "target.response", "query.column")
GATE = [{"metric": "right", "pass_rate": 0.9}, {"metric": "chrf", "max_drop": 0.1}]


def kind_of(url):
    return "sqlite" if url.startswith("sqlite") else "postgres"


def execute(url, script):
    if kind_of(url) == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)


def load(project, url, release):
    """Restores the store, and the module that one of its experiments names."""
    folder = json.dumps(str(project.folder))[1:-1].replace("'", "''")
    execute(url, (release / f"{kind_of(url)}.sql").read_text(encoding="utf-8").replace(FOLDER, folder))
    project.write("shop.py", CODE)


def fill(project, endpoint):
    """Only `record.py` runs this. Returns the requests that were answered, for each experiment that is unfinished."""
    usual, answered = endpoint.reply, {}
    project.write("shop.py", CODE)

    def run(file, experiment, *flags, code=0):
        outcome = project.cli("run", file, "--id", experiment, *flags)
        assert outcome.code == code, outcome.stderr

    @contextmanager
    def stopping(experiment, trouble, at="Peru"):
        """The trouble meets the judge's call for the second row, so that one item is done and one is half done."""

        def reply(request):
            if request.body["model"] == "grader" and at in request.text and (instead := trouble()):
                return instead
            answered[experiment].append(digest(request))
            return usual(request)

        answered[experiment], endpoint.reply = [], reply
        yield
        endpoint.reply = usual

    def one_at_a_time(name, **keys):
        return capitals(project, name, model=name, concurrency=1, gate=GATE[:1], **keys)

    def bad_key():
        return failure(401, "The key is wrong.")

    # `serve` pauses this one, so it comes before any that is to stay queued.
    models = {"small": {"model": "keyless", "api_key_env": "OTHER_KEY"}, "grader": "grader"}
    run(one_at_a_time("keyless", models=models), "keyless", "--detach")
    server, _ = start_serving(project)
    wait_until(lambda: printed(project, "show", "keyless")["json"]["status"] == "paused")
    server.signal(signal.SIGTERM)
    server.wait()

    bot = capitals(project, "bot", gate=GATE, description="A history.", metadata={"team": "evals"})
    run(bot, "v0")
    succeeded(project, "pin", "v0")
    run(bot, "v1")
    run(bot, "v2", "--set", "models.small.model=worse", code=1)
    run(bot, "cut", "--limit", 1)
    succeeded(project, "rescore", "v1", bot, "--id", "rescored")
    succeeded(project, "compare", "v1", "v2", "--judge", "grader")
    run(capitals(project, "errors", model="picky"), "errors", code=3)
    run(experiments.every_evaluator(project), "every-evaluator")
    for name, file in experiments.every_target(project).items():
        run(file, name)
    client = Client()
    client.create_examples(dataset_id=client.create_dataset("capitals", description="Two.").id, examples=EXAMPLES)
    sys.path.insert(0, str(project.folder))
    shop = import_module("shop")
    evaluate(shop.answer, "capitals", [shop.is_short, shop.tone], summary_evaluators=[shop.count], id="python")

    troubles = {
        "bad-key": bad_key,
        "no-credit": lambda: failure(429, "There is no credit.", code="insufficient_quota"),
        "patience": lambda: failure(503, "It is down."),
        "cancelled": bad_key,
    }
    for name, trouble in troubles.items():
        with stopping(name, trouble):
            run(one_at_a_time(name, patience=2 if name == "patience" else 600), name, code=3)
    succeeded(project, "cancel", "cancelled")
    with stopping("budget", lambda: None):  # the first item's calls leave too little for the second's
        dear = {"model": "budget", "price": {"input": 0, "output": 100_000}, "params": {"max_tokens": 5}}
        models = {"small": dear, "grader": {"model": "grader", "price": experiments.PRICE}}
        run(one_at_a_time("budget", models=models, budget=0.75), "budget", code=3)
    with stopping("own-code", bad_key):
        own = [{"function": "shop:is_short"}, {"rubric": {"key": "right", "criteria": "It is right, for own code."}}]
        run(one_at_a_time("own-code", target={"function": "shop:answer"}, evaluators=own), "own-code", code=3)

    for name, number in {"interrupted": signal.SIGINT, "killed": signal.SIGKILL}.items():
        reached, signalled = threading.Event(), threading.Event()

        def hold(reached=reached, signalled=signalled, is_lost=name == "killed"):
            reached.set()
            signalled.wait(60)
            return is_lost and bad_key()

        with stopping(name, hold):
            process = project.start("run", one_at_a_time(name), "--id", name)
            assert reached.wait(60)
            wait_until(lambda name=name: project.export(name)[1]["response"])
            process.signal(number)
            if name == "interrupted":
                wait_until(lambda name=name: "Stopping" in str(printed(project, "status", name)))
            else:
                process.wait()
            signalled.set()
            assert process.wait() == (3 if name == "interrupted" else -number)
    # Its lease lapses, whatever the clock of the machine that loads the dump. The owner named this machine.
    lapse = "UPDATE experiments SET lease_until = 1, lease_owner = 'gone' WHERE id = 'killed'"
    execute(os.environ["EVALFLEET_DB"], lapse)

    with stopping("paused-rescore", bad_key):
        outcome = project.cli("rescore", "v2", one_at_a_time("paused-rescore"), "--id", "paused-rescore")
        assert outcome.code == 3, outcome.stderr
    with stopping("pairwise", bad_key, at="Japan"):
        compared = printed(project, "compare", "v0", "v2", "--judge", "grader", "--criteria", "Brief first.")
        assert compared["exit"] == 3
    answered[compared["json"]["comparisons"][0]["pairwise"]["id"]] = answered.pop("pairwise")
    run(one_at_a_time("queued"), "queued", "--detach")
    return {"keyless": [], "queued": [], **answered}


def read(project, endpoint):
    """All that the commands print about it. Stored rows are compared whole, with their times and their reasons."""
    found, rows = {"list": printed(project, "list"), "status": printed(project, "status")}, {}
    ids = [entry["id"] for entry in found["list"]["json"]]
    found["compare v1 with each"] = printed(project, "compare", "v1", *ids, "--regressions", 1)
    for comparison in found["compare v1 with each"]["json"]["comparisons"]:
        if "-vs-" in comparison["candidate"]:  # 0.1.0 listed the hidden column of a pairwise experiment as its target
            comparison["differences"] = [each for each in comparison["differences"] if each["what"] not in INTERNAL]
    for experiment in ids:
        found[f"show {experiment}"] = printed(project, "show", experiment)
        rows[f"jsonl {experiment}"] = project.export(experiment)
        if experiment.startswith("to-"):  # these differ from the others only in their targets
            continue
        found[f"gate {experiment}"] = printed(project, "gate", experiment)
        found[f"junit {experiment}"] = junit(project, experiment)
        found[f"reports {experiment}"] = reports(project, experiment)
    rows |= {f"csv {experiment}": spreadsheet(project, experiment) for experiment in ("v2", "errors", "bad-key")}
    # Whatever its wording, a reason still holds what the provider said, or the variable that was missing.
    reasons = {entry["id"]: entry["reason"] for entry in found["list"]["json"]}
    found["causes"] = {experiment: cause in reasons[experiment] for experiment, cause in CAUSES.items()}
    for line in (
        "show bot --by region",
        "gate v2 --baseline pinned",
        "gate v2 --baseline previous",
        "gate rescored --baseline previous",
        "calibrate v2 --metric right --labels label",
    ):
        found[line] = printed(project, *line.split())
    client = Client()
    found["dataset"] = plain([client.read_dataset(dataset_name="capitals"), *client.list_examples(None, "capitals")])
    found["projects"] = plain([client.read_project(project_name=name) for name in ("python", "v2")])
    assert endpoint.requests == []
    return masked(found, PROSE) | rows


def resume(project, endpoint):
    """Finishes each experiment that is unfinished, and notes the requests that this takes."""
    os.environ["OTHER_KEY"], found = "another-key", {}
    for entry in printed(project, "list")["json"]:
        if entry["status"] != "completed":
            endpoint.requests.clear()
            experiment = entry["id"]
            found[experiment] = printed(project, "resume", experiment, *["--budget", 5] * (experiment == "budget"))
            found[experiment]["requests"] = sorted(map(digest, endpoint.requests))
    return masked(found, PROSE | TIMES)


def build_on(project, endpoint):
    """New experiments beside the stored ones. They find their baselines, and pay for nothing that is stored."""
    found = {}

    def note(line):
        found[line] = printed(project, *line.split()) | {"calls": len(endpoint.requests)}

    capitals(project, "bot", gate=GATE)
    note("run bot.yaml --reuse-answers --id after-previous")
    note("run bot.yaml --reuse-answers --id after-pinned --set baseline=pinned")
    note("rescore v2 bot.yaml --id rescored-again")
    note("compare v1 v2 --judge grader")
    every = experiments.every_evaluator(project)
    note(f"rescore every-evaluator {every} --id every-rescored")
    note(f"run {every} --id every-again")
    note("compare every-evaluator every-again")
    for name, file in experiments.every_target(project).items():
        note(f"run {file} --reuse-answers --id {name}-again")
    for entry in printed(project, "list", "bot vs bot")["json"][-1:]:
        found["pinning a pairwise experiment"] = printed(project, "pin", entry["id"])
        found["a pairwise baseline"] = printed(project, "gate", "v2", "--baseline", entry["id"])
    note("delete v0")
    note("delete cut")
    return masked(without_random_ids(found), PROSE | TIMES)
