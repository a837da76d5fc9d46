"""What is decided after a failure."""

import pytest

from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.retry import Action, Attempts, after_call, after_function, classify, counts_towards_breaker

TRANSIENT, OUTAGE, THROTTLED = ErrorKind.TRANSIENT, ErrorKind.OUTAGE, ErrorKind.THROTTLED
ALONE = 2  # times overtaken by calls that succeeded


def decide(kind, retries=0, overtaken=0, max_retries=2, jitter=0.5, retry_after=None, breaker_open=False):
    error = StepError("", kind, retry_after=retry_after)
    return after_call(error, Attempts(retries, overtaken), max_retries, jitter, breaker_open=breaker_open)


@pytest.mark.parametrize(
    ("kind", "state", "action"),
    [
        (ErrorKind.ITEM, {}, Action.FAIL),
        (ErrorKind.ITEM, {"breaker_open": True}, Action.FAIL),
        (ErrorKind.SETUP, {}, Action.HALT),
        (ErrorKind.REFUSED, {}, Action.FAIL),
        (ErrorKind.REJECTED, {}, Action.FAIL),
        (THROTTLED, {"retries": 99, "overtaken": ALONE}, Action.REQUEUE),
        (TRANSIENT, {"retries": 1}, Action.RETRY),
        (TRANSIENT, {"retries": 2}, Action.GIVE_UP),
        (TRANSIENT, {"max_retries": 0}, Action.GIVE_UP),
        (TRANSIENT, {"retries": 2, "breaker_open": True, "overtaken": 1}, Action.REQUEUE),
        (TRANSIENT, {"retries": 1, "breaker_open": True, "overtaken": ALONE}, Action.RETRY),
        (TRANSIENT, {"retries": 2, "breaker_open": True, "overtaken": ALONE}, Action.GIVE_UP),
        (OUTAGE, {"retries": 5, "max_retries": 0}, Action.RETRY),
        (OUTAGE, {"retries": 6, "max_retries": 0}, Action.GIVE_UP),
        (OUTAGE, {"retries": 6, "max_retries": 8}, Action.RETRY),
        (OUTAGE, {"retries": 6, "breaker_open": True}, Action.REQUEUE),
        (OUTAGE, {"retries": 2, "overtaken": ALONE}, Action.GIVE_UP),
    ],
)
def test_a_failed_call_is_decided_by_its_error_its_history_and_its_endpoint(kind, state, action):
    assert decide(kind, **state).action is action


@pytest.mark.parametrize(
    ("state", "delay"),
    [
        ({}, 0.5),
        ({"retries": 3}, 4),
        ({"retries": 3, "jitter": 0}, 3),
        ({"retries": 3, "jitter": 1}, 5),
        ({"retries": 5000}, 30),
        ({"retry_after": 7}, 7),
        ({"retry_after": 1, "retries": 3}, 4),
        ({"retry_after": 3600}, 120),
    ],
)
def test_the_delay_doubles_to_a_cap_and_is_at_least_what_the_server_asks(state, delay):
    assert decide(TRANSIENT, max_retries=10_000, **state) == (Action.RETRY, delay)


@pytest.mark.parametrize(
    ("error", "retries", "decision"),
    [
        (ValueError(), 0, (Action.FAIL, 0)),
        (StepError("", ErrorKind.SETUP), 0, (Action.FAIL, 0)),
        (ConnectionResetError(), 1, (Action.RETRY, 1)),
        (TimeoutError(), 2, (Action.GIVE_UP, 0)),
        (StepError("", THROTTLED, retry_after=9), 0, (Action.RETRY, 9)),
        (StepError("", OUTAGE), 2, (Action.GIVE_UP, 0)),
    ],
)
def test_a_function_has_only_its_retries_and_never_halts_the_experiment(error, retries, decision):
    assert after_function(classify(error, is_model=False), retries, max_retries=2, jitter=0.5) == decision


@pytest.mark.parametrize(
    ("kind", "attempts", "counts"),
    [
        (TRANSIENT, Attempts(), True),
        (TRANSIENT, Attempts(retries=1), False),
        (OUTAGE, Attempts(retries=3), True),
        (OUTAGE, Attempts(overtaken=ALONE), False),
    ],
)
def test_one_items_retries_do_not_open_the_breaker(kind, attempts, counts):
    assert counts_towards_breaker(StepError("", kind), attempts) is counts
