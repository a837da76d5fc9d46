"""Proxies and TLS, on loopback. Where the SDK's own client has a rule, it is the oracle."""

import asyncio
import gc
import os
import socket
import warnings

import httpx2
import openai
import pytest

from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.proxies import proxy_for
from evalfleet_worker.llm.transport import Transport
from support.gateways import ForwardProxy, TlsFront

ROWS = [{"query": f"question {number}"} for number in range(3)]
PASSWORD = "p@ss/wörd-5f2a91"
CREDENTIALS = "user:p%40ss%2Fw%C3%B6rd-5f2a91"


@pytest.fixture(autouse=True)
def _only_this_machine(monkeypatch):
    """No proxy or authority of the developer's applies, and every name is this machine's."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT")]:
        del os.environ[name]
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **keys: resolve("127.0.0.1", *rest, **keys))


@pytest.fixture
def secure(provider, tmp_path):
    with TlsFront(provider.server_port, tmp_path) as front:
        os.environ.update(OPENAI_BASE_URL=front.url, SSL_CERT_FILE=str(front.certificate))
        yield front


@pytest.fixture(params=["http", "https"])
def proxy(request, provider):
    """It leads to the default endpoint, which has each scheme in turn."""
    port = request.getfixturevalue("secure").port if request.param == "https" else provider.server_port
    with ForwardProxy(port) as server:
        yield server


@pytest.fixture
def leaky_socks():
    """httpx2 leaves it to the garbage collector to close a connection whose SOCKS handshake has failed."""
    gc.disable()
    yield
    gc.enable()
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


def run(project, **keys):
    # Each test has a quota of its own, since this process remembers a provider that was down.
    return project.run(ROWS, target={"model": project.folder.name}, **{"patience": 8, "retries": 0, **keys})


def assert_completes(outcome):
    assert (outcome.code, outcome.json["items"]["errored"]) == (0, 0), outcome.stderr


def reason_of_pause(project, outcome):
    assert (outcome.json["status"], project.stored().done) == ("paused", 0)
    return outcome.json["reason"]


def needs_socks(address):
    if address.startswith("socks"):
        pytest.importorskip("socksio")


async def get_with_ours(url):
    transport = Transport()
    try:
        await transport.fetch("GET", httpx2.URL(url), [], b"")
    finally:
        await transport.aclose()


EXEMPTIONS = [
    *("*", "other, *", "127.0.0.1", "127.0.0.1:{port}", "127.0.0.1:1", "127.0.0.0/8", "10.0.0.0/8", "0.0.1", "::1"),
    *("localhost", "LOCALHOST:{port}", "model.test", ".model.test", "*.model.test", "*model.test", "del.test"),
    *("model.test:{port}", "api.model.test:1", "http://model.test", "https://model.test", "all://*.model.test"),
    *("http://127.0.0.1:{port}", "http://", "model.test/v1", "model.test:port", "[::1]:{port}", ",, "),
]


@pytest.mark.parametrize(
    "variables",
    [
        {"ALL_PROXY": "http://{proxy}"},
        {"all_proxy": "{proxy}"},
        {"HTTP_PROXY": "{proxy}"},
        {"HTTPS_PROXY": "{proxy}"},
        {"HTTP_PROXY": "{proxy}", "ALL_PROXY": "{other}"},
        {"HTTP_PROXY": "{other}", "http_proxy": "{proxy}"},
        {"http_proxy": "", "ALL_PROXY": "{proxy}"},
        *({"HTTP_PROXY": "http://{proxy}", "NO_PROXY": entry} for entry in EXEMPTIONS),
    ],
    ids=str,
)
def test_a_request_takes_the_way_that_the_sdks_own_client_takes(provider, variables):
    provider.reply, port = lambda _: "", provider.server_port
    with ForwardProxy(port) as proxy, ForwardProxy(port) as other:
        for name, value in variables.items():
            os.environ[name] = value.format(proxy=proxy.address, other=other.address, port=port)

        def way(get, host):
            proxy.connections = other.connections = 0
            get(f"http://{host}:{port}/v1")
            return proxy.connections, other.connections

        hosts = ("127.0.0.1", "localhost", "api.localhost", "model.test", "api.model.test")
        with openai.DefaultHttpxClient(verify=False, headers={"connection": "close"}) as client:
            theirs = {host: way(client.get, host) for host in hosts}
        assert {host: way(lambda url: asyncio.run(get_with_ours(url)), host) for host in hosts} == theirs


@pytest.mark.parametrize("scheme", ["", "http://", "socks5://", "socks5h://"])
def test_a_run_goes_through_a_proxy_with_a_password(project, provider, proxy, scheme):
    needs_socks(scheme)
    proxy.credentials, os.environ["ALL_PROXY"] = f"user:{PASSWORD}", f"{scheme}{CREDENTIALS}@{proxy.address}"
    assert_completes(run(project))
    assert proxy.connections
    if os.environ["OPENAI_BASE_URL"].startswith("https"):
        assert not any("proxy-authorization" in request.headers for request in provider.requests)


@pytest.mark.parametrize(("scheme", "cause"), [("", "HTTP 407"), ("socks5://", "Invalid username/password")])
@pytest.mark.usefixtures("leaky_socks")
def test_a_wrong_password_pauses_and_is_not_shown(project, proxy, scheme, cause):
    needs_socks(scheme)
    proxy.credentials, os.environ["ALL_PROXY"] = "user:another", f"{scheme}{CREDENTIALS}@{proxy.address}"
    outcome = run(project)
    assert cause in (reason := reason_of_pause(project, outcome))
    assert f"the proxy {proxy.address} (ALL_PROXY)" in reason
    assert "5f2a91" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("address", ["ftp://user:secret-5f2a91@host", "user:secret-5f2a91/x@host:1", "host:99999"])
def test_a_variable_that_names_no_proxy_pauses_and_is_not_shown(project, provider, address):
    os.environ["HTTP_PROXY"] = address
    outcome = run(project)
    assert "HTTP_PROXY is not the URL" in reason_of_pause(project, outcome)
    assert "5f2a91" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("symbol", "/#?")
def test_the_digits_that_begin_a_password_are_not_taken_for_a_port(symbol):
    os.environ |= {"HTTP_PROXY": f"http://user:5291{symbol}rest@127.0.0.1:3128", "no_proxy": ""}
    with pytest.raises(StepError, match="HTTP_PROXY is not the URL"):
        proxy_for(httpx2.URL("http://127.0.0.1/v1"))


def test_a_proxy_that_forbids_the_host_pauses(project, secure):
    with ForwardProxy(secure.port) as proxy:
        proxy.refusal, os.environ["HTTPS_PROXY"] = 403, proxy.address
        assert "HTTP 403: the proxy" in reason_of_pause(project, run(project))


def test_a_proxy_that_is_down_is_named(project, provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        os.environ["HTTP_PROXY"] = address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"through the proxy {address}" in reason_of_pause(project, run(project, patience=1))


@pytest.mark.usefixtures("leaky_socks")
def test_a_port_that_does_not_speak_socks_errors_no_item(project, secure):
    needs_socks("socks")
    secure.failures, os.environ["ALL_PROXY"] = [b"HTTP/1.1 400 No\r\n\r\n"] * 100, f"socks5://{secure.address}"
    assert "does not answer in SOCKS 5" in reason_of_pause(project, run(project, patience=1))


@pytest.mark.parametrize(
    "failure", [b"", b"\x15\x03\x03\x00\x02\x02\x50", b"HTTP/1.1 503 No\r\n\r\n"], ids=["closed", "alert", "plain"]
)
def test_one_failed_handshake_is_transient(project, secure, failure):
    secure.failures = [failure]
    assert_completes(run(project))
    assert not secure.failures


@pytest.mark.parametrize("scheme", [None, "http://", "socks5://"])
def test_a_bad_certificate_pauses(project, secure, scheme):
    needs_socks(scheme or "")
    del os.environ["SSL_CERT_FILE"]
    with ForwardProxy(secure.port) as proxy:
        if scheme:
            os.environ["ALL_PROXY"] = scheme + proxy.address
        assert "signed certificate. To trust" in reason_of_pause(project, run(project))


def test_a_certificate_for_another_host_pauses(project, secure):
    os.environ["OPENAI_BASE_URL"] = f"https://model.test:{secure.port}/v1"
    assert "Hostname mismatch" in reason_of_pause(project, run(project))


def test_authorities_that_cannot_be_read_pause(project, secure):
    os.environ["SSL_CERT_FILE"] += ".missing"
    assert "SSL_CERT_FILE" in reason_of_pause(project, run(project))


def test_https_to_a_plain_port_pauses_and_says_so(project, provider):
    os.environ["OPENAI_BASE_URL"] = provider.url.replace("http", "https")
    assert "may need http://" in reason_of_pause(project, run(project, patience=3600))
