"""The `serve` process: the service, with the web pages, the metrics and the health check in front of it."""

import signal
import socket
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from evalfleet.runs.embedded import own_loop
from evalfleet.runs.notifications import SITE_VARIABLE, is_web_address, public_url
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import scheduled_files
from evalfleet.server.service import Service
from evalfleet_collector.store.database import Database
from evalfleet_collector.web.access import token_for
from evalfleet_collector.web.app import create_app
from evalfleet_collector.web.monitoring import Monitor
from evalfleet_shared import logs, settings
from evalfleet_shared.errors import EvalfleetError, Problem, Refused
from evalfleet_shared.logs import log


def serve(
    files: Sequence[Path], overrides: Sequence[str], host: str, port: int, db: str | None, redis: str | None
) -> None:
    token, redis_url, site = token_for(host), settings.redis_url(redis), public_url()
    if site and not is_web_address(site):
        raise Refused(Problem(f"{SITE_VARIABLE} is not a URL.", "Write it as https://evals.example.com."))
    scheduled = scheduled_files(files, overrides, embedded=not redis_url)
    with listen(host, port) as listener, Database(settings.db_url(db)) as store, own_loop() as loop:
        runner = Runner(store, redis_url, loop=loop, has_notifier=True)
        runner.check_redis()
        logs.set_default_level("info")
        logs.adopt_library_logs()
        service = Service(runner, scheduled, site or address_of(listener))
        _run_until_signalled(web_app(store, redis_url, token, service), listener, service)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        fix = "Choose another --port or --host."
        raise Refused(Problem(f"Cannot listen on {host}, port {port} ({cause}).", fix)) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def web_app(db: Database, redis_url: str | None, token: str | None, service: Service) -> FastAPI:
    app, monitor = create_app(db, redis_url, token), Monitor(db, redis_url, service.scheduled_names)

    @app.get("/metrics", include_in_schema=False)
    def metrics() -> Response:
        return Response(generate_latest(monitor), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz", include_in_schema=False)
    async def health() -> Response:  # async, so that it does not queue for a thread behind slow pages
        return _health_response(service.health_problem())

    @app.get("/livez", include_in_schema=False)
    async def liveness() -> Response:
        return _health_response(service.liveness_problem())

    return app


def _health_response(problem: str | None) -> Response:
    return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)


def _run_until_signalled(app: FastAPI, listener: socket.socket, service: Service) -> None:
    """Serves until SIGTERM or SIGINT. A second signal abandons the calls in flight."""
    signals = list[int]()

    def on_signal(number: int, _: object) -> None:
        if signals:
            service.grace = 0
        signals.append(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    # In a thread, uvicorn leaves the signals to us, and the pages stay up while experiments are handed back.
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    thread = threading.Thread(target=web.run, args=[[listener]], name="evalfleet-web", daemon=True)
    thread.start()
    service.start()
    log.info("ready", url=address_of(listener))
    while thread.is_alive() and not signals:
        time.sleep(0.1)
    log.info("stopping", grace=service.grace)
    service.stop()
    web.should_exit = True
    thread.join(timeout=3)
    if not signals:
        raise EvalfleetError("The web server has ended.")
