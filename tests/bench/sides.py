"""The relays that race into Kafka, behind one interface, so that a workload is written once for both."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ContextManager, Optional

from support import Database, Outboxd, Process, TcpProxy, wait_for

from . import debezium
from .broker import Stream
from .events import NATIVE, Events, Table, install_pool
from .framework import OURS, Bench, Contenders, Figures


@dataclass(frozen=True)
class Conditions:
    for_latency: bool = False  # Debezium is tuned for one or the other; outboxd keeps its defaults.
    database_round_trip: float = 0
    broker_round_trip: float = 0


@dataclass
class Side:
    """A relay that is ready, and not running until `release` is called."""

    database: Database
    table: Table
    stream: Stream
    release: Callable[[], Process]
    is_settled: Callable[[], bool] = lambda: True
    outboxd: Optional[Outboxd] = None

    def open_path(self, events: Events) -> None:
        """Waits until the running relay has reached every topic."""
        before = self.stream.records()
        events.write_openers(self.database, self.table, self.stream.name)
        self.stream.wait_for(before + events.topics)


Entrant = Callable[[Bench, Events, Conditions], ContextManager[Side]]


@contextlib.contextmanager
def distant(stream: Stream, database: Database, conditions: Conditions) -> Iterator[tuple[str, int]]:
    """Yields the brokers and the database port to use: through a delaying proxy, where the conditions ask for one."""
    stream.kafka.nodes[0].proxy.delay = conditions.broker_round_trip / 2
    brokers = stream.kafka.external_bootstrap if conditions.broker_round_trip else stream.kafka.bootstrap
    if conditions.database_round_trip:
        with TcpProxy(database.cluster.port, conditions.database_round_trip / 2) as proxy:
            yield brokers, proxy.port
    else:
        yield brokers, database.cluster.port


def is_settled(database: Database, events: Events) -> bool:
    """Looks only at the newest rows: a scan of all would be charged to our PostgreSQL."""
    newest = database.value("SELECT pg_sequence_last_value(pg_get_serial_sequence('outboxd.outbox', 'seq'))")
    return not database.rows("SELECT seq FROM outboxd.outbox WHERE seq > %s ORDER BY seq LIMIT 1",
                             [newest - min(events.count, 20_000)])


@contextlib.contextmanager
def our_side(bench: Bench, events: Events, conditions: Conditions) -> Iterator[Side]:
    """A new relay on default settings; its start counts against it."""
    with Stream(bench, events) as stream, bench.outboxd() as (outboxd, database), \
            distant(stream, database, conditions) as (brokers, port):
        install_pool(database)
        outboxd.configure({"database": {"url": database.url_for(port=port)}})
        outboxd.transport(plugin="kafka", brokers=brokers)
        yield Side(database, NATIVE, stream, outboxd.start, partial(is_settled, database, events), outboxd)
        outboxd.close()  # Before its proxy goes.


@contextlib.contextmanager
def debezium_side(bench: Bench, events: Events, conditions: Conditions) -> Iterator[Side]:
    """The warm JVM, already connected and acquainted with the topics."""
    peer = bench.shared(debezium.warm_debezium)
    tuning = debezium.FOR_LATENCY if conditions.for_latency else debezium.FOR_THROUGHPUT

    def release() -> Process:
        peer.process.thaw()
        return peer.process

    with Stream(bench, events) as stream, distant(stream, peer.database, conditions) as (brokers, port):
        side = Side(peer.database, debezium.TABLE, stream, release)
        try:
            release()
            peer.configure({**tuning, "database.port": port, "producer.override.bootstrap.servers": brokers})
            side.open_path(events)
            peer.process.freeze()
            peer.forget_peak_memory()
            yield side
            if conditions.database_round_trip:
                peer.disconnect()
        finally:
            peer.process.freeze()
            peer.database.execute("TRUNCATE outbox")


ENTRANTS: dict[str, Entrant] = {OURS: our_side, "Debezium": debezium_side}


def race(bench: Bench, events: Events, play: Callable[[Bench, Side, Events], Figures],
         conditions: Conditions = Conditions(), entrants: Optional[dict[str, Entrant]] = None) -> Contenders:
    """Contenders that each `play` a round on a fresh side."""
    def one_round(entrant: Entrant) -> Figures:
        with entrant(bench, events, conditions) as side:
            return play(bench, side, events)

    return {name: partial(one_round, entrant) for name, entrant in (entrants or ENTRANTS).items()}


def drain(bench: Bench, side: Side, events: Events) -> Figures:
    """Loads a backlog and releases the relay. The rate is from the broker's first record to its last."""
    events.load(side.database, side.table, side.stream.name)
    before = side.stream.records()
    with bench.measure(postgres=side.database.cluster.process, broker=side.stream.broker) as meter:
        meter.add("relay", side.release())
        side.stream.wait_for(before + events.count)
        wait_for(side.is_settled, "the last events to be settled", 120)
    arrived = side.stream.check(events.count)
    return {"events_per_s": events.count * 1000 / max(arrived["span_ms"], 1), **meter.costs(events.count),
            "duplicates": side.stream.records() - before - events.count}
