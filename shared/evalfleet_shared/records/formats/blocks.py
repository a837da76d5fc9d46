"""Converts the blocks of a message's content, in any format, to the stored form."""

from dataclasses import replace
from typing import Any, NamedTuple

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.formats.media import media_block
from evalfleet_shared.records.parts import (
    COMMENTARY,
    IS_ERROR,
    THINKING,
    Json,
    Reasoning,
    Text,
    ToolCall,
    blocks_in,
    first_of,
    is_plain_block,
    read_block,
    text_block,
    without_nulls,
)

_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call", "function_call")
_RESULT_TYPES = ("tool_result", "tool_call_response", "server_tool_call_response")
_RESULT_KEYS = ("content", "tool_result", "response", "result", "output", "server_tool_call_response")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "summary_text")


class Result(NamedTuple):
    """A tool's result within another message's content. It becomes a message of its own."""

    fields: Json

    @classmethod
    def of(cls, call_id: object, content: object, name: object = None, is_error: object = False) -> "Result":
        optional = {"tool_call_id": call_id, "name": name, IS_ERROR: bool(is_error)}
        kept = {key: value for key, value in optional.items() if value}
        return cls({"role": "tool", **kept, "content": result_content(content)})


def convert(block: Any) -> Any:
    """Returns a ToolCall, a Result, a Reasoning, another block, or None for one that says nothing.

    A block that needs no converting, or that is not understood, is returned as it is.
    """
    if not isinstance(block, dict):
        return block
    fields = without_nulls(block)
    if fields.keys() == {"cachePoint"} or fields == {"type": "step-start"}:  # Bedrock; Vercel
        return None
    converted = _typed(fields) if "type" in fields else _gemini(fields) or _bedrock(fields)
    return converted or media_block(fields) or block


def _call(call: ToolCall) -> ToolCall | None:
    return replace(call, arguments_text=call.arguments_text or "{}", extras={}) if call.name else None


def _typed(block: Json) -> object:
    """Reads the blocks of Anthropic, Azure, LangChain and OpenTelemetry."""
    kind = as_text(block["type"])
    if kind in _CALL_TYPES:
        nested = block.get("tool_call")  # Azure's older form
        call = nested if isinstance(nested, dict) else {"arguments": block.get("server_tool_call"), **block}
        return _call(ToolCall.parse({"tool_call_id": block.get("tool_call_id"), **call}))
    if kind in _RESULT_TYPES or kind.endswith("_tool_result"):
        ids = ("tool_use_id", "tool_call_id", "id")
        others = {key: value for key, value in block.items() if key not in ("type", *ids, IS_ERROR, "cache_control")}
        content = first_of(block, _RESULT_KEYS) if others.keys() & _RESULT_KEYS else others or None
        is_error = block.get(IS_ERROR) or block.get("status") in ("error", "failed")
        return Result.of(first_of(block, ids), content, block.get("name"), is_error)
    if kind in _REASONING_TYPES:
        return reasoning_in(block)
    match block:
        case {"type": "text", "text": {"value": str(text)}}:  # OpenAI's Assistants
            return text_block(text)
        case {"type": "text", "content": str(text)} if not block.get("text"):  # OpenTelemetry
            return text_block(text)
    return None


def reasoning_in(block: Json) -> Reasoning:
    """Reasoning that is encrypted or redacted has no text."""
    body = next((block[key] for key in ("thinking", "reasoning", "text", "content", "summary") if block.get(key)), None)
    texts = (part.get("text", part) if isinstance(part, dict) else part for part in blocks_in(body))
    return Reasoning("\n\n".join(map(as_text, texts)))


def _gemini(part: Json) -> object:
    call = first_of(part, ("functionCall", "function_call"))
    result = first_of(part, ("functionResponse", "function_response"))
    if sum(bool(member) for member in (call, result, part.get("text"))) > 1:  # a part holds only one of them
        return None
    if isinstance(call, dict):
        return _call(ToolCall.parse(call))
    if isinstance(result, dict):
        response, media = result.get("response"), blocks_in(result.get("parts"))
        content = [text_block(as_text(response)), *media] if media else response
        return Result.of(result.get("id"), content, result.get("name"))
    if isinstance(code := first_of(part, ("executableCode", "executable_code")), dict):
        return ToolCall("", "code_execution", as_text(code), {})
    if outcome := first_of(part, ("codeExecutionResult", "code_execution_result")):
        return Result.of(None, outcome, "code_execution")
    if part.keys() - {"text"} and part.keys() <= {"text", "thought", "thoughtSignature", "thought_signature"}:
        return (Reasoning if part.get("thought") else text_block)(as_text(part.get("text")))
    return None


def _bedrock(block: Json) -> object:
    match block:
        case {"toolUse": dict(call)}:
            return _call(ToolCall.parse({"id": call.get("toolUseId"), **call}))
        case {"toolResult": dict(result)}:
            content = [_bedrock_result(part) for part in blocks_in(result.get("content"))]
            return Result.of(result.get("toolUseId"), content, is_error=result.get("status") == "error")
        case {"reasoningContent": {"reasoningText": dict(reasoning)} | dict(reasoning)}:
            return reasoning_in(reasoning)
        case {"guardContent": {"text": {"text": str(text)}}}:
            return text_block(text)
    return None


def _bedrock_result(part: Any) -> Any:
    is_text = isinstance(part, dict) and without_nulls(part).keys() in ({"text"}, {"json"})
    return text_block(as_text(first_of(part, ("text", "json")))) if is_text else part


def result_content(content: object) -> object:
    """Converts the media in a tool's result. All else is the tool's own data, and stays as it is."""
    if not isinstance(content, list):
        return content
    return [(_holds_media(block) and media_block(without_nulls(block))) or block for block in content]


def _holds_media(block: Any) -> bool:
    """A record that only points at an image or a file, as a search's results do, is data."""
    if not isinstance(block, dict):
        return False
    is_inline = block.keys() & {"data", "base64"} and block.keys() & {"mime_type", "mimeType"}
    return bool(is_inline or isinstance(block.get("source"), dict) or len(without_nulls(block)) == 1)


def is_text_or_nothing(block: object) -> bool:
    return (converted := convert(block)) is None or isinstance(read_block(converted), Text)


def is_block(value: object) -> bool:
    """Returns whether a value that is outside any message is plainly a block of content."""
    match value:
        case {"type": "tool_use", "id": str(), "name": str()} | {"type": "thinking", "thinking": str()}:
            return True
    return is_plain_block(value)


def unpack(fields: Json) -> list[Json]:
    """Returns the messages that one with blocks stands for: each tool's result is one, as in Chat Completions."""
    blocks = fields["content"]
    if fields["role"] == "tool" and not any(map(_is_result, blocks)):
        return [fields | {"content": result_content(blocks)}]
    if fields["role"] == "assistant" and (commentary := list(filter(_is_commentary, blocks))):
        said = [{"role": "assistant", "content": block["text"], "phase": COMMENTARY} for block in commentary]
        rest = [block for block in blocks if not _is_commentary(block)]
        return [*said, *(unpack(fields | {"content": rest}) if rest or fields.get("tool_calls") else ())]
    converted = [convert(block) for block in blocks]
    if converted == blocks:
        return [fields]
    if fields["role"] == "user":  # its results answer the calls before it, whatever it says besides
        converted.sort(key=lambda piece: not isinstance(piece, Result))
    shared = {key: fields[key] for key in ("role", "name", "tool_call_id") if fields.get(key)}
    messages: list[Json] = []
    run: list[Any] = []
    for piece in converted:
        if isinstance(piece, Result):
            messages += [_message(shared, run)] if run else []
            messages.append((shared if fields["role"] == "tool" else {}) | piece.fields)
            run = []
        elif piece is not None:
            run.append(piece)
    if run or not messages or fields.get("tool_calls"):
        messages.append(_message(fields, run))
    return messages


def _is_commentary(block: Any) -> bool:
    """LangChain makes one message of a whole response, and puts each `phase` on its block."""
    return isinstance(block, dict) and block.get("phase") == COMMENTARY and isinstance(block.get("text"), str)


def _is_result(block: Any) -> bool:
    match block:
        case {"type": "tool_result" | "tool_call_response"} | {"functionResponse": {}} | {"function_response": {}}:
            return True
    return False


def _message(fields: Json, pieces: list[Any]) -> Json:
    content = [piece for piece in pieces if not isinstance(piece, ToolCall | Reasoning)]
    is_one_text = len(content) == 1 and is_plain_block(content[0]) and content[0]["type"] == "text"
    message = fields | {"content": content[0]["text"] if is_one_text else content or None}
    # LangChain lists a call under `tool_calls`, and keeps the provider's block for it too.
    listed = fields.get("tool_calls", [])
    known = {call["id"] for call in listed} - {""}
    if calls := [piece.to_dict() for piece in pieces if isinstance(piece, ToolCall) and piece.id not in known]:
        message["tool_calls"] = [*calls, *listed]
    return with_thinking(message, [piece.text for piece in pieces if isinstance(piece, Reasoning)])


def with_thinking(message: Json, texts: list[str]) -> Json:
    thinking = "\n\n".join(filter(None, [*texts, as_text(message.get(THINKING))]))
    return message | {THINKING: thinking} if thinking else message
