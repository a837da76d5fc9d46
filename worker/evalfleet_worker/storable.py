"""Makes whatever a target, a tool or a source returned safe to store."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from evalfleet_shared.json_values import MAX_ANSWER_BYTES, as_list, as_text, shorten, to_json_value
from evalfleet_shared.secrets import redact_answer
from evalfleet_worker.errors import StepError

MAX_CHARACTERS = 100_000  # of a run's inputs, outputs or metadata
_MAX_TAGS, _MAX_TAG_CHARACTERS = 100, 200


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


def storable_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what is recorded of the values. Recording must never be the reason that a call fails."""
    try:  # turning an iterator into JSON would use it up
        plain = to_json_value({name: repr(v) if isinstance(v, Iterator) else v for name, v in values.items()})
    except ValueError as error:
        return {"omitted": f"it {error}"}
    except Exception as error:  # a user's object can raise anything as it is read
        return {"omitted": f"it cannot be stored as JSON ({type(error).__name__})"}
    text = as_text(plain)
    if len(text) <= MAX_CHARACTERS and redact_answer(text) == text:
        return dict(plain)
    return {"text": shorten(redact_answer(text), MAX_CHARACTERS)}


def storable_tags(tags: object) -> list[str]:
    texts = (to_json_value(str(tag)) for tag in as_list(tags)[:_MAX_TAGS])
    return [shorten(redact_answer(text), _MAX_TAG_CHARACTERS) for text in texts]
