"""Translates between the Chat Completions format, which all our code uses, and the Responses API."""

from collections.abc import Iterator
from typing import Any, assert_never

from evalfleet_shared.records.parts import (
    Attachment,
    Image,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
)
from evalfleet_worker.llm import providers
from evalfleet_worker.llm.providers import join_paragraphs

_PARAM_PATHS = {  # where each Chat parameter goes
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "reasoning_effort": "reasoning.effort",
}


def _flatten(wrapped: Any) -> Any:
    """Removes the inner level of `{type: T, T: {...}}`."""
    if isinstance(wrapped, dict) and isinstance(inner := wrapped.get(str(wrapped.get("type"))), dict):
        return {"type": wrapped["type"], **inner}
    return wrapped


def _tool(tool: Any) -> Any:
    # Here tools are strict unless they say otherwise, which would make optional arguments required.
    return {"strict": False, **_flatten(tool)} if isinstance(tool, dict) and "function" in tool else tool


def _block(block: Any) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "image_url" and isinstance(image := block.get("image_url"), dict):
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    return {**_flatten(block), "type": f"input_{kind}"} if kind in ("text", "file") else block


def _items(message: Message) -> Iterator[dict[str, Any]]:
    role, content = message.role, message.root.get("content")
    if role not in ("assistant", "tool"):
        yield {"role": role, "content": list(map(_block, content)) if isinstance(content, list) else content}
    elif role == "assistant" and (text := message.text or message.refusal):
        yield {"type": "message", "role": role, "content": text}
    for part in message.parts:
        match part:
            case ToolCall():
                yield {"type": "function_call", "call_id": part.id, **part.function}
            case ToolResult():
                yield {"type": "function_call_output", "call_id": part.call_id, "output": message.text}
            case Text() | Image() | Attachment() | Refusal() | Unknown():  # sent above
                pass
            case Reasoning():  # not sent back
                pass
            case _:
                assert_never(part)


def request_of(messages: list[Message], params: dict[str, Any]) -> dict[str, Any]:
    # By default the provider keeps every request and reply.
    body = {"store": False, **{name: value for name, value in params.items() if name not in _PARAM_PATHS}}
    for name in (name for name in _PARAM_PATHS if name in params):
        outer, _, inner = _PARAM_PATHS[name].partition(".")
        if inner:
            body[outer] = {inner: _flatten(params[name]), **(body.get(outer) or {})}
        elif outer not in params:
            body[outer] = params[name]
    if isinstance(body.get("tools"), list):
        body["tools"] = list(map(_tool, body["tools"]))
    if "tool_choice" in body:
        body["tool_choice"] = _flatten(body["tool_choice"])
    return body | {"input": [item for message in messages for item in _items(message)]}


def chat_param_name(param: str | None, params: dict[str, Any]) -> str | None:
    """Returns the Chat name of the parameter that a server refused."""
    names = (name for name, path in _PARAM_PATHS.items() if name in params and str(param).startswith(path))
    return next(names, param)


def choice_of(reply: dict[str, Any]) -> dict[str, Any]:
    providers.raise_for_ending(status := reply.get("status"))
    output = reply["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    blocks = [
        part.get("text")
        for item in output
        if item["type"] == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    ]
    message = {
        "content": parts,
        "reasoning": join_paragraphs(*blocks),
        "tool_calls": [ToolCall.parse(item).to_dict() for item in output if item["type"] == "function_call"],
    }
    filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
    finish = "content_filter" if filtered else "length" if status == "incomplete" else "stop"
    others = [item for item in output if item["type"] not in ("message", "reasoning", "function_call")]
    return {"message": message, "items": others, "finish_reason": finish}
