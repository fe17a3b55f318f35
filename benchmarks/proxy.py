"""Stands between a client and a server on 127.0.0.1, as a network would: it delays each request."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress

_STEP_BYTES = 2**20


class Proxy:
    """`counts` has the requests, and the bytes that passed in both directions."""

    def __init__(self, server_port, delay):
        self.server_port, self.delay, self.counts = server_port, delay, Counter()
        self._lock, self._listener = threading.Lock(), socket.create_server(("127.0.0.1", 0))
        self._listener.listen(512)
        self.port = self._listener.getsockname()[1]
        _start(self._accept)

    def _count(self, **amounts):
        with self._lock:
            self.counts.update(amounts)

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", self.server_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start(self._pass_requests, client, server)
            _start(self._pass_answers, server, client)

    def _pass_requests(self, client, server):
        with suppress(OSError), client.makefile("rb") as incoming:
            buffer = memoryview(bytearray(_STEP_BYTES))
            while head := _head(incoming):
                fields = dict(line.lower().split(b":", 1) for line in head[1:])
                assert b"transfer-encoding" not in fields, "a chunked body would be miscounted"
                left = int(fields.get(b"content-length", 0))
                self._count(requests=1, bytes=left + sum(map(len, head)))
                time.sleep(self.delay)
                server.sendall(b"".join(head) + b"\r\n")
                while left and (count := incoming.readinto1(buffer[:left])):
                    server.sendall(buffer[:count])
                    left -= count
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _pass_answers(self, server, client):
        buffer = memoryview(bytearray(_STEP_BYTES))
        with suppress(OSError), server, client:
            while count := server.recv_into(buffer):
                self._count(bytes=count)
                client.sendall(buffer[:count])
            client.shutdown(socket.SHUT_RDWR)


def _head(incoming):
    lines = []
    while (line := incoming.readline()).strip():
        lines.append(line)
    return lines


def _start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
