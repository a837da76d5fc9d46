"""A TCP proxy on loopback, which a test cuts to make a server unreachable."""

import socket
import socketserver
import threading
from contextlib import suppress
from select import select


class Proxy(socketserver.ThreadingTCPServer):
    """While `is_cut` is true, it drops its connections and hangs up on new ones."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port, self.port, self.is_cut = upstream_port, self.server_address[1], False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            peers = {self.request: upstream, upstream: self.request}
            while not self.server.is_cut:
                for source in select(list(peers), [], [], 0.05)[0]:
                    if self.server.is_cut or not (data := source.recv(2**16)):
                        return
                    peers[source].sendall(data)
