"""An endpoint whose requests stay open until the test lets them go, so that no test depends on a timing window."""

import threading
from collections.abc import Callable
from typing import Any, Optional

from .endpoint import Endpoint, Reply, Request
from .outboxd import Outboxd
from .waiting import wait_for


class HeldEndpoint(Endpoint):
    """Adds an HTTP transport for itself. `reply` chooses the answer once a request is let go."""

    def __init__(self, outboxd: Outboxd, **settings: object) -> None:
        super().__init__(self._hold)
        self.reply: Callable[[Request], Optional[Reply]] = lambda _: Reply()
        self.confirmed: list[Request] = []  # In the order of their answers.
        self._open = threading.Event()
        self._open.set()
        outboxd.transport(plugin="http", url=self.url + "/{topic}", backoff_base="20ms", backoff_cap="100ms",
                          breaker_cooldown="100ms", breaker_cooldown_max="200ms")
        outboxd.transport("main", **settings)

    def _hold(self, request: Request) -> Optional[Reply]:
        self._open.wait()
        reply = self.reply(request)
        if reply and reply.status == 200:
            self.confirmed.append(request)
        return reply

    def hold(self) -> None:
        self._open.clear()

    def release(self) -> None:
        self._open.set()

    def bodies(self) -> list[str]:
        """Of every send, in the order of arrival."""
        return [request.body.decode() for request in self.requests if request.method == "POST"]

    def wait_for(self, *bodies: str) -> None:
        wait_for(lambda: set(bodies) <= set(self.bodies()), f"requests with {bodies}")

    def __exit__(self, *arguments: Any) -> None:
        self.release()
        super().__exit__(*arguments)
