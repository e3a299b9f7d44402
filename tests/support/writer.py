"""The application's side: writes events and keeps a ledger of them."""

import contextlib
import json
import random
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Optional, Union

import psycopg

from .ledger import Entry, Ledger
from .postgres import Connection, Database


@dataclass(frozen=True)
class Event:
    topic: str
    key: Optional[str]
    payload: Union[str, bytes, None] = "{}"
    type: Optional[str] = None
    headers: Optional[Mapping[str, object]] = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


def insert_native(connection: Connection, events: Sequence[Event]) -> None:
    with connection.cursor().copy(
            "COPY outboxd.outbox (id, topic, key, type, payload, payload_bytes, headers) FROM STDIN") as copy:
        for event in events:
            payloads = (None, event.payload) if isinstance(event.payload, bytes) else (event.payload, None)
            headers = None if event.headers is None else json.dumps(event.headers)
            copy.write_row((event.id, event.topic, event.key, event.type, *payloads, headers))


class Transaction:
    def __init__(self, writer: "Writer", connection: Connection) -> None:
        self.connection = connection
        self._writer = writer
        self._entry = Entry()

    def write(self, count: int = 1, key: Optional[str] = "key", keys: int = 0, topic: Optional[str] = None,
              **fields: Any) -> list[str]:
        """Returns the ids. With `keys`, events take turns among that many; `fields` are those of Event."""
        events = [Event(topic or self._writer.topic, f"{key}{number % keys}" if keys else key, **fields)
                  for number in range(count)]
        for event in events:
            self._writer.ledger.writing(self._entry, event.id, event.key)
        self._writer.insert(self.connection, events)
        return [event.id for event in events]

    def commit(self) -> None:
        self.connection.commit()
        self._writer.ledger.committed(self._entry)

    def rollback(self) -> None:
        self._writer.ledger.rolled_back(self._entry)
        self.connection.rollback()


class Writer:
    """Writes to outboxd.outbox, or wherever `insert` puts events. `check` judges what arrived."""

    def __init__(self, database: Database, topic: str = "events",
                 insert: Callable[[Connection, Sequence[Event]], None] = insert_native) -> None:
        self.database = database
        self.topic = topic
        self.insert = insert
        self.ledger = Ledger()
        self.check = self.ledger.check
        self._connections = contextlib.ExitStack()

    def write(self, count: int = 1, key: Optional[str] = "key", **fields: Any) -> list[str]:
        """Commits one Transaction.write, and returns the ids."""
        with self.database.connect() as connection:
            transaction = Transaction(self, connection)
            ids = transaction.write(count, key, **fields)
            transaction.commit()
        return ids

    def begin(self) -> Transaction:
        """A transaction that stays open until the test ends it."""
        return Transaction(self, self._connections.enter_context(contextlib.closing(self.database.connect())))

    @contextlib.contextmanager
    def traffic(self, threads: int = 4, keys: int = 50, pause: float = 0.01, seed: int = 1) -> Iterator[None]:
        """Concurrent writers that commit late, roll back, and outlast database crashes, until the block ends."""
        done = threading.Event()

        def keep_writing(chance: random.Random) -> None:
            while not done.wait(0.05):
                with contextlib.suppress(psycopg.OperationalError), self.database.connect() as connection:
                    while not done.wait(pause):
                        transaction = Transaction(self, connection)
                        for _ in range(chance.randint(1, 3)):
                            transaction.write(chance.randint(1, 3), f"key{chance.randrange(keys)}")
                        if chance.random() < 0.1:
                            done.wait(chance.uniform(0, 0.3))
                        if chance.random() < 0.1:
                            transaction.rollback()
                        else:
                            transaction.commit()

        with ThreadPoolExecutor(threads) as pool:
            writers = [pool.submit(keep_writing, random.Random(seed * 1000 + number)) for number in range(threads)]
            try:
                yield
            finally:
                done.set()
        for writer in writers:
            writer.result()

    def close(self) -> None:
        self._connections.close()
