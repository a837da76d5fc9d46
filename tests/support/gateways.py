"""What may stand between a client and a server, on loopback: a forward proxy, SOCKS, TLS, and a reverse proxy."""

import base64
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from select import select
from urllib.parse import urlsplit

from support.processes import require


class _Gateway(socketserver.ThreadingTCPServer):
    """It passes every connection on to one port of this machine, whichever host was asked for."""

    daemon_threads, block_on_close = True, False

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
        self.address, self.connections = f"127.0.0.1:{self.port}", 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, _):
        self.connections += 1
        with suppress(OSError):
            self.serve(request)

    def relay(self, client, first=b""):
        with socket.create_connection(("127.0.0.1", self.upstream_port)) as upstream:
            upstream.sendall(first)
            while True:
                for source in select([client, upstream], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (upstream if source is client else client).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ForwardProxy(_Gateway):
    """Speaks HTTP, with CONNECT, and SOCKS 5."""

    credentials = None  # "user:password", if it demands them
    refusal = None  # a status with which it answers every request in HTTP

    def serve(self, client):
        first = client.recv(2**16)
        (self._socks if first[:1] == b"\5" else self._http)(client, first)

    def _http(self, client, first):
        while b"\r\n\r\n" not in first and (more := client.recv(2**16)):
            first += more
        is_known = not self.credentials or base64.b64encode(self.credentials.encode()) in first
        if status := self.refusal if is_known else 407:
            client.sendall(f"HTTP/1.1 {status} No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode())
            while client.recv(2**16):
                pass
        elif first.startswith(b"CONNECT "):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            self.relay(client)
        else:
            target = first.split()[1]
            self.relay(client, first.replace(target, urlsplit(target).path, 1))

    def _socks(self, client, _):
        client.sendall(b"\5\2" if self.credentials else b"\5\0")
        if self.credentials:
            is_known = client.recv(512).endswith(self.credentials.partition(":")[2].encode())
            client.sendall(b"\1\0" if is_known else b"\1\1")
        if client.recv(512):
            client.sendall(b"\5\0\0\1" + bytes(6))
            self.relay(client)


class TlsFront(_Gateway):
    """Serves a plain server over TLS, with a certificate that signs itself."""

    def __init__(self, upstream_port, folder):
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
        subprocess.run(
            [require("openssl", "apt install openssl"), *request.split(), *files], check=True, capture_output=True
        )
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(self.certificate, key)
        self.failures = []  # for each of the next handshakes, what it sends before it hangs up
        super().__init__(upstream_port)
        self.url = f"https://{self.address}/v1"

    def serve(self, client):
        if self.failures:
            failure = self.failures.pop(0)
            client.recv(2**16)
            client.sendall(failure)
            return
        with self._context.wrap_socket(client, server_side=True) as secure:
            self.relay(secure)


class ReverseProxy(TlsFront):
    """Ends TLS, and asks the server in plain HTTP. It rewrites nothing in a reply, so a wrong redirect shows."""

    keeps_host = True  # otherwise the server is asked under its own address, as nginx does by default

    def __init__(self, upstream_port, folder):
        super().__init__(upstream_port, folder)
        self.url = f"https://{self.address}"

    def relay(self, client):
        _Forwarder(client, client.getpeername(), self)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        headers = {name: value for name, value in self.headers.items() if name != "Host" or self.server.keeps_host}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body or None, headers | {"X-Forwarded-Proto": "https"})
            reply = upstream.getresponse()
            content = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = forward
