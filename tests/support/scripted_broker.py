"""AMQP connections that a test answers frame by frame, for sequences that RabbitMQ cannot be made to give."""

import socket
from typing import Any

from pika import frame, spec

from .process import HOST

PROTOCOL_HEADER_BYTES = 8
FRAME_HEAD_BYTES = 7


class ScriptedBroker:
    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, 0))
        self._listener.settimeout(30)
        self._socket = self._listener
        self.url = f"amqp://{HOST}:{self._listener.getsockname()[1]}"
        self.last_method: Any = None

    def __enter__(self) -> "ScriptedBroker":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        self._listener.close()

    def accept_login(self) -> None:
        """Closes the connection before, if there is one."""
        if self._socket is not self._listener:
            self._socket.close()
        self._socket, _ = self._listener.accept()
        self._socket.settimeout(30)
        self._read(PROTOCOL_HEADER_BYTES)
        self.send(0, spec.Connection.Start(server_properties={}))
        self.read_until(spec.Connection.StartOk)
        self.send(0, spec.Connection.Tune(frame_max=131072))
        self.read_until(spec.Connection.Open)
        self.send(0, spec.Connection.OpenOk())

    def send(self, channel: int, method: Any) -> None:
        self._socket.sendall(frame.Method(channel, method).marshal())

    def read_until(self, method: type) -> int:
        """Drops frames up to the next such method, keeps that as `last_method`, and returns its channel."""
        while True:
            head = self._read(FRAME_HEAD_BYTES)
            _, received = frame.decode_frame(head + self._read(int.from_bytes(head[3:], "big") + 1))
            if isinstance(getattr(received, "method", None), method):
                self.last_method = received.method
                return int(received.channel_number)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self._socket.recv(size - len(data))
            assert more, "the client closed the connection"
            data += more
        return data
