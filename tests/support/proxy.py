"""A TCP proxy on loopback, which a test uses to cut, delay or swallow the traffic to a server."""

import socket
import socketserver
import threading
import time
from collections import deque
from contextlib import suppress
from select import select


class Proxy(socketserver.ThreadingTCPServer):
    """Its attributes may be changed while it runs."""

    daemon_threads, block_on_close, request_queue_size = True, False, 512

    def __init__(self, upstream_port, delay=0):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
        self.delay = delay  # seconds, each way
        self.is_cut = False  # it drops its connections, and hangs up on new ones
        self.is_silent = False  # it swallows all, with no reset. A connection that has lost data stays silent
        self.loses_reply = None  # a function of all that a client has sent: whether to hang up in place of the reply
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def in_url(self, url):
        return url.replace(f":{self.upstream_port}/", f":{self.port}/")

    def __exit__(self, *_):
        self.is_cut = True
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(self.request, upstream)

    def _relay(self, client, upstream):
        proxy, peers, in_transit = self.server, {client: upstream, upstream: client}, deque()
        sources, sent, is_dead, is_doomed = list(peers), b"", False, False
        while not proxy.is_cut:
            wait = min(0.05, max(0, in_transit[0][0] - time.monotonic())) if in_transit else 0.05
            for source in select(sources, [], [], wait)[0]:
                data = source.recv(2**18)
                is_dead |= proxy.is_silent
                if proxy.is_cut or (is_doomed and source is upstream) or (is_dead and source is client and not data):
                    return
                if not data:
                    sources.remove(source)
                if proxy.loses_reply and source is client:
                    sent += data
                    is_doomed |= proxy.loses_reply(sent)
                if not is_dead:
                    in_transit.append((time.monotonic() + proxy.delay, peers[source], data))
            while in_transit and in_transit[0][0] <= time.monotonic():
                _, destination, data = in_transit.popleft()
                if not data:
                    return
                destination.sendall(data)
