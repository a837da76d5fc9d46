"""A simulated OpenAI-compatible provider, with latency, limits and faults. It listens on loopback only."""

import asyncio
import hashlib
import math
import random
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web

from evalfleet.simulator import replies
from evalfleet.simulator.dialects import DIALECTS
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.prices import output_cap

MAX_REQUEST_BYTES = 64 * 2**20
_CALL_COUNTS = ("served", "repeated", "throttled", "faults", "bad_keys", "in_flight", "peak_in_flight")
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "tokens_counted")
_ROUTES = {"chat/completions": replies.chat, "responses": replies.responses, "embeddings": replies.embeddings}


@dataclass(frozen=True)
class Behaviour:
    latency: float = 0
    jitter: float = 0
    rpm: int | None = None
    tpm: int | None = None
    faults: float = 0
    silent: bool = False
    seed: int = 0
    dialect: str = "openai"
    reasoning_tokens: int = 0
    api_key: str | None = None


class _TokenBucket:
    """Enforces a per-minute limit, of which at most one second's worth can be saved up."""

    def __init__(self, per_minute: int) -> None:
        self._rate, self._paid_until = per_minute / 60, -math.inf

    def wait(self, amount: int, now: float) -> float:
        return max(0.0, self._paid_until + min(1, amount / self._rate) - 1 - now) if self._paid_until > now else 0

    def spend(self, amount: int, now: float) -> None:
        self._paid_until = max(self._paid_until, now) + amount / self._rate


def _error(status: int, message: str) -> web.Response:
    error = {"message": f"{message} (simulated)", "type": "simulated"}
    return web.json_response({"error": error}, status=status)


class Simulator:
    def __init__(self, behaviour: Behaviour) -> None:
        self._behaviour, self._rng = behaviour, random.Random(behaviour.seed)
        self._dialect = DIALECTS[behaviour.dialect]
        self._model = replies.Model(self._dialect, behaviour.reasoning_tokens, behaviour.seed)
        self._buckets: dict[tuple[str, str], _TokenBucket] = {}
        self._counts: Counter[str] = Counter()
        self._seen: set[bytes] = set()
        self._first_request = self._last_reply = self._down_until = 0.0

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        for path, reply in _ROUTES.items():
            app.router.add_post(f"/v1/{path}", partial(self._call, reply))
        app.router.add_get("/stats", self._stats)
        app.router.add_post("/outage", self._outage)
        return app

    async def _stats(self, _: web.Request) -> web.Response:
        counts = {name: self._counts[name] for name in (*_CALL_COUNTS, *_TOKEN_COUNTS)}
        return web.json_response({"simulated": True, **counts, "span": self._last_reply - self._first_request})

    async def _outage(self, request: web.Request) -> web.Response:
        try:
            self._down_until = time.monotonic() + float(request.query["seconds"])
        except (KeyError, ValueError):
            return _error(400, "Give ?seconds=N.")
        return web.json_response({"simulated": True})

    async def _call(self, make_reply: Callable[..., dict[str, Any]], request: web.Request) -> web.Response:
        if (key := self._behaviour.api_key) and request.headers.get("authorization") != f"Bearer {key}":
            self._counts["bad_keys"] += 1
            status, refusal = self._dialect.bad_key
            return web.json_response(refusal, status=status)
        try:
            body = await request.json()
            reply: dict[str, Any] = make_reply(body, self._model) | {
                "id": "simulated",
                "model": f"simulated/{body['model']}",
            }
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return _error(400, "The request is malformed.")
        usage, behaviour, now = reply["usage"], self._behaviour, time.monotonic()
        prompt_size = usage.get("prompt_tokens") or usage.get("input_tokens", 0)
        self._first_request = self._first_request or now
        if now < self._down_until:
            self._counts["faults"] += 1
            return _error(503, "The service is down.")
        counted = prompt_size + (output_cap(body) or 0)
        headers = {} if behaviour.silent else self._dialect.limit_headers(behaviour.rpm, behaviour.tpm)
        if wait := self._admit(str(body["model"]), counted, now):
            self._counts["throttled"] += 1
            refusal, hint = self._dialect.throttled(wait)
            return web.json_response(refusal, status=429, headers={} if behaviour.silent else headers | hint)
        if self._rng.random() < behaviour.faults:
            return self._inject_fault(request)
        fingerprint = hashlib.blake2b(await request.read(), digest_size=8).digest()
        self._counts.update(served=1, in_flight=1, repeated=fingerprint in self._seen)
        self._counts.update(
            input_tokens=prompt_size, output_tokens=usage["total_tokens"] - prompt_size, tokens_counted=counted
        )
        self._seen.add(fingerprint)
        self._counts["peak_in_flight"] = max(self._counts["peak_in_flight"], self._counts["in_flight"])
        await asyncio.sleep(behaviour.latency * (1 + behaviour.jitter * self._rng.uniform(-1, 1)))
        self._counts["in_flight"] -= 1
        self._last_reply = time.monotonic()
        return web.json_response(reply, headers=headers)

    def _admit(self, model: str, tokens: int, now: float) -> float:
        """Returns the seconds that the caller should have waited."""
        behaviour, charges = self._behaviour, []
        for unit, limit, amount in (("requests", behaviour.rpm, 1), ("tokens", behaviour.tpm, tokens)):
            if limit:
                charges.append((self._buckets.setdefault((model, unit), _TokenBucket(limit)), amount))
        wait = max((bucket.wait(amount, now) for bucket, amount in charges), default=0)
        if not wait:
            for bucket, amount in charges:
                bucket.spend(amount, now)
        return wait

    def _inject_fault(self, request: web.Request) -> web.Response:
        self._counts["faults"] += 1
        kind = self._rng.choice((500, 502, 503, 0))
        if not kind and request.transport:
            request.transport.abort()
        if kind == 502:
            return web.Response(status=502, text="<h1>Bad gateway (simulated)</h1>", content_type="text/html")
        return _error(kind or 500, "The server had an error.")


def serve(port: int, behaviour: Behaviour) -> None:
    if behaviour.dialect not in DIALECTS:
        raise Refused(Problem(f"There is no dialect `{behaviour.dialect}`.", f"Use one of: {', '.join(DIALECTS)}."))
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    except OSError as error:
        raise Refused(Problem(f"Cannot listen on port {port} ({error.strerror}).", "Choose another --port.")) from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    print(url, flush=True)
    notice = "A simulated provider: its answers and scores mean nothing."
    print(f"{notice} To use it: export OPENAI_BASE_URL={url}", file=sys.stderr)
    app = Simulator(behaviour).application()
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None, shutdown_timeout=0.1)
