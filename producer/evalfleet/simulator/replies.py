"""What the simulated provider says. It is a function of the request, and means nothing."""

import json
import random
import zlib
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_shared.prices import output_cap
from evalfleet_shared.records.conversation import as_messages, last_user_text

CHARACTERS_A_TOKEN = 4
DIMENSIONS = 64
_NOTE = "Simulated: no model read this."


def tokens_in(value: object) -> int:
    return len(as_text(value)) // CHARACTERS_A_TOKEN + 1


def _instance(schema: dict[str, Any], root: dict[str, Any], dice: random.Random) -> Any:
    if "$ref" in schema:
        return _instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root, dice)
    if "anyOf" in schema:
        return _instance(schema["anyOf"][0], root, dice)
    if "enum" in schema:
        return dice.choice(schema["enum"])
    match schema.get("type"):
        case "object":
            return {name: _instance(inner, root, dice) for name, inner in schema.get("properties", {}).items()}
        case "array":
            return [_instance(schema.get("items", {}), root, dice) for _ in range(schema.get("minItems", 0))]
        case "integer" | "number":
            return dice.randint(int(schema.get("minimum", 1)), int(schema.get("maximum", 5)))
        case "boolean":
            return dice.random() < 0.5
    return _NOTE


def _dice_for(prompt: Any) -> random.Random:
    return random.Random(zlib.crc32(json.dumps(prompt).encode()))


def _said(body: dict[str, Any], prompt: Any, schema: dict[str, Any] | None) -> tuple[str, bool]:
    """The text, and whether the output cap cut it."""
    if schema is None:
        text = f"Simulated answer to: {last_user_text(as_messages(prompt))[:200]}"
    else:
        text = json.dumps(_instance(schema, schema, _dice_for(prompt)))
    room = (output_cap(body) or len(text)) * CHARACTERS_A_TOKEN - 1
    return text[:room], len(text) > room


def _tool_call(body: dict[str, Any], prompt: Any, schema: dict[str, Any] | None) -> dict[str, str] | None:
    """Offered tools, it calls one before it answers, so that a rehearsal makes as many calls as an agent will."""
    if (
        schema
        or not body.get("tools")
        or body.get("tool_choice") == "none"
        or as_messages(prompt)[-1].get("role") != "user"
    ):
        return None
    dice = _dice_for(prompt)
    tool = dice.choice(body["tools"])
    tool = tool.get("function", tool)
    parameters = tool.get("parameters") or {}
    arguments = {
        name: _instance(parameters["properties"][name], parameters, dice) for name in parameters.get("required", ())
    }
    return {"name": tool["name"], "arguments": json.dumps(arguments)}


def chat(body: dict[str, Any]) -> dict[str, Any]:
    schema = (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    text, cut = _said(body, body["messages"], schema)
    used, made = sum(tokens_in(message.get("content")) for message in body["messages"]), tokens_in(text)
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "length" if cut else "stop",
    }
    if call := _tool_call(body, body["messages"], schema):
        calls = [{"id": "simulated", "type": "function", "function": call}]
        choice |= {
            "message": {"role": "assistant", "content": None, "tool_calls": calls},
            "finish_reason": "tool_calls",
        }
    usage = {"prompt_tokens": used, "completion_tokens": made, "total_tokens": used + made}
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}


def responses(body: dict[str, Any]) -> dict[str, Any]:
    prompt = body["input"] if isinstance(body["input"], str) else [part for part in body["input"] if "role" in part]
    schema = (body.get("text") or {}).get("format", {}).get("schema")
    text, cut = _said(body, prompt, schema)
    call = _tool_call(body, body["input"], schema)
    used, made = tokens_in(body["input"]), tokens_in(text)
    message = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    return {
        "object": "response",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [{"type": "function_call", "call_id": "simulated", **call} if call else message],
        "usage": {"input_tokens": used, "output_tokens": made, "total_tokens": used + made},
    }


def embeddings(body: dict[str, Any]) -> dict[str, Any]:
    """Texts that share words lie close together."""
    texts, data = [body["input"]] if isinstance(body["input"], str) else body["input"], []
    for index, text in enumerate(texts):
        vector = [0.0] * DIMENSIONS
        for word in text.lower().split() or [""]:
            vector[zlib.crc32(word.encode(errors="replace")) % DIMENSIONS] += 1
        data.append({"object": "embedding", "index": index, "embedding": vector})
    used = sum(map(tokens_in, texts))
    return {"object": "list", "data": data, "usage": {"prompt_tokens": used, "total_tokens": used}}
