"""A worker that cannot run an experiment declines it, and leaves it to one that can."""

import sys

import pytest

APP = """
def short(run):
    return len(run.outputs["output"]) < 100
"""
REGISTRY = "from evalfleet_worker.evaluators.registry import evaluator_types"
# Each case is the code that makes the worker differ from the driver, its --code folder, and the reason that it gives.
UNFIT_WORKERS = {
    "unknown module": ("", "empty", "Cannot load app:short"),
    "unknown evaluator": (f"{REGISTRY}; del evaluator_types()['exact_match']", ".", "of exact_match is not in"),
    "evaluator version": (
        f"{REGISTRY}; evaluator_types()['exact_match'].version += 1",
        ".",
        "of exact_match is not in",
    ),
    "message version": ("from evalfleet_shared.fleet import messages; messages.MESSAGE_VERSION += 1", ".", "messages"),
}


@pytest.mark.chaos
@pytest.mark.parametrize(("patch", "code", "reason"), UNFIT_WORKERS.values(), ids=UNFIT_WORKERS)
def test_an_unfit_worker_says_why_and_a_fit_one_finishes(project, provider, redis_server, spawn, patch, code, reason):
    project.write("app.py", APP)
    (project.folder / "empty").mkdir()
    script = f"{patch}\nfrom evalfleet.cli.app import main\nmain()"
    command = [sys.executable, "-c", script, "worker", "--redis", redis_server.url, "--code", project.folder / code]
    unfit = spawn(command)
    rows = [{"query": f"question {n}", "reference": "answer"} for n in range(6)]
    file = project.experiment(rows, target={"model": "writer"}, evaluators=["exact_match", {"function": "app:short"}])
    run = project.start("run", file, "--json", "--redis", redis_server.url)

    run.wait_for_text("Declined by worker")
    assert reason in run.stderr.partition("Declined by worker")[2]
    assert (project.stored().done, project.stored().errored, provider.requests) == (0, 0, [])

    project.workers(redis_server)
    assert run.wait() == 0
    assert run.json["items"] == {"total": 6, "done": 6, "errored": 0}
    assert len(provider.requests) == 6
    assert unfit.alive
