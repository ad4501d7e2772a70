"""An HTTP server on loopback whose every reply a test decides, and which keeps what it was sent."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.ports import free_port

HANG_UP = object()


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def fields(self):
        if self.headers.get_content_type() == "application/json":
            return json.loads(self.body, parse_float=str)
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))


@dataclass
class Reply:
    body: object = b""  # Text is a page, bytes go as they are, and anything else is JSON.
    status: int = 200
    headers: dict = field(default_factory=dict)


class Web(ThreadingHTTPServer):
    """`answer` takes a Request, and gives a Reply, a Reply's body, or HANG_UP. Connections are kept alive."""

    request_queue_size = 512

    def __init__(self, answer=lambda request: [], tls=None, port=0):
        super().__init__(("127.0.0.1", port or free_port()), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def replies(self, *replies):
        """These in turn, and then the last again."""
        queue = list(replies)
        self.answer = lambda request: queue.pop(0) if len(queue) > 1 else queue[0]

    def stall(self, request=None):
        self.closing.wait()
        return HANG_UP


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply is HANG_UP:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if isinstance(reply.body, str):
            kind, body = "text/html; charset=utf-8", reply.body.encode()
        else:
            kind = "application/json"
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in ({"Content-Type": kind, "Content-Length": len(body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass
