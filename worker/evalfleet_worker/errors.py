"""The errors that end a step, and the kinds of failure that decide whether a call is retried."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from evalfleet_shared.json_values import encodable, shorten
from evalfleet_shared.prices import Usage
from evalfleet_shared.records.frames import Frame
from evalfleet_shared.secrets import redact

# The first group of each is kept. A short literal, as in a parser's "unexpected token: '<'", is no secret.
_KEY_PATTERNS = (
    re.compile(
        r"""((?:api[-_]?key|access[-_]?key|token|secret(?:_key)?|passw(?:or)?d|authorization)\\?["']?\]? ?[=:] ?"""
        r"""[bfr]?\\?["'])[^"'\n]{4,500}""",
        re.IGNORECASE,
    ),
    re.compile(r"\b(sk-|xai-|gsk_|hf_|gh[pos]_|AIza|AKIA|Bearer )(?=[-\w.~+/=]{0,200}[\dA-Z])[-\w.~+/=]{12,}"),
    re.compile(r"""([?&](?:api[-_]?key|key|(?:access_)?token|(?:client_)?secret|sig)=)[^&\s'"]{8,}""", re.IGNORECASE),
)


class ErrorKind(Enum):
    TRANSIENT = auto()  # a retry may succeed
    OUTAGE = auto()  # a retry may succeed, and the item is clearly not the cause
    THROTTLED = auto()  # the provider asks for a lower rate
    SETUP = auto()  # no item can succeed until a person acts
    REFUSED = auto()  # SETUP if every call gets it, else ITEM: firewalls block single prompts
    REJECTED = auto()  # a model refuses the request, and does not say whether the item or the setup is the cause
    ITEM = auto()  # this item can never succeed


class StepError(Exception):
    """A step's failure. One that outlasts the retries errors that step, with this message."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind = ErrorKind.ITEM,
        *,
        status: int | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
        retry_after: float | None = None,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(shorten(redact(encodable(message)), 500))
        self.kind, self.status, self.param, self.maybe_billed = kind, status, param, maybe_billed
        self.headers, self.retry_after = headers or {}, retry_after
        self.usage: Usage | None = None  # of a reply that was billed, and is of no use

    @property
    def is_permanent(self) -> bool:
        return self.kind in (ErrorKind.ITEM, ErrorKind.REJECTED, ErrorKind.SETUP, ErrorKind.REFUSED)


def redact_code(text: str) -> str:
    """Also removes what looks like a key, since one that is written into the user's code is in no variable."""
    text = redact(text)
    for pattern in _KEY_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def repr_of(error: BaseException) -> str:
    try:
        return repr(error)
    except Exception:  # the user's own class has a faulty `__repr__`
        return type(error).__name__


def _described(error: BaseException) -> str:
    """The repr of an OSError leaves out its file."""
    file = f": {error.filename}" if isinstance(error, OSError) and error.filename else ""
    return redact_code(repr_of(error) + file)


class Trace(NamedTuple):
    """What leads from an error to its fix."""

    traceback: str | None = None
    frame: Frame | None = None
    hint: str | None = None


class FunctionError(StepError):
    """A user's function raised an exception."""

    def __init__(self, error: Exception, trace: Trace) -> None:
        super().__init__(str(error) if isinstance(error, StepError) else _described(error))
        self.trace = trace


def trace_behind(error: BaseException | None) -> Trace:
    """Returns the trace of the user's function whose failure led to this error, or an empty one."""
    seen = set()  # a failed call's error may be its own cause
    while isinstance(error, StepError) and id(error) not in seen:
        if isinstance(error, FunctionError):
            return error.trace
        seen.add(id(error))
        error = error.__cause__
    return Trace()


def error_message(error: BaseException) -> str:
    """Returns a message that is safe to store: short, encodable and without secrets."""
    return str(error if isinstance(error, StepError) else StepError(_described(error)))
