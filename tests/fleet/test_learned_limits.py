"""Where a provider's limit is below the configured one, the log and `status` say which holds and why."""

import pytest

from evalfleet.runs.embedded import local_quotas
from support.processes import wait_until

ROWS = [{"query": f"question {number}"} for number in range(12)]
BY_HEADERS = "The lower limit holds: the provider's headers state 3,000 requests a minute, below `rpm: 6000`."


def run(project, *flags, rows=ROWS, **limits):
    models = {"m": {"model": "m", "quota": project.folder.name, **limits}}
    outcome = project.run(rows, *flags, models=models, target={"model": "m"})
    assert outcome.code == 0, outcome.stderr
    return outcome


def test_the_log_says_once_for_each_limit_that_the_providers_holds(project, simulate):
    simulate("--rpm", 3000, "--tpm", 500_000)
    log = run(project, rpm=6000, tpm=2_000_000).stderr
    assert log.count(BY_HEADERS) == log.count("500,000 tokens a minute, below `tpm: 2000000`") == 1


@pytest.mark.parametrize("limits", [{}, {"rpm": 3000}, {"rpm": 2000}])
def test_nothing_is_said_where_the_configured_limit_holds(project, simulate, limits):
    simulate("--rpm", 3000)
    assert "lower limit" not in run(project, **limits).stderr


def test_the_log_says_once_that_throttling_has_set_a_lower_pace(project, simulate):
    simulate("--rpm", 1200, "--silent")
    log = run(project, rows=[{"query": f"question {number}"} for number in range(45)], rpm=60_000).stderr
    events = [line for line in log.splitlines() if '"event"' in line]  # the progress line says it too
    assert sum("429s have slowed the pace to below `rpm: 60000`" in line for line in events) == 1


def test_status_gives_both_limits_and_the_reason(project, simulate, redis_server):
    simulate("--rpm", 3000)
    [worker] = project.workers(redis_server)
    run(project, "--redis", redis_server.url, rpm=6000)

    def limits():
        [quota] = project.cli("status", "--json", "--redis", redis_server.url).json["quotas"]
        return [quota[name] for name in ("learned_rpm", "rpm", "configured_rpm", "overruled")]

    wait_until(lambda: limits()[0])  # the worker passes on what it has learned apart from its results
    assert limits() == [3000, 3000, 6000, BY_HEADERS]
    assert "below `rpm: 6000`" in " ".join(project.cli("status", "--redis", redis_server.url).stdout.split())
    assert worker.stderr.count(BY_HEADERS) == 1


def test_groqs_limit_for_a_day_is_not_learned_and_overrules_nothing(project, simulate):
    simulate("--dialect", "groq", "--tpm", 500_000)
    assert "lower limit" not in run(project, rpm=20_000).stderr
    [state] = local_quotas().describe([project.folder.name]).values()
    assert (state.rpm, state.learned_rpm, state.tpm) == (20_000, None, 500_000)
