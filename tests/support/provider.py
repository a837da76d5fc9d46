"""An HTTP server whose replies a test scripts, and which keeps what it was sent."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from evalfleet.simulator import replies


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """All that its messages say."""
        return "\n".join(str(message.get("content")) for message in self.body.get("messages", []))


@dataclass
class Http:
    """A whole reply. Bytes go as they are, and anything else as JSON."""

    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


def completion(content=None, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [choice],
        "usage": usage,
    }


def failure(status, message, headers=None, **error):
    return Http(status, {"error": {"message": message, **error}}, headers or {})


def simulated(request):
    return getattr(replies, request.path.partition("?")[0].rpartition("/")[2].replace("completions", "chat"))(
        request.body
    )


class Provider(ThreadingHTTPServer):
    """Set `reply` to a function of a Request. It returns the assistant's text, a JSON body, or an Http."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests, self.reply = f"http://127.0.0.1:{self.server_port}/v1", [], simulated
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def requests_to(self, model):
        return [request for request in self.requests if request.body.get("model") == model]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, json.loads(content or "{}"))
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if not isinstance(reply, Http):
            reply = Http(body=completion(reply) if isinstance(reply, str) else reply)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        # A stated limit spares each test the limiter's gentle start.
        usual = {"content-type": "application/json", "content-length": len(body), "x-ratelimit-limit-requests": 600_000}
        self.send_response(reply.status)
        for name, value in (usual | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_PATCH = do_POST

    def log_message(self, *_):
        pass
