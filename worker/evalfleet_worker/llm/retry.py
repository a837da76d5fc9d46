"""What to do after a failure. The decisions are pure functions; their callers do the waiting."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from evalfleet_worker.errors import ErrorKind, StepError, repr_of
from evalfleet_worker.llm.providers import http_error

MAX_BACKOFF = 30
MAX_RETRY_AFTER = 120
RETRIES_TO_OUTLAST_BREAKER = 6  # the rate limiter opens its circuit breaker at 5 failures
_NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "Timeout", "TransportError", "ClientConnectionError"}


class Action(Enum):
    RETRY = auto()  # after the delay; uses up a retry
    REQUEUE = auto()  # the rate limiter does the waiting; uses up no retry
    FAIL = auto()  # the step is errored, since no retry could help
    GIVE_UP = auto()  # the step is errored, since its retries have run out
    HALT = auto()  # the experiment pauses, unless other workers can run it


class Decision(NamedTuple):
    action: Action
    delay: float = 0


@dataclass
class Attempts:
    """The history of one call."""

    retries: int = 0  # those used up so far
    overtaken: int = 0  # how often another call to the endpoint began and succeeded between two of its failures

    @property
    def fails_alone(self) -> bool:
        """A call that keeps failing while later ones succeed is itself the cause, whatever the breaker says."""
        return self.overtaken >= 2


def after_call(
    error: StepError, attempts: Attempts, max_retries: int, jitter: float, *, breaker_open: bool
) -> Decision:
    """Decides for a call to a model or an endpoint. `jitter` is a random number from 0 to 1."""
    if error.is_permanent:
        return Decision(Action.HALT if error.kind is ErrorKind.SETUP else Action.FAIL)
    if error.kind is ErrorKind.THROTTLED or (breaker_open and not attempts.fails_alone):
        return Decision(Action.REQUEUE)
    if error.kind is ErrorKind.OUTAGE and not attempts.fails_alone:
        # Even the only call in flight must last until the breaker opens, where the provider is plainly down.
        max_retries = max(max_retries, RETRIES_TO_OUTLAST_BREAKER)
    return _back_off(error, attempts.retries, max_retries, jitter)


def after_function(error: StepError, retries: int, max_retries: int, jitter: float) -> Decision:
    """Decides for a user's function. It has no rate limiter to wait in, and its errors never halt the experiment."""
    return Decision(Action.FAIL) if error.is_permanent else _back_off(error, retries, max_retries, jitter)


def counts_towards_breaker(error: StepError, attempts: Attempts) -> bool:
    """One bad item's retries must not open the circuit breaker."""
    return not attempts.fails_alone and (attempts.retries == 0 or error.kind is ErrorKind.OUTAGE)


def _back_off(error: StepError, retries: int, max_retries: int, jitter: float) -> Decision:
    """Eight of these delays outlast a minute's outage."""
    if retries >= max_retries:
        return Decision(Action.GIVE_UP)
    backoff = min(MAX_BACKOFF, 0.5 * 2.0 ** min(retries, 9)) * (0.75 + jitter / 2)
    return Decision(Action.RETRY, max(backoff, min(error.retry_after or 0, MAX_RETRY_AFTER)))


def classify(error: BaseException, is_model: bool = True) -> StepError:
    """Turns an exception from the SDK, an HTTP library or a user's function into a StepError of the right kind."""
    if isinstance(error, StepError):
        return error
    openai = sys.modules.get("openai")  # an exception of a library implies that it is loaded
    if openai and isinstance(error, openai.APIConnectionError):
        if isinstance(error.__cause__, StepError):
            return error.__cause__
        return StepError(f"the connection failed: {error.__cause__ or error}", ErrorKind.TRANSIENT, maybe_billed=True)
    response: Any = getattr(error, "response", None)
    if isinstance(status := getattr(response, "status_code", None), int):
        body = getattr(error, "body", None) or str(error)
        return http_error(status, body, getattr(response, "headers", {}), is_model, _request_body(response))
    if any(base.__name__ in _NETWORK_ERRORS for base in type(error).__mro__):
        return StepError(repr_of(error), ErrorKind.TRANSIENT, maybe_billed=True)
    return StepError(repr_of(error))


def _request_body(response: Any) -> bytes:
    with suppress(AttributeError, RuntimeError):  # not every library keeps it
        if isinstance(content := response.request.content, bytes):
            return content
    return b""
