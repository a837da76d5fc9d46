"""A scripted provider at an address that never changes.

An endpoint's URL is stored in each plan and is a part of each reuse key, so it cannot hold a port that differs from run
to run. The tests name a host that does not exist, and set a server on loopback as their HTTP proxy.
"""

import hashlib
import json
import re

from support.provider import completion, failure

URL = "http://provider.invalid/v1"
USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def environment(server):
    return {
        "http_proxy": server.url.removesuffix("/v1"),
        "no_proxy": "127.0.0.1,localhost",
        "OPENAI_BASE_URL": URL,
        "OPENAI_API_KEY": "not-a-key",
    }


def digest(request):
    """The order of nested keys counts, since a model writes its reply in the order of the schema."""
    sent = [request.method, request.path, sorted(request.body.items())]
    return hashlib.sha256(json.dumps(sent).encode()).hexdigest()[:16]


def reply(request):
    """Models whose names end in `worse` are wrong about Peru and Japan, and a judge marks a wrong answer down."""
    body, text = request.body, json.dumps(request.body)
    if request.path.endswith("/hook"):
        return {}
    if request.path.endswith("/ask"):
        return {"data": {"text": _answer("service", text)}}
    if request.path.endswith("/embeddings"):
        data = [{"index": index, "embedding": [1.0, len(each) / 10]} for index, each in enumerate(body["input"])]
        return {"object": "list", "model": "scripted", "data": data, "usage": {"prompt_tokens": 10, "total_tokens": 10}}
    if body["model"] == "picky" and "Japan" in text:
        return failure(400, "This request is not allowed.")
    form = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")
    said = json.dumps(_verdict(form["schema"], text)) if form else _answer(body["model"], text)
    if request.path.endswith("/responses"):
        content = [{"type": "output_text", "text": said, "annotations": []}]
        output = [{"type": "message", "role": "assistant", "content": content}]
        return {"object": "response", "model": "scripted", "status": "completed", "output": output, "usage": USAGE}
    return completion(said)


def _answer(model, text):
    if model.endswith("worse") and "France" not in text:
        return "It is Atlantis."
    capitals = {"France": "Paris", "Peru": "Lima", "Japan": "Tokyo"}
    return next(f"It is {city}." for country, city in capitals.items() if country in text)


def _verdict(schema, text):
    if schema.get("type") == "object":
        return {name: _verdict(inner, text) for name, inner in schema["properties"].items()}
    is_wrong = "Atlantis" in text
    if "tie" in schema.get("enum", ()):
        return "B" if re.search(r"<answer_A-\w+>\\nIt is Atlantis", text) else "A"
    if "enum" in schema:
        return schema["enum"][0 if is_wrong else -1]
    if schema.get("type") in ("integer", "number"):
        return schema.get("minimum", 1) if is_wrong else schema.get("maximum", 5)
    return not is_wrong if schema.get("type") == "boolean" else "The judge has its reasons."
