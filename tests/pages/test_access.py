"""The token, the Host check, the guard of writes, and the headers."""

import hmac
import re
import time
from itertools import product
from unittest import mock
from urllib.parse import urlencode

import pytest
from fastapi import Request

from evalfleet_collector.web import access, sessions
from evalfleet_collector.web.sessions import COOKIE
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
    for wrong in ("wrong", ""):
        assert "That is not the token" in client.post("/", data={"token": wrong}).text
    assert client.post("/", data={"token": TOKEN, "more": "x" * access.MAX_BODY_BYTES}).status_code == 413
    assert not client.cookies
    reply = client.post("/trends?name=a%20b", data={"token": TOKEN}, follow_redirects=False)
    assert reply.headers["location"] == "/trends?name=a%20b"
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert TOKEN[:16] not in str(reply.headers)
    assert client.get("/api/experiments").status_code == 200

    cookie = client.cookies[COOKIE]
    assert not sessions.is_session(cookie, "another server's token")
    assert not sessions.is_session(f"9{cookie}", TOKEN)
    with mock.patch("time.time", return_value=time.time() + sessions.SESSION_SECONDS + 1):
        assert not sessions.is_session(cookie, TOKEN)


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


def test_a_cookie_that_the_release_gave_is_still_a_session():
    signature = hmac.new(TOKEN.encode(), b"session until 99999999999", "sha256").hexdigest()
    assert sessions.is_session(f"99999999999.{signature}", TOKEN)


@pytest.mark.parametrize(
    ("headers", "secure"),
    [
        ({}, False),
        ({"x-forwarded-proto": "https"}, True),
        ({"x-forwarded-proto": "HTTPS, http"}, True),
        ({"x-forwarded-proto": "http, https"}, False),
        ({"forwarded": 'for=192.0.2.1;proto="https", for=192.0.2.2;proto=http'}, True),
    ],
)
def test_the_cookie_is_secure_where_the_browser_used_tls(client_for, headers, secure):
    reply = client_for(TOKEN).post("/", data={"token": TOKEN}, headers=headers, follow_redirects=False)
    assert ("; Secure" in reply.headers["set-cookie"]) == secure


def test_a_redirect_names_no_scheme_and_no_host(client_for):
    client = client_for()
    client.app.get("//other.example")(lambda: "")
    for path, location in {"/trends/?name=a": "/trends?name=a", "//other.example/": "/other.example"}.items():
        assert client.get(f"http://localhost{path}", follow_redirects=False).headers["location"] == location


@pytest.fixture
def writable(client_for):
    """Gives a client of an app with routes that the guard has never heard of. `written` lists what reached them."""

    def make(token=TOKEN):
        client = client_for(token, host="evals.example" if token else "localhost")
        client.written = []

        async def write(request: Request):
            client.written.append(await request.body())

        for path in ("/added", "/api/added", "/healthz"):
            client.app.add_api_route(path, write, methods=["POST", "PUT", "PATCH", "DELETE"])
        return client

    return make


def form_of(page):
    return {"form_token": re.search(r'name="form_token" value="(\w+)"', page.text)[1]}


def sign_in(client):
    return form_of(client.post("/", data={"token": TOKEN}))


def test_every_write_needs_a_session_and_its_own_form_token(writable):
    client = writable()
    with mock.patch.object(sessions, "SESSION_SECONDS", 1000):
        earlier = sign_in(client)
    form, cookie = sign_in(client), client.cookies[COOKIE]
    assert cookie.partition(".")[2] != form["form_token"]
    for method, path in product(("POST", "PUT", "PATCH", "DELETE"), ("/added", "/api/added", "/healthz")):
        for wrong in ({}, {"form_token": ""}, {"form_token": "好"}, earlier):
            assert client.request(method, path, data=wrong).status_code == 403
        assert client.request(method, path, params=form).status_code == 403
        assert client.request(method, path, data=form, headers={"cookie": ""}).status_code == 401
        assert client.written == []
        assert client.request(method, path, data=form).status_code == 200
        assert client.written.pop() == urlencode(form).encode()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "same-origin", "origin": "null"}, 200),
        ({"sec-fetch-site": "same-origin", "origin": "https://outer.example"}, 200),  # a proxy has rewritten Host
        ({"sec-fetch-site": "same-site", "origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "origin": "http://evals.example"}, 403),
        ({"origin": "null"}, 200),
        ({"origin": "https://evals.example"}, 200),
        ({"origin": "http://outer.example", "x-forwarded-host": "outer.example, inner"}, 200),
        ({"origin": "http://evals.example:8001"}, 403),
        ({"origin": "http://evals.example.other.example"}, 403),
        ({"origin": "malformed"}, 403),
    ],
    ids=str,
)
def test_a_write_from_another_origin_is_refused_even_with_the_form_token(writable, headers, status):
    client = writable()
    assert client.post("/added", data=sign_in(client), headers=headers).status_code == status
    assert len(client.written) == (status == 200)


def test_the_bearer_token_is_enough_for_a_program_but_not_for_a_browser_whose_proxy_adds_it(writable):
    client = writable()
    client.headers["authorization"] = f"Bearer {TOKEN}"
    for headers in ({"origin": "null"}, {"sec-fetch-site": "cross-site"}):
        assert client.post("/added", headers=headers).status_code == 403
    assert client.post("/api/added", json=[1]).status_code == 200
    assert client.written == [b"[1]"]
    assert "Sign out" not in client.get("/").text


def test_a_body_over_the_limit_reaches_no_route_whether_or_not_it_states_its_length(writable):
    client, most = writable(), b"x" * access.MAX_BODY_BYTES
    client.headers["authorization"] = f"Bearer {TOKEN}"
    statuses = [client.post("/added", content=body).status_code for body in (most + b"x", iter([most, b"x"]), most)]
    assert (statuses, client.written) == ([413, 413, 200], [most])


def test_a_server_with_no_token_writes_nothing(writable):
    client = writable(token=None)
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        reply = client.request(method, "/added", headers={"authorization": "Bearer "}, data={"form_token": ""})
        assert (reply.status_code, "only reads" in reply.text) == (403, True)
    assert (client.post("/api/added").status_code, client.written) == (405, [])
    page = client.get("/").text
    assert ("Read-only." in page, "Sign out" in page) == (True, False)


def test_signing_out_takes_a_post_from_the_page_and_ends_this_browsers_session(client_for):
    client = client_for(TOKEN)
    form = sign_in(client)
    assert "Read-only." not in client.get("/sign-out").text
    assert client.post("/sign-out").status_code == 403
    assert client.get("/").status_code == 200
    for _ in range(2):  # the second is from a tab that was left open
        reply = client.post("/sign-out", data=form)
        assert (reply.url.path, reply.status_code, "not saved" in reply.text) == ("/", 401, False)
        assert not client.cookies
