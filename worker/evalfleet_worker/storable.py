"""Makes whatever a target, a tool or a source returned safe to store."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from evalfleet_shared.json_values import MAX_ANSWER_BYTES, to_json_value
from evalfleet_shared.secrets import redact_answer
from evalfleet_worker.errors import StepError


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of a plain value, with every string changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_strings(inner, change) for key, inner in value.items()}
    return [map_strings(inner, change) for inner in value] if isinstance(value, list) else value


def storable(value: object, what: str) -> Any:
    """Returns a plain copy without known secrets. Raises StepError, naming `what`, if it exceeds a limit."""
    try:
        copy = to_json_value(value)
    except ValueError as error:
        raise StepError(f"{what} {error}") from None
    except Exception as error:  # a user's object can raise anything as it is read
        raise StepError(f"{what} cannot be stored as JSON: {error!r}") from None
    if len(to_json(copy)) > MAX_ANSWER_BYTES:
        raise StepError(f"{what} is larger than {MAX_ANSWER_BYTES >> 20} MiB")
    return map_strings(copy, redact_answer)
