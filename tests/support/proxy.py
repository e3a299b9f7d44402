"""A TCP proxy that injects network faults."""

import asyncio
import contextlib
import socket
import struct
import threading
from collections.abc import Coroutine
from typing import Any, Optional

from .process import HOST, free_port

CHUNK_BYTES = 1 << 20
CHUNKS_IN_TRANSIT = 256


class _Link:
    """One client's connection, with the server's side of it."""

    def __init__(self, client: asyncio.StreamWriter, flowing: bool) -> None:
        self.ends = [client]
        self.flowing = asyncio.Event()
        if flowing:
            self.flowing.set()

    def reset(self) -> None:
        for end in self.ends:
            with contextlib.suppress(OSError):
                end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.transport.abort()
        self.flowing.set()


class TcpProxy:
    """Forwards `port` to `target_port` on loopback. `target_port` and `delay` may be changed at any time."""

    def __init__(self, target_port: int, delay: float = 0) -> None:
        self.port = free_port()
        self.target_port = target_port
        self.delay = delay  # Seconds, in each direction.
        self.accepted = 0
        self._links: dict[_Link, Any] = {}
        self._new_links_flow = True
        self._listener: Optional[asyncio.AbstractServer] = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.restore()

    def restore(self) -> None:
        """Ends `refuse` and `blackhole`. What a black hole held back is delivered."""
        self._call(self._restore())

    def refuse(self) -> None:
        """Resets every connection, and refuses new ones."""
        self._call(self._refuse())

    def cut(self) -> None:
        """Resets every connection; new ones are served."""
        self._call(self._cut())

    def blackhole(self, new_connections: bool = True) -> None:
        """Stops forwarding, and closes nothing. With `new_connections` false, only the present ones go silent."""
        self._call(self._blackhole(new_connections))

    def close(self) -> None:
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> "TcpProxy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _restore(self) -> None:
        self._new_links_flow = True
        for link in self._links:
            link.flowing.set()
        if not self._listener:
            self._listener = await asyncio.start_server(self._serve, HOST, self.port, limit=CHUNK_BYTES,
                                                        start_serving=False)
            await self._listener.start_serving()

    async def _refuse(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
        await self._cut()

    async def _cut(self) -> None:
        for link in self._links:
            link.reset()
        await asyncio.gather(*self._links.values())

    async def _blackhole(self, new_connections: bool) -> None:
        self._new_links_flow = not new_connections
        for link in self._links:
            link.flowing.clear()

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        if not self._listener:  # It got in just before `refuse`.
            to_client.transport.abort()
            return
        self.accepted += 1
        link = _Link(to_client, self._new_links_flow)
        self._links[link] = asyncio.current_task()
        with contextlib.suppress(OSError):
            await link.flowing.wait()
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port, limit=CHUNK_BYTES)
            link.ends.append(to_server)
            await asyncio.gather(self._forward(link, from_client, to_server),
                                 self._forward(link, from_server, to_client))
        to_client.close()
        del self._links[link]

    async def _forward(self, link: _Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        # Reading goes on while chunks wait out the delay, so that it costs latency and not bandwidth.
        transit: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_TRANSIT)

        async def receive() -> None:
            with contextlib.suppress(OSError):
                while data := await source.read(CHUNK_BYTES):
                    await transit.put((self._loop.time() + self.delay, data))
            await transit.put((0, b""))

        receiver = asyncio.create_task(receive())
        with contextlib.suppress(OSError):
            while True:
                due, chunk = await transit.get()
                await asyncio.sleep(due - self._loop.time())
                await link.flowing.wait()
                if not chunk or sink.is_closing():
                    break
                sink.write(chunk)
                await sink.drain()
        receiver.cancel()
        sink.close()
