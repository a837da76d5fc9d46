"""Builds the simulated provider's replies. Each is a function of the request, and means nothing."""

import json
import random
import re
import zlib
from typing import Any, NamedTuple

from evalfleet.simulator.dialects import DIALECTS, Dialect
from evalfleet_shared.json_values import as_text
from evalfleet_shared.prices import output_cap
from evalfleet_shared.records.conversation import Message, last_user_text

CHARACTERS_PER_TOKEN = 4
MEDIA_TOKENS = 1000  # for an image, a sound or a file, whatever its size
DIMENSIONS = 64
_MEDIA = re.compile(r'"(?:data:[\w/+.-]+;base64,|data": ?")[A-Za-z0-9+/=]+"')
_NOTE = "Simulated: no model read this."


def tokens_in(value: object) -> int:
    text, media = (value, 0) if isinstance(value, str) else _MEDIA.subn("", as_text(value))
    return len(text) // CHARACTERS_PER_TOKEN + 1 + media * MEDIA_TOKENS


def _sample(schema: dict[str, Any], root: dict[str, Any], rng: random.Random, in_list: bool = False) -> Any:
    """A list of records, such as a judge's claims, gets a few that differ. Lists within it are kept short."""
    if "$ref" in schema:
        return _sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root, rng, in_list)
    if "anyOf" in schema:
        return _sample(schema["anyOf"][0], root, rng, in_list)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    match schema.get("type"):
        case "object":
            return {name: _sample(inner, root, rng, in_list) for name, inner in schema.get("properties", {}).items()}
        case "array":
            entry, count = schema.get("items", {}), schema.get("minItems", 0)
            if entry.get("type") == "object" and not in_list:
                count = max(count, min(rng.randint(1, 3), schema.get("maxItems", 3)))
            return [_sample(entry, root, rng, in_list=True) for _ in range(count)]
        case "integer" | "number":
            return rng.randint(int(schema.get("minimum", 1)), int(schema.get("maximum", 5)))
        case "boolean":
            return rng.random() < 0.5
    return f"{_NOTE} ({rng.randrange(1000)})" if in_list else _NOTE


def _messages(prompt: Any) -> list[Message]:
    return [Message.of("user", prompt)] if isinstance(prompt, str) else list(map(Message, prompt))


def _rng_for(prompt: Any) -> random.Random:
    return random.Random(zlib.crc32(json.dumps(prompt).encode()))


class Model(NamedTuple):
    dialect: Dialect = DIALECTS["openai"]
    reasoning_tokens: int = 0  # the mean; a request's own is from half of it to one and a half times
    seed: int = 0


_PLAIN = Model()


class _Output(NamedTuple):
    text: str
    truncated: bool
    tokens: int  # of the text
    reasoning_tokens: int


def _generate(body: dict[str, Any], prompt: Any, schema: dict[str, Any] | None, model: Model) -> _Output:
    if schema is None:
        text = f"Simulated answer to: {last_user_text(_messages(prompt))[:200]}"
    else:
        text = json.dumps(_sample(schema, schema, _rng_for(prompt)))
    reasoning = 0
    if model.reasoning_tokens:
        reasoning = round(model.reasoning_tokens * _rng_for([model.seed, prompt]).uniform(0.5, 1.5))
    room = output_cap(body) or len(text) + reasoning
    if model.dialect.caps_reasoning:
        reasoning = min(reasoning, room)
        room -= reasoning
    kept = text[: max(0, room * CHARACTERS_PER_TOKEN - 1)]
    return _Output(kept, kept != text, tokens_in(kept) if kept else 0, reasoning)


def _tool_call(body: dict[str, Any], prompt: Any, schema: dict[str, Any] | None) -> dict[str, str] | None:
    """Calls one of the offered tools before answering, so that a rehearsal makes as many calls as an agent will."""
    may_call = body.get("tools") and body.get("tool_choice") != "none" and not schema
    if not may_call or _messages(prompt)[-1].role != "user":
        return None
    rng = _rng_for(prompt)
    tool = rng.choice(body["tools"])
    tool = tool.get("function", tool)
    schema = tool.get("parameters") or {}
    arguments = {name: _sample(schema["properties"][name], schema, rng) for name in schema.get("required", ())}
    return {"name": tool["name"], "arguments": json.dumps(arguments)}


def _usage(names: tuple[str, str], input_tokens: int, output: _Output, dialect: Dialect) -> dict[str, Any]:
    billed = output.tokens + output.reasoning_tokens
    usage: dict[str, Any] = {
        names[0]: input_tokens,
        names[1]: billed if dialect.counts_reasoning else output.tokens,
        "total_tokens": input_tokens + billed,
    }
    if output.reasoning_tokens and dialect.itemises_reasoning:
        usage[f"{names[1]}_details"] = {"reasoning_tokens": output.reasoning_tokens}
    return usage


def chat(body: dict[str, Any], model: Model = _PLAIN) -> dict[str, Any]:
    prompt, schema = body["messages"], (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    output = _generate(body, prompt, schema, model)
    message: dict[str, Any] = {"role": "assistant", "content": output.text}
    finish_reason = "length" if output.truncated else "stop"
    if output.text and (call := _tool_call(body, prompt, schema)):
        message |= {"content": None, "tool_calls": [{"id": "simulated", "type": "function", "function": call}]}
        finish_reason = "tool_calls"
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    input_tokens = sum(tokens_in(m.get("content")) for m in prompt)
    usage = _usage(("prompt_tokens", "completion_tokens"), input_tokens, output, model.dialect)
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}


def responses(body: dict[str, Any], model: Model = _PLAIN) -> dict[str, Any]:
    prompt = body["input"] if isinstance(body["input"], str) else [part for part in body["input"] if "role" in part]
    schema = (body.get("text") or {}).get("format", {}).get("schema")
    output = _generate(body, prompt, schema, model)
    call = _tool_call(body, body["input"], schema) if output.text else None
    content = [{"type": "output_text", "text": output.text, "annotations": []}]
    message = {"type": "message", "role": "assistant", "content": content}
    return {
        "object": "response",
        "status": "incomplete" if output.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if output.truncated else None,
        "output": [{"type": "function_call", "call_id": "simulated", **call} if call else message],
        "usage": _usage(("input_tokens", "output_tokens"), tokens_in(body["input"]), output, model.dialect),
    }


def embeddings(body: dict[str, Any], _: Model = _PLAIN) -> dict[str, Any]:
    """Returns bag-of-words vectors, so texts that share words lie close together."""
    texts, data = [body["input"]] if isinstance(body["input"], str) else body["input"], []
    for index, text in enumerate(texts):
        vector = [0.0] * DIMENSIONS
        for word in text.lower().split() or [""]:
            vector[zlib.crc32(word.encode(errors="replace")) % DIMENSIONS] += 1
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(map(tokens_in, texts))
    return {"object": "list", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
