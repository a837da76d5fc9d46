"""How providers say that an answer is cut off, blocked or missing, and what they want back with tool results."""

import json
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.providers.bodies import fields_of

# The finish reasons, and the Responses API's statuses, which mean that there is no answer.
INTERRUPTED = (
    *("insufficient_system_resource", "aborted"),  # DeepSeek
    "error",  # OpenRouter
    "function_call_filter",  # Gemini, where the model wrote a malformed call
    *("failed", "cancelled", "queued", "in_progress"),  # the Responses API
)
FILTERED = ("content_filter",)  # OpenAI, Azure, Gemini

# The fields of a message that must be sent back with tool results. `records.parts` reads its reasoning.
ECHOED_FIELDS = ("reasoning_content", "reasoning_details")  # DeepSeek; OpenRouter


def raise_for_ending(ending: object) -> None:
    """Takes a finish reason or a status. Gemini adds a cause to it, as in "content_filter: RECITATION"."""
    name, _, cause = as_text(ending).partition(":")
    if name in INTERRUPTED:
        raise StepError(f"the answer was interrupted ({ending})", ErrorKind.TRANSIENT, maybe_billed=True)
    if name in FILTERED:
        detail = f" ({cause.strip()})" if cause else ""
        raise StepError(f"the provider's content filter blocked the answer{detail}", maybe_billed=True)


def cut_off_reply(path: str, error_body: object) -> dict[str, Any] | None:
    """Groq answers 400 where the output cap ends a reply in JSON early. Returns the reply that others would give."""
    match fields_of(error_body):
        case {"code": "json_validate_failed", "failed_generation": str(text)}:
            if text.startswith("max completion tokens reached") or not text.strip():  # reasoning took the whole cap
                text = ""
            elif not _ends_early(text):
                return None
        case _:
            return None
    if path == "responses":
        message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        return {"status": "incomplete", "output": [message]}
    return {"choices": [{"message": {"content": text}, "finish_reason": "length"}]}


def _ends_early(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError):
        pass
    return False


def join_paragraphs(*blocks: str | None) -> str | None:
    return "\n\n".join(block.strip() for block in blocks if block and block.strip()) or None
