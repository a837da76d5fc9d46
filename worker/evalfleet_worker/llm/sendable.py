"""Turns stored messages into ones that a model's API accepts. Those that it accepts already stay as they are."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import assistant_text, media_in, tool_calls_in
from evalfleet_shared.records.parts import (
    IS_ERROR,
    SCRIPTED,
    THINKING,
    Image,
    Media,
    Message,
    Text,
    blocks_in,
    read_block,
    text_block,
    without_nulls,
)
from evalfleet_worker.errors import StepError

_OUR_FIELDS = (THINKING, IS_ERROR, SCRIPTED)
_ITEM_FIELDS = ("type", "id", "status", "phase", "model", "usage", "stop_reason", "stop_sequence")  # of a whole reply
_FOREIGN_FIELDS = ("createdAt", "run_id")  # Azure
_PLAIN = {"role", "content"}


def sendable(messages: list[Message], api: str) -> list[Message]:
    """Raises StepError for a part that the API has no form for."""
    if all(m.root.keys() == _PLAIN and isinstance(m.root["content"], str) and m.role != "tool" for m in messages):
        return messages
    if api == "chat":
        messages = _with_parallel_calls_joined(messages)
    sent = _with_media_moved(_with_call_ids(messages))
    return [_with_blocks(message.without(*_OUR_FIELDS), api) for message in sent]


def _with_parallel_calls_joined(messages: list[Message]) -> list[Message]:
    """Only results may follow a message with calls, but other formats give each call a message of its own."""
    runs: list[list[Message]] = []
    for message in messages:
        if runs and message.role == runs[-1][0].role == "assistant" and runs[-1][0].root.get("tool_calls"):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [_joined(run) if run[1:] else run[0] for run in runs]


def _joined(run: list[Message]) -> Message:
    joined = run[0].with_calls(tool_calls_in(run))
    has_more = any(message.content for message in run[1:])
    return joined.with_text(assistant_text(run, with_commentary=True), media_in(run[1:])) if has_more else joined


def _with_call_ids(messages: list[Message]) -> Iterator[Message]:
    """Some formats tie a result to its call only by name or by order."""
    waiting: dict[str, str] = {}  # the name of each call that has no result yet, by its id
    for number, message in enumerate(messages):
        if number and message.role == "assistant" and messages[number - 1].role != "assistant":
            waiting = {}
        if calls := message.tool_calls:
            calls = [replace(call, id=call.id or f"call_{number}_{index}") for index, call in enumerate(calls)]
            waiting |= {call.id: call.name for call in calls}
            yield message.with_calls([call.with_approval(None) for call in calls])
        elif message.role != "tool":
            yield message
        elif call_id := message.root.get("tool_call_id"):
            waiting.pop(as_text(call_id), None)
            yield message
        elif waiting:
            name = message.root.get("name")
            call_id = next((key for key, called in waiting.items() if not name or called == name), next(iter(waiting)))
            del waiting[call_id]
            yield Message(message.root | {"tool_call_id": call_id})
        else:  # the call is only in the assistant's text
            yield Message.of("user", None).with_text(f"A tool returned: {message.text}", message.media)


def _with_media_moved(messages: Iterator[Message]) -> Iterator[Message]:
    """Only a user's message may hold media, and it may not come between a call and its results."""
    held: list[Media] = []
    for message in messages:
        if held and message.role != "tool":
            yield _carrying(held)
            held = []
        if message.role == "user":
            yield message
            continue
        held += message.media
        is_data = message.role == "tool" and not _is_text(message.root.get("content"), message)
        if message.media or message.is_error or is_data:
            text = f"Error: {message.text}" if message.is_error else message.text
            message = Message(message.root | {"content": text})
        yield message
    if held:
        yield _carrying(held)


def _is_text(content: object, message: Message) -> bool:
    if isinstance(content, list):
        return list(message.content) == [read_block(block) for block in content]
    return isinstance(content, str)


def _carrying(media: list[Media]) -> Message:
    return Message.of("user", None).with_text("These came with the last message.", media)


def _with_blocks(message: Message, api: str) -> Message:
    content = message.root.get("content")
    if api == "chat":
        message = message.without(*_FOREIGN_FIELDS, *(_ITEM_FIELDS if message.root.get("type") == "message" else ()))
    if isinstance(content, str) or (content is None and (message.tool_calls or message.refusal)):
        return message
    if not isinstance(content, list):
        return Message(message.root | {"content": as_text(content)})
    return Message(message.root | {"content": [_block(block, api) for block in blocks_in(content)]})


def _block(block: Any, api: str) -> Any:
    """`responses` translates from Chat's blocks, so that API takes either kind."""
    part, kind = read_block(block), block.get("type") if isinstance(block, dict) else None
    if isinstance(part, Text):
        is_accepted = kind == "text" or (api != "chat" and kind in ("input_text", "output_text"))
        return without_nulls({**block, "text": part.text}) if is_accepted else text_block(part.text)
    block = without_nulls(block)
    if api != "chat" and kind in ("input_image", "input_file"):
        return block
    if isinstance(part, Image) and not isinstance(block.get("image_url"), dict):
        if part.url is None:
            raise StepError("the query has an image with neither data nor a URL, which a model cannot be sent")
        return part.chat_block
    if kind == "input_file":
        if "file_url" in block:
            raise StepError("the query has a file given by its URL, which only `api: responses` takes")
        return {
            "type": "file",
            "file": {key: block[key] for key in ("file_data", "file_id", "filename") if key in block},
        }
    return block
