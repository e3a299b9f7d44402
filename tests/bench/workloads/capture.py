"""Logical capture into Kafka, from a table like the one that Debezium reads."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import ContextManager

from support import Postgres

from .. import debezium
from ..broker import Stream
from ..events import TOPIC_PREFIX, Events
from ..framework import OURS, Bench, Contenders, warm_postgres, workload
from ..sides import ENTRANTS, Conditions, Entrant, Side, distant, drain, is_settled, race
from .live import time_arrivals


def logical_postgres(bench: Bench) -> ContextManager[Postgres]:
    return warm_postgres(bench, {"wal_level": "logical"})


@contextlib.contextmanager
def capturing_side(bench: Bench, events: Events, conditions: Conditions) -> Iterator[Side]:
    """A new relay on default settings. Its slot is older than the backlog, so every event comes from the WAL."""
    with Stream(bench, events) as stream, bench.outboxd(bench.shared(logical_postgres)) as (outboxd, database), \
            distant(stream, database, conditions) as (brokers, port):
        debezium.create_table(database)
        outboxd.configure({"database": {"url": database.url_for(port=port)},
                           "outbox bench": {"table": "outbox", "capture": "logical", "slot": database.name,
                                            "topic": TOPIC_PREFIX + "{aggregatetype}"}})
        outboxd.transport(plugin="kafka", brokers=brokers, format="debezium")
        outboxd.init()
        yield Side(database, debezium.TABLE, stream, outboxd.start, partial(is_settled, database, events), outboxd)
        outboxd.close()


CAPTURERS: dict[str, Entrant] = {**ENTRANTS, OURS: capturing_side}


@workload("capture", "Capture 300-byte events from the WAL, 10,000 keys")
def capture(bench: Bench) -> Iterator[Contenders]:
    yield race(bench, Events(bench.scaled(1_000_000)), drain, entrants=CAPTURERS)


@workload("capture-latency-1000", "Capture: insert to consumer at 1,000 events/s", headline="p50_ms")
def capture_latency(bench: Bench) -> Iterator[Contenders]:
    """Debezium is tuned for throughput here; `latency-1000` has it tuned for latency."""
    yield race(bench, Events(max(bench.scaled(6000), 10)), partial(time_arrivals, rate=1000), entrants=CAPTURERS)
