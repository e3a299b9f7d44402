"""The test's handle on the scripted transport.

An event's `script` header lists the answer to each attempt, such as "failed failed confirmed". Beside the verdicts'
names, "hang" answers only when `timeout` has passed, and "block" stays in `send` until it is interrupted.
"""

from dataclasses import dataclass
from typing import Optional

from .outboxd import BUILD, Outboxd, read_json_lines
from .process import write_atomically
from .waiting import wait_for

PLUGIN = BUILD / "tests/support/.libs/scripted.so"


@dataclass(frozen=True)
class Send:
    id: str
    key: Optional[str]
    word: str
    attempts: int
    may_have_arrived: bool
    pid: int
    time: float


def script(words: str) -> dict[str, str]:
    """The headers of an event that gets these answers."""
    return {"script": words}


class Scripted:
    """Adds a scripted transport, with short backoffs, to the ini file."""

    def __init__(self, outboxd: Outboxd, name: str = "main", **settings: object) -> None:
        self._journal = outboxd.directory / f"{name}.journal"
        self._override = outboxd.directory / f"{name}.override"
        outboxd.transport(name, plugin=PLUGIN, journal=self._journal, override=self._override, backoff_base="20ms",
                          backoff_cap="100ms", breaker_cooldown="100ms", breaker_cooldown_max="200ms")
        outboxd.transport(name, **settings)

    def answer_all(self, word: Optional[str]) -> None:
        """Overrules the scripts from now on; None returns to them."""
        if word:
            write_atomically(self._override, word)
        else:
            self._override.unlink()

    def sends(self, event_id: Optional[str] = None) -> list[Send]:
        return [Send(**line) for line in read_json_lines(self._journal) if event_id in (None, line["id"])]

    def ids(self) -> list[str]:
        """What the destination accepted, in order."""
        return [send.id for send in self.sends() if send.word == "confirmed"]

    def wait_for(self, ids: list[str], timeout: float = 30) -> None:
        wait_for(lambda: set(ids) <= set(self.ids()), f"{len(ids)} events to be accepted", timeout)
