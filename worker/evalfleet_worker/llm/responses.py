"""Translates between the Chat Completions format, which all our code uses, and the Responses API."""

import json
from collections.abc import Iterator
from typing import Any, assert_never

from evalfleet_shared.records.parts import (
    COMMENTARY,
    Attachment,
    Image,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    without_nulls,
)
from evalfleet_worker.llm import providers
from evalfleet_worker.llm.providers import join_paragraphs

# A field of a reply's message while its conversation goes on, and never stored: the reply's items as they came.
OUTPUT_ITEMS = "evalfleet_output_items"
ENCRYPTED_REASONING = "reasoning.encrypted_content"  # the only form in which a request that is not stored gets it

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


def _said(text: str, phase: object) -> dict[str, Any]:
    return without_nulls({"type": "message", "role": "assistant", "content": text, "phase": phase})


def _sent_back(message: Message, is_stored: bool) -> Iterator[dict[str, Any]]:
    """Yields a reply's items in order. An id ties an item to its reasoning, so the two are sent or left together."""
    output, calls = list(message.root[OUTPUT_ITEMS]), iter(message.tool_calls)
    while output and output[-1]["type"] == "reasoning":  # it is refused without the item that it led to
        output.pop()
    reasoning = [item for item in output if item["type"] == "reasoning"]
    is_whole = reasoning and all(is_stored or i.get("encrypted_content") or i.get("content") for i in reasoning)
    for item in output:
        kept = without_nulls(item) if is_whole else {}
        if item["type"] == "function_call":
            call = next(calls)  # it has an id and arguments that are JSON, which the item may lack
            yield kept | {"type": "function_call", "call_id": call.id, **call.function}
        elif is_whole:
            yield kept
        elif item["type"] == "message" and (text := (said := Message(item)).text or said.refusal):
            yield _said(text, item.get("phase"))


def _items(message: Message, is_stored: bool) -> Iterator[dict[str, Any]]:
    if OUTPUT_ITEMS in message.root:
        yield from _sent_back(message, is_stored)
        return
    role, content = message.role, message.root.get("content")
    if role not in ("assistant", "tool"):
        yield {"role": role, "content": list(map(_block, content)) if isinstance(content, list) else content}
    elif role == "assistant" and (text := message.text or message.refusal):
        yield _said(text, message.root.get("phase"))
    for part in message.parts:
        match part:
            case ToolCall():
                yield {"type": "function_call", "call_id": part.id, **part.function}
            case ToolResult():
                yield {"type": "function_call_output", "call_id": part.call_id, "output": message.text}
            case Text() | Image() | Attachment() | Refusal() | Unknown():  # sent above
                pass
            case Reasoning():  # a provider takes back only its own items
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
    if body.get("tools"):
        body = asking_for_reasoning(body)
    return body | {"input": [item for message in messages for item in _items(message, bool(body["store"]))]}


def asking_for_reasoning(params: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters for a request whose reply may be sent back. The user's own `include` stays."""
    include = params.get("include") or []
    if params.get("store") or not isinstance(include, list) or ENCRYPTED_REASONING in include:
        return params
    return params | {"include": [*include, ENCRYPTED_REASONING]}


def without_encrypted_reasoning(content: bytes) -> bytes:
    """Returns the request for a model that refuses to be asked for it, as one that does not reason may."""
    body = json.loads(content)
    if not isinstance(include := body.get("include"), list) or ENCRYPTED_REASONING not in include:
        return content
    body["include"] = [name for name in include if name != ENCRYPTED_REASONING]
    return json.dumps({name: value for name, value in body.items() if name != "include" or value}).encode()


def chat_param_name(param: str | None, params: dict[str, Any]) -> str | None:
    """Returns the Chat name of the parameter that a server refused."""
    names = (name for name, path in _PARAM_PATHS.items() if name in params and str(param).startswith(path))
    return next(names, param)


def choice_of(reply: dict[str, Any]) -> dict[str, Any]:
    providers.raise_for_ending(status := reply.get("status"))
    output = reply["output"]
    final = [item for item in output if item["type"] == "message" and item.get("phase") != COMMENTARY]
    parts = [part for item in final for part in item["content"]]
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
    steps = [item for item in output if item["type"] not in ("reasoning", "function_call") and item not in final]
    steps = [item | {"role": "assistant"} if item["type"] == "message" else item for item in steps]
    return {"message": message, "items": steps, "finish_reason": finish}


def echoed_fields(reply: dict[str, Any]) -> dict[str, Any]:
    """Returns what the reply's message needs besides its text and calls, if it is to be sent back."""
    output = reply["output"]
    return {OUTPUT_ITEMS: output} if any(item["type"] == "reasoning" or item.get("phase") for item in output) else {}
