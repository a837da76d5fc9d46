"""A user's own endpoint as the target."""

import os
from urllib.parse import parse_qs, unquote, urlsplit

from support.provider import Http, failure

AWKWARD = 'a/b?c=d&e#f "é" \\ {{ 7 * 7 }} %41+'


def test_values_stay_values_in_the_url_the_headers_and_the_body(project, provider):
    os.environ.update(APP_BEARER="bearer-77d1c0", APP_TENANT="tenant-90ab3e")
    provider.reply = lambda request: {"data": {"text": request.body["ask"][0]}, "debug": request.headers}
    http = {
        "url": provider.url + "/ask/{{ query }}?q={{ query }}&again={{ query | urlencode }}",
        "method": "PUT",
        "headers": {"X-Topic": "{{ query }}"},
        "headers_env": {"X-Tenant": "APP_TENANT"},
        "bearer_env": "APP_BEARER",
        "body": {
            "ask": ["{{ query }}"],
            "messages": "{{ conversation }}",
            "k": "{{ k | tojson }}",
            "n": "{{ k }}",
            "on": True,
        },
    }
    rows = [{"query": query, "k": 3} for query in (AWKWARD, "two\r\nlines", "..")]
    project.run(rows, target={"http": http, "response": "data.text"})
    [request] = provider.requests
    url = urlsplit(request.path)
    assert (request.method, [unquote(part) for part in url.path.split("/")]) == ("PUT", ["", "v1", "ask", AWKWARD])
    assert parse_qs(url.query) == {"q": [AWKWARD], "again": [AWKWARD]}
    assert request.headers["x-topic"].encode("latin-1").decode() == AWKWARD
    assert (request.headers["authorization"], request.headers["x-tenant"]) == ("Bearer bearer-77d1c0", "tenant-90ab3e")
    messages = [{"role": "user", "content": AWKWARD}]
    assert request.body == {"ask": [AWKWARD], "messages": messages, "k": 3, "n": "3", "on": True}
    sent, two_lines, dots = project.export()
    assert sent["response"] == AWKWARD
    assert (sent["outputs"]["debug"]["authorization"], sent["outputs"]["debug"]["x-tenant"]) == ("Bearer ***", "***")
    assert "X-Topic has a line break" in two_lines["error"]
    assert "another path" in dots["error"]


def test_replies_are_read_by_their_type_and_transient_errors_are_retried(project, provider):
    replies = {
        "retried": [failure(429, "slow", {"retry-after": 0}), failure(502, "bad gateway"), {"answer": "yes", "ms": 3}],
        "text": [Http(body="café".encode("latin-1"), headers={"content-type": "text/plain; charset=latin-1"})],
        "page": [Http(body=b"<h1>Sign in</h1>", headers={"content-type": "text/html"})],
        "refused": [Http(422, {"detail": "too long"})],
        "deep": [Http(body=b"[" * 100 + b"]" * 100)],
    }
    provider.reply = lambda request: replies[request.body["q"]].pop(0)
    http = {"url": provider.url, "body": {"q": "{{ query }}"}, "rpm": 60_000}
    outcome = project.run([{"query": name} for name in replies], target={"http": http})
    assert [row["error"] or row["response"] for row in project.export()] == [
        "yes",
        "café",
        "the reply is text/html, not JSON or plain text",
        "HTTP 422: too long",
        "the answer is nested more than 64 levels deep",
    ]
    assert outcome.json["usage"]["cost"] is None


def test_a_refused_key_pauses_the_experiment_and_errors_nothing(project, provider):
    provider.reply = lambda _: failure(401, "who are you?")
    outcome = project.run([{"query": "Hi"}], target={"http": {"url": provider.url}})
    assert (outcome.code, outcome.json["status"], outcome.json["items"]["errored"]) == (3, "paused", 0)
