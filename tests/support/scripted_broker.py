"""One AMQP connection that a test answers frame by frame, for sequences that RabbitMQ cannot be made to give."""

import socket
from typing import Any

from pika import frame, spec

from .process import HOST

PROTOCOL_HEADER_BYTES = 8
FRAME_HEAD_BYTES = 7


class ScriptedBroker:
    def __init__(self) -> None:
        self._socket = socket.create_server((HOST, 0))
        self._socket.settimeout(30)
        self.url = f"amqp://{HOST}:{self._socket.getsockname()[1]}"

    def __enter__(self) -> "ScriptedBroker":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def accept_login(self) -> None:
        with self._socket as listener:
            self._socket, _ = listener.accept()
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
        """Drops frames up to and including the next such method, and returns its channel."""
        while True:
            head = self._read(FRAME_HEAD_BYTES)
            _, received = frame.decode_frame(head + self._read(int.from_bytes(head[3:], "big") + 1))
            if isinstance(getattr(received, "method", None), method):
                return int(received.channel_number)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self._socket.recv(size - len(data))
            assert more, "the client closed the connection"
            data += more
        return data
