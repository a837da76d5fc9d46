"""Translates between the Chat Completions form, which all our code speaks, and the Responses API."""

from collections.abc import Iterator
from typing import Any

from evalfleet_shared.records.conversation import Message, chat_form_call, text_of
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers
from evalfleet_worker.llm.reasoning import joined

_PLACES = {  # where each Chat parameter goes
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "reasoning_effort": "reasoning.effort",
}


def _flat(wrapped: Any) -> Any:
    """`{type: T, T: {...}}` loses its inner level."""
    if isinstance(wrapped, dict) and isinstance(inner := wrapped.get(str(wrapped.get("type"))), dict):
        return {"type": wrapped["type"], **inner}
    return wrapped


def _tool(tool: Any) -> Any:
    # Here tools are strict unless they say otherwise, which would make optional arguments required.
    return {"strict": False, **_flat(tool)} if isinstance(tool, dict) and "function" in tool else tool


def _part(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind == "image_url" and isinstance(image := part.get("image_url"), dict):
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    return {**_flat(part), "type": f"input_{kind}"} if kind in ("text", "file") else part


def _items(message: Message) -> Iterator[dict[str, Any]]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": text_of(message)}
    elif role != "assistant":
        yield {"role": role, "content": list(map(_part, content)) if isinstance(content, list) else content}
    elif text := text_of(message):
        yield {"type": "message", "role": role, "content": text}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def request_of(messages: list[Message], params: dict[str, Any]) -> dict[str, Any]:
    # Unless it is told not to, the provider keeps every request and reply.
    body = {"store": False, **{name: value for name, value in params.items() if name not in _PLACES}}
    for name in (name for name in _PLACES if name in params):
        outer, _, inner = _PLACES[name].partition(".")
        if inner:
            body[outer] = {inner: _flat(params[name]), **(body.get(outer) or {})}
        elif outer not in params:
            body[outer] = params[name]
    if isinstance(body.get("tools"), list):
        body["tools"] = list(map(_tool, body["tools"]))
    if "tool_choice" in body:
        body["tool_choice"] = _flat(body["tool_choice"])
    return body | {"input": [item for message in messages for item in _items(message)]}


def param_as_given(param: str | None, params: dict[str, Any]) -> str | None:
    """The Chat name of the parameter that a server refused."""
    given = (name for name, place in _PLACES.items() if name in params and str(param).startswith(place))
    return next(given, param)


def choice_of(reply: dict[str, Any]) -> dict[str, Any]:
    if (status := reply.get("status")) in providers.INTERRUPTED_STATUSES:
        raise StepError(f"the answer was interrupted ({status})", ErrorKind.TRANSIENT, maybe_billed=True)
    output = reply["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    thoughts = [
        part.get("text")
        for item in output
        if item["type"] == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    ]
    message = {
        "content": parts,
        "refusal": joined(*(part.get("refusal") for part in parts)),
        "reasoning": joined(*thoughts),
        "tool_calls": [chat_form_call(item) for item in output if item["type"] == "function_call"],
    }
    filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
    finish = "content_filter" if filtered else "length" if status == "incomplete" else "stop"
    return {"message": message, "finish_reason": finish}
