"""An HTTP/1.1 server inside the test, which records requests and answers as it is told."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Optional, TypeVar, Union

from .process import HOST, free_port


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    client_port: int
    at: float = field(default_factory=time.monotonic)

    @property
    def id(self) -> str:
        return str(self.headers["Idempotency-Key"])


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: Union[str, bytes] = b""
    headers: Mapping[str, str] = field(default_factory=dict)


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(document, ensure_ascii=False), {"Content-Type": "application/json"})


def page_reply(status: int) -> Reply:
    return Reply(status, "<html><h1>Sorry</h1></html>", {"Content-Type": "text/html"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"

    def serve(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(size), self.client_address[1])
        reply = self.server.answer(request) if len(request.body) == size else None
        if not reply:
            self.close_connection = True
            return
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": str(len(body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, port: int, answer: Callable[[Request], Optional[Reply]]) -> None:
        super().__init__((HOST, port), _Handler)
        self.answer = answer
        self.connections: set[socket.socket] = set()


AnyEndpoint = TypeVar("AnyEndpoint", bound="Endpoint")


class Endpoint:
    """`respond` runs on a thread for each connection. When it returns None, the connection closes with no reply."""

    def __init__(self, respond: Callable[[Request], Optional[Reply]] = lambda _: Reply()) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.respond = respond
        self.requests: list[Request] = []
        self.accepted: list[str] = []  # The ids of the sends that were answered with 2xx.
        self._server: Optional[_Server] = None
        self._closed = threading.Event()

    def hang(self, _: Request) -> None:
        """For `respond`: never answers."""
        self._closed.wait()

    def start(self) -> None:
        self._server = _Server(self.port, self._answer)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        """Ends all connections, and refuses new ones until the next `start`."""
        if not self._server:
            return
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server = None

    def _answer(self, request: Request) -> Optional[Reply]:
        self.requests.append(request)
        reply = self.respond(request)
        if reply and reply.status // 100 == 2 and "Idempotency-Key" in request.headers:
            self.accepted.append(request.id)
        return reply

    def __enter__(self: AnyEndpoint) -> AnyEndpoint:
        self.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closed.set()
        self.stop()
