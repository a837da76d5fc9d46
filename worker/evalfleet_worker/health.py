"""A worker's health check, and the probe that a container runs: `python -m evalfleet_worker.health PORT`."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from evalfleet_shared.errors import Problem, Refused

PATH = "/healthz"


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextmanager
def health_check(find_problem: Callable[[], str | None], port: int | None) -> Iterator[None]:
    """Answers on loopback with 200, or with 503 and what is stuck. Without a port it does nothing."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            problem = find_problem()
            status, text = (404, "not found") if self.path != PATH else (503, problem) if problem else (200, "ok")
            with suppress(ConnectionError):  # a probe may hang up early
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write(f"{text}\n".encode())

        def log_message(self, *_: object) -> None:
            pass

    if port is None:
        yield
        return
    try:
        server = _Server(("127.0.0.1", port), Handler)
    except OSError as error:
        message = f"Cannot listen on port {port} ({error.strerror})."
        raise Refused(Problem(message, "Choose another --health-port.")) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="evalfleet-health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def probe(port: int) -> str | None:
    """Returns what is wrong with the worker, or the `serve`, on that port of this machine."""
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", PATH)
            with connection.getresponse() as response:
                return None if response.status == 200 else f"{response.status}: {response.read().decode().strip()}"
    except OSError as error:
        return f"no answer: {error}"


if __name__ == "__main__":
    sys.exit(probe(int(sys.argv[1])))
