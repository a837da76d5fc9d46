"""A matrix runs as one: under shared quotas and one budget, and stopped and resumed as a group."""

import signal
import threading
import time
from collections import Counter

import pytest

from evalfleet import evaluate
from evalfleet.runs import leases
from evalfleet.runs.control import Control
from evalfleet_worker.targets.base import Target
from support.matrices import CALL, EXPECTED, KEYS, MODELS, PROMPTS, done, questions, scores, variants
from support.processes import wait_until
from support.provider import failure

THREE = {"target.model": ["right"], "target.prompt": PROMPTS}


class Held:
    """Answers the first calls, and holds the rest until it is released."""

    def __init__(self, provider, first):
        self._reply, self._left, self.release = provider.reply, threading.Semaphore(first), threading.Event()
        provider.reply = self

    def __call__(self, request):
        if not self._left.acquire(blocking=False):
            self.release.wait()
        return self._reply(request)


def limited(**limits):
    return KEYS | {"models": {name: model | {"quota": "shared", **limits} for name, model in MODELS.items()}}


def repeats(provider):
    return sum(count - 1 for count in Counter((each.body["model"], each.text) for each in provider.requests).values())


def test_every_combination_runs_once_under_one_quota(project, echo, mode):
    reply, lock, flying, together = echo.reply, threading.Lock(), Counter(), threading.Barrier(3, timeout=60)

    def counted(request):
        with lock:
            flying["now"] += 1
            flying["peak"] = max(flying["peak"], flying["now"])
            flying["arrivals"] += 1
            meets = 30 <= flying["arrivals"] < 33
        if meets:
            together.wait()
        time.sleep(0.02)
        with lock:
            flying["now"] -= 1
        return reply(request)

    echo.reply = counted
    outcome = project.run(questions(20), *mode, "--id", "m", **limited(max_in_flight=3))
    board = outcome.json
    assert (outcome.code, board["id"], board["metric"], scores(board)) == (0, "m", "exact_match", EXPECTED)
    assert [(entry["rank"], entry["tied_with_best"]) for entry in board["entries"]] == [(1, True)] * 3 + [
        (4, False)
    ] * 3
    assert board["entries"][0]["variant"] == {"target.model": "right", "target.prompt": "plain"}
    assert board["entries"][0]["id"] == "m-right-plain"
    assert (len(echo.requests), repeats(echo), flying["peak"]) == (120, 0, 3)


def test_variants_in_one_process_divide_its_slots(project, echo, monkeypatch):
    monkeypatch.setattr(Target, "default_concurrency", 6)
    held, in_flight = Held(echo, first=0), []

    def count_and_release():
        wait_until(lambda: len(echo.requests) >= 6)
        time.sleep(0.5)  # for any more to arrive
        in_flight.append(len(echo.requests))
        held.release.set()

    threading.Thread(target=count_and_release).start()
    assert (project.run(questions(6), **KEYS | {"matrix": THREE}).code, in_flight) == (0, [6])


def test_killed_halfway_and_resumed_it_repeats_only_the_calls_in_flight(project, echo, mode):
    held = Held(echo, first=60)
    run = project.start("run", project.experiment(questions(20), **limited(max_in_flight=4)), *mode)
    wait_until(lambda: done(project) == 60 and len(echo.requests) == 64)
    run.kill()
    held.release.set()
    resumed = project.cli("resume", "trial", "--json", *mode)
    assert (resumed.code, scores(resumed.json)) == (0, EXPECTED)
    assert repeats(echo) == (0 if mode else 4)  # a worker outlives the driver, and so do its calls
    calls = len(echo.requests)
    assert (project.cli("resume", "trial", "--json").json, len(echo.requests)) == (resumed.json, calls)


@pytest.mark.parametrize("how", ["cancel", "signal"])
def test_it_stops_as_a_group_and_keeps_what_is_done(project, echo, how):
    held = Held(echo, first=10)
    run = project.start("run", project.experiment(questions(10), concurrency=2, **KEYS), "--json")
    wait_until(lambda: len(echo.requests) == 12)
    if how == "cancel":
        canceller = project.start("cancel", "trial")
    else:
        run.signal(signal.SIGTERM)
    wait_until(lambda: "Stopping" in (variants(project)[1].note or ""))
    held.release.set()
    assert run.wait() == 3
    assert how == "signal" or (canceller.wait(), "12/60 items done" in canceller.stderr) == (0, True)
    stopped = "cancelled" if how == "cancel" else "paused"
    assert [each.status for each in variants(project)] == ["completed", *[stopped] * 5]
    assert f"evalfleet resume {run.json['id']}" in run.stderr
    assert (scores(project.cli("resume", "trial", "--json").json), repeats(echo)) == (EXPECTED, 0)


@pytest.mark.parametrize(("any_store", "mode"), [("sqlite", "embedded"), ("postgres", "fleet")], indirect=True)
def test_the_budget_holds_for_all_the_variants_together(any_store, project, echo, mode):
    outcome = project.run(questions(80), *mode, budget=100 * CALL, **KEYS | {"matrix": THREE})
    assert outcome.code == 3
    assert 90 <= len(echo.requests) <= 100
    assert "--budget USD" in outcome.stderr
    # A variant that is resumed alone still spends its matrix's money.
    assert project.cli("resume", variants(project)[-1].id, *mode).code == 3
    assert len(echo.requests) <= 100
    resumed = project.cli("resume", "trial", "--budget", 260 * CALL, "--json", *mode)
    assert (resumed.code, list(scores(resumed.json).values()), len(echo.requests)) == (0, [1] * 3, 240)


def test_variants_that_no_share_can_afford_run_one_after_another_on_few_slots(project, echo, redis_server):
    project.workers(redis_server, "--concurrency", 4)
    wordy = {"right": MODELS["right"] | {"params": {"max_tokens": 60_000}}}  # each call reserves $0.60
    outcome = project.run(
        questions(10), "--redis", redis_server.url, budget=1, **KEYS | {"matrix": THREE, "models": wordy}
    )
    assert (outcome.code, len(echo.requests)) == (0, 30)


def test_the_end_of_the_budget_pauses_the_variants_that_wait(project, echo):
    keys = KEYS | {"matrix": THREE, "concurrency": 1}
    assert project.run(questions(20), budget=10 * CALL, **keys).code == 3
    assert [(each.stop_reason, each.turn_epoch) for each in variants(project)] == [
        ("budget", 1),
        *[("budget", None)] * 2,
    ]


def test_a_costly_variant_gets_what_the_cheap_ones_leave(project, echo):
    costly = MODELS["right"] | {"price": {"input": 100, "output": 1000}}
    keys = KEYS | {"models": MODELS | {"right": costly}, "matrix": {"target.model": ["right", "wrong"]}}
    assert project.run(questions(30), budget=(30 * 101 + 300) * CALL, **keys).code == 0


def test_a_variant_that_is_rejected_leaves_the_others_running(project, echo):
    reply = echo.reply
    echo.reply = lambda request: failure(401, "Bad key") if request.body["model"] == "wrong" else reply(request)
    outcome = project.run(questions(30), **KEYS | {"matrix": {"target.model": ["wrong", "right"]}})
    assert (outcome.code, [each.status for each in variants(project)]) == (3, ["paused", "completed"])
    assert [entry["rank"] for entry in outcome.json["entries"]] == [1, None]
    assert "401" in outcome.stderr


def test_each_variant_has_its_own_history_and_one_failure_fails_the_run(project, echo):
    keys = KEYS | {"gate": [{"metric": "exact_match", "max_drop": 0}]}
    assert project.run(questions(20), "--id", "first", **keys).code == 0
    reply = echo.reply
    echo.reply = lambda request: "no" if request.text.startswith("Please") else reply(request)
    reordered = dict(reversed(KEYS["matrix"].items()))
    second = project.run(questions(20), **keys | {"matrix": reordered})
    failed = [entry["variant"] for entry in second.json["entries"] if entry["verdict"] == "fail"]
    assert (second.code, failed) == (1, [{"target.prompt": "polite", "target.model": "right"}])
    baselines = {project.cli("show", each.id, "--json").json["gate"]["baseline"] for each in variants(project)}
    assert baselines == {each.id for each in variants(project, "first")}


def test_a_matrix_as_the_baseline_gives_each_variant_the_one_with_its_labels(project):
    rows = [{"query": "q", "reference": "x", "a": "x", "b": "y", "c": "z"}]
    keys = {"target": {}, "evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0}]}
    project.run(rows, "--id", "old", name="main", matrix={"target.column": ["a", "b"]}, **keys)
    for choice in ("old", "main"):
        project.run(rows, "--baseline", choice, matrix={"target.column": ["b", "a"]}, **keys)
        baselines = [project.cli("show", each.id, "--json").json["gate"]["baseline"] for each in variants(project)]
        assert baselines == ["old-b", "old-a"]
    assert evaluate("old-a", evaluators=["contains"]).summary.variant == {"target.column": "a"}
    gates = project.cli("gate", "trial", "--baseline", "main", "--json").json["variants"]
    assert [gate["baseline"] for gate in gates] == ["old-b", "old-a"]
    unmatched = project.run(rows, "--baseline", "old", matrix={"target.column": ["a", "c"]}, **keys)
    assert (unmatched.code, "target.column=c: old has no variant" in unmatched.stderr) == (2, True)
    assert "old is a matrix" in project.run(rows, "--baseline", "old", **keys | {"target": {"column": "a"}}).stderr


def test_a_rescored_variant_is_gated_in_its_own_history(project):
    keys = {"target": {}, "evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0}]}
    for id, said in (("old", "x"), ("new", "y")):
        rows = [row | {"reference": "x", "a": "y", "b": said} for row in questions(12)]
        project.run(rows, "--id", id, matrix={"target.column": ["a", "b"]}, **keys)
    for flags in ([], ["--set", "baseline=old"]):
        parent = "new-b"
        for _ in range(2):
            rescored = project.cli("rescore", parent, "trial.yaml", "--json", *flags)
            assert (rescored.code, rescored.json["gate"]["baseline"]) == (1, "old-b")
            parent = rescored.json["id"]
    project.cli("export", "old", "--format", "archive", "--output", "old.evalfleet")
    assert project.cli("rescore", "new-b", "trial.yaml", "--set", "baseline={file: old.evalfleet}").code == 1
    call = {"evaluators": keys["evaluators"], "gate": keys["gate"], "baseline": "old"}
    assert evaluate("new-b", **call, resume=evaluate("new-b", **call)).summary.gate.baseline == "old-b"
    assert project.cli("leaderboard", "trial", "--json").json["id"] == "new"


def test_a_file_that_gains_a_matrix_is_gated_against_the_last_plain_run_that_passed(project):
    rows = [row | {"reference": "x", "good": "x", "bad": "y"} for row in questions(12)]
    keys = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0}]}
    for column, code in (("good", 0), ("bad", 1)):
        assert project.run(rows, "--id", f"plain-{column}", target={"column": column}, **keys).code == code
    varied = keys | {"target": {}, "matrix": {"target.column": ["good", "bad"]}}
    assert "--baseline plain-good" in project.run(rows, "--id", "unchecked", **varied).stderr
    assert project.run(rows, "--id", "m", "--baseline", "trial", **varied).code == 1
    for flags in ([], ["--baseline", "trial"]):
        gates = project.cli("gate", "m", "--json", *flags).json["variants"]
        assert [(gate["baseline"], gate["verdict"]) for gate in gates] == [
            ("plain-good", "pass"),
            ("plain-good", "fail"),
        ]
        assert "is older than this variant's unchecked-good" in gates[0]["warnings"][0]
    assert evaluate("m-bad", **keys, baseline="trial").summary.gate.verdict == "fail"
    project.cli("export", "plain-good", "--output", "main.evalfleet")
    archived = project.run(rows, "--baseline", "main.evalfleet", **varied)
    assert (archived.code, "is a run of" in archived.stdout + archived.stderr) == (1, False)


def test_the_name_of_its_own_matrix_is_otherwise_a_variants_history(project):
    keys = {"target": {}, "evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0}]}
    for id, said, code in (("old", "x", 0), ("new", "y", 1), ("newer", "y", 1)):
        rows = [row | {"reference": "x", "a": "x", "b": said} for row in questions(12)]
        outcome = project.run(rows, "--id", id, baseline="trial", matrix={"target.column": ["a", "b"]}, **keys)
        assert outcome.code == code
    assert project.cli("gate", "new-b", "--baseline", "trial", "--json").json["baseline"] == "old-b"


def test_a_resume_that_is_refused_for_a_running_variant_changes_no_other(project):
    rows = [{"query": "q", "reference": "x", "a": "x", "b": "x"}, {"query": "r", "reference": "x", "b": "x"}]
    project.run(rows, "--detach", target={}, matrix={"target.column": ["a", "b"]}, evaluators=["exact_match"])
    first, second = variants(project)
    project.cli("resume", first.id)
    with project.store() as db, leases.renewing(leases.try_lease(db, second), Control()):
        assert "is already being run" in project.cli("resume", "trial", "--retry-errors").stderr
    assert (variants(project)[0].status, variants(project)[0].errored) == ("completed", 1)


def test_the_variants_share_one_event_loop(project, echo):
    project.write(
        "checks.py",
        """
        import asyncio

        loops = set()

        async def same_loop(outputs):
            loops.add(asyncio.get_running_loop())
            return len(loops) == 1
        """,
    )
    keys = KEYS | {"evaluators": [{"function": "checks:same_loop"}], "gate": [{"metric": "same_loop", "mean": 1}]}
    assert project.run(questions(3), **keys).code == 0


def test_the_largest_matrix_runs_on_postgres(project, postgres_url):
    rows = [{"query": "q", "reference": "0", **{f"c{n}": str(n) for n in range(64)}}] * 2
    matrix = {"target.column": [f"c{n}" for n in range(64)]}
    outcome = project.run(rows, "--db", postgres_url, target={}, matrix=matrix, evaluators=["exact_match"])
    assert (outcome.code, scores(outcome.json)) == (0, {(f"c{n}",): float(n == 0) for n in range(64)})


def test_check_forecasts_the_whole_matrix(project, echo):
    outcome = project.cli("check", project.experiment(questions(50), budget=200 * CALL, **KEYS), "--json")
    check = outcome.json
    assert (outcome.code, check["examples"], check["items"], check["forecast"]["calls"]) == (0, 50, 300, 300)
    assert check["forecast"]["cost"] == pytest.approx(300 * CALL, rel=0.05)
    assert [probe["model"] for probe in check["probes"]] == ["wrong", "right"]
    assert ["above the budget" in warning for warning in check["warnings"]] == [True]
    assert (len(echo.requests), variants(project)) == (6, [])
