"""What was written, and the one judge of what arrived: loss, phantoms, order and duplicates."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Optional


@dataclass
class Entry:
    """One transaction. While `committed` is None its fate is unknown, and its events may arrive or not."""

    committed: Optional[bool] = None
    committed_at: float = math.inf


@dataclass(frozen=True)
class _Written:
    key: Optional[str]
    written_at: int
    entry: Entry = field(compare=False)


class Ledger:
    """Threads may share it. Call `writing` before the INSERT, and `committed` after the COMMIT has returned."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._events: dict[str, _Written] = {}

    def writing(self, entry: Entry, event_id: str, key: Optional[str]) -> None:
        self._events[event_id] = _Written(key, next(self._clock), entry)

    def committed(self, entry: Entry) -> None:
        entry.committed, entry.committed_at = True, next(self._clock)

    def rolled_back(self, entry: Entry) -> None:
        entry.committed = False

    @property
    def committed_ids(self) -> set[str]:
        return {event_id for event_id, event in self._events.copy().items() if event.entry.committed}

    def check(self, arrived: Sequence[str], max_duplicates: Optional[int] = 0, excused: Iterable[str] = ()) -> int:
        """Judges ids in their order of arrival, and returns the number of duplicates (None allows any).

        `excused` events, such as dead letters, need not have arrived.
        """
        first_arrivals = list(dict.fromkeys(arrived))
        phantoms = [event_id for event_id in first_arrivals
                    if event_id not in self._events or self._events[event_id].entry.committed is False]
        assert not phantoms, f"{len(phantoms)} events arrived that were never committed: {phantoms[:5]}"
        lost = self.committed_ids.difference(first_arrivals, excused)
        assert not lost, f"{len(lost)} committed events are missing: {sorted(lost)[:5]}"
        self._check_order(first_arrivals)
        duplicates = len(arrived) - len(first_arrivals)
        assert max_duplicates is None or duplicates <= max_duplicates, f"{duplicates} duplicates"
        return duplicates

    def _check_order(self, first_arrivals: Sequence[str]) -> None:
        newest_of_key: dict[str, int] = {}
        newest_in_transaction: dict[tuple[str, int], int] = {}
        for event_id in first_arrivals:
            event = self._events[event_id]
            if event.key is None:
                continue
            newest = newest_of_key.get(event.key, -1)
            place = (event.key, id(event.entry))
            in_order = newest < event.entry.committed_at and newest_in_transaction.get(place, -1) < event.written_at
            assert in_order, f"event {event_id} of key {event.key!r} was overtaken"
            newest_of_key[event.key] = max(newest, event.written_at)
            newest_in_transaction[place] = event.written_at
