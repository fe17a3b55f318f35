"""A web server and a proxy on 127.0.0.1, which note their requests and misbehave as told."""

import re
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote


class Request(NamedTuple):
    method: str
    """A copy on the server is called COPY here, and a listing LIST."""
    path: str
    query: str
    headers: dict


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012
    send: object = None
    """If given, it is called with the connection's file and the body, and the connection closes."""


def error(status, code):
    return Answer(status, f"<Error><Code>{code}</Code></Error>".encode())


class Server(ThreadingHTTPServer):
    """`fault` is given each request and a function that answers it, and returns an answer."""

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.answer = f"http://127.0.0.1:{self.server_port}", answer
        self.fault = lambda request, answer: answer()
        self.receive = lambda file, count: file.read(count)
        self.log = []

    def handle_error(self, request, address):
        """A client may hang up."""

    def requests(self, method=None, pattern=""):
        return [
            request
            for request, _ in self.log
            if method in (None, request.method) and re.search(pattern, request.path)
        ]

    def bytes_sent(self):
        return sum(nbytes for _, nbytes in self.log)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.server.receive(self.rfile, int(headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        method = "COPY" if "x-amz-copy-source" in headers else self.command
        request = Request("LIST" if "list-type" in query else method, unquote(path), query, headers)
        answer = self.server.fault(request, lambda: self.server.answer(self, request, body))
        self.server.log.append((request, len(answer.body)))
        self.send_response_only(answer.status)
        for name, value in ({"content-length": len(answer.body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if answer.send:
            self.close_connection = True
            answer.send(self.wfile, answer.body)
        elif self.command != "HEAD":
            self.wfile.write(answer.body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


@contextmanager
def running(answer, tls=None):
    with Server(answer) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forwarding(port):
    def answer(handler, request, body):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request(handler.command, handler.path, body, request.headers)
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        found = Answer(response.status, response.read(), headers)
        connection.close()
        return found

    return answer


def files_in(folder):
    def answer(handler, request, body):
        if (path := Path(folder, request.path.lstrip("/"))).is_dir():
            return Answer(200, b"<html>An index</html>", {"content-type": "text/html"})
        if not path.exists():
            return Answer(404)
        data, changed = path.read_bytes(), path.stat().st_mtime_ns
        headers = {"etag": f'"{changed}"', "last-modified": formatdate(changed / 1e9, usegmt=True)}
        return ranged(request, data, headers)

    return answer


def ranged(request, data, headers):
    """Answer with as much of the data as was asked for."""
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
        return Answer(200, data, headers)
    start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
    if start >= len(data):
        return error(416, "InvalidRange")
    extent = {"content-range": f"bytes {start}-{stop - 1}/{len(data)}"}
    return Answer(206, data[start:stop], headers | extent)
