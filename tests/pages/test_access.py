"""The token, the Host check and the headers."""

import time
from unittest import mock

import pytest

from evalfleet_collector.web import access
from evalfleet_collector.web.access import COOKIE
from evalfleet_shared.errors import Refused
from evalfleet_shared.secrets import redact

TOKEN = "0123456789abcdef+&="


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "evals.example", "localhost.example"])
def test_any_address_but_loopback_needs_a_token(host, monkeypatch):
    with pytest.raises(Refused, match="needs a token"):
        access.token_for(host)
    monkeypatch.setenv("EVALFLEET_TOKEN", f"{TOKEN}\n")
    assert access.token_for(host) == TOKEN
    assert redact(f"sent {TOKEN}") == "sent ***"


def test_loopback_needs_none_but_a_weak_one_is_refused_even_there(monkeypatch):
    assert [access.token_for(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    for weak in ("short", "口令" * 10):
        monkeypatch.setenv("EVALFLEET_TOKEN", weak)
        with pytest.raises(Refused) as refusal:
            access.token_for("127.0.0.1")
        assert weak not in str(refusal.value)


def test_without_a_token_only_loopback_names_are_answered(client_for):
    client = client_for()
    names = {"localhost:8000": 200, "127.0.0.1": 200, "[::1]:80": 200, "other.example": 403, "localhost.example": 403}
    for path in ("/", "/api/experiments"):
        assert {name: client.get(path, headers={"host": name}).status_code for name in names} == names


def test_every_route_but_the_health_check_needs_the_token(client_for):
    client = client_for(TOKEN, host="evals.example")
    for added in ("/metrics", "/healthz"):
        client.app.get(added)(lambda: "ok")
    for path in ("/", "/fleet", "/trends", "/api/experiments", "/openapi.json", "/metrics"):
        for wrong in (b"", b"Bearer ", f"Bearer {TOKEN}x".encode(), f"Basic {TOKEN}".encode(), b"Bearer \xff"):
            assert client.get(path, headers={"authorization": wrong}).status_code == 401
        assert client.get(path, params={"token": TOKEN}).status_code == 401
        assert client.get(path, headers={"authorization": f"bearer {TOKEN}"}).status_code == 200
    assert client.get("/healthz").status_code == 200


def test_signing_in_returns_to_the_page_asked_for_with_a_cookie_that_expires(client_for):
    client = client_for(TOKEN)
    for wrong in ({"token": "wrong"}, {}, {"token": TOKEN, "more": "x" * 5000}):
        assert "That is not the token" in client.post("/", data=wrong).text
    assert not client.cookies
    reply = client.post("/trends?name=a%20b", data={"token": TOKEN}, follow_redirects=False)
    assert reply.headers["location"] == "/trends?name=a%20b"
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert TOKEN[:16] not in str(reply.headers)
    assert client.get("/api/experiments").status_code == 200

    cookie = client.cookies[COOKIE]
    assert not access.is_session(cookie, "another server's token")
    assert not access.is_session(f"9{cookie}", TOKEN)
    with mock.patch("time.time", return_value=time.time() + access.SESSION_SECONDS + 1):
        assert not access.is_session(cookie, TOKEN)


def test_signing_in_never_leads_off_the_site(client_for):
    client = client_for(TOKEN)
    for path in ("//other.example", "/%5Cother.example", "/%09/other.example"):
        reply = client.post(f"http://localhost{path}", data={"token": TOKEN}, follow_redirects=False)
        assert reply.headers["location"][:2] in ("/o", "/%")


def test_every_reply_forbids_foreign_and_injected_code(client_for):
    client = client_for()
    for path in ("/", "/missing", "/api/fleet"):
        policy = client.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy
    assert client.get("/docs").status_code == 404
    assert client.post("/api/experiments").status_code == 405
