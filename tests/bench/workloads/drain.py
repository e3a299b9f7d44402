"""Draining a backlog from the native table into Kafka."""

import contextlib
import dataclasses
from collections.abc import Iterator

from support.scripted import Scripted

from ..events import Events
from ..framework import OURS, Bench, Contenders, Figures, workload
from ..sides import Conditions, Side, drain, our_side, race

MILLION = 1_000_000


def plain_drain(name: str, title: str, events: Events, conditions: Conditions = Conditions(),
                max_rounds: int = 0) -> None:
    @workload(name, title, max_rounds=max_rounds)
    def setup(bench: Bench) -> Iterator[Contenders]:
        yield race(bench, dataclasses.replace(events, count=bench.scaled(events.count)), drain, conditions)


plain_drain("drain", "Drain 300-byte events, 10,000 keys", Events(MILLION))
plain_drain("drain-16-keys", "Drain 300-byte events, 16 keys", Events(MILLION, keys=16))
plain_drain("drain-1-key", "Drain 300-byte events, one key", Events(MILLION, keys=1))
plain_drain("drain-no-keys", "Drain 300-byte events, no keys", Events(MILLION, keys=0))
plain_drain("drain-2kb", "Drain 2 KB events", Events(200_000, size=2048))
plain_drain("drain-100kb", "Drain 100 KB events", Events(5_000, size=100 * 1024))
plain_drain("topics", "Drain into 200 topics", Events(MILLION, topics=200, partitions=1))
plain_drain("ten-million", "Drain ten million events", Events(10 * MILLION), max_rounds=1)
plain_drain("far-database", "Drain, 20 ms round trip to the database", Events(MILLION // 2),
            Conditions(database_round_trip=0.02))
plain_drain("far-broker", "Drain, 20 ms round trip to the broker", Events(MILLION // 2),
            Conditions(broker_round_trip=0.02))


@workload("old-snapshot", "Drain while an old snapshot is open")
def old_snapshot(bench: Bench) -> Iterator[Contenders]:
    def play(bench: Bench, side: Side, events: Events) -> Figures:
        with contextlib.closing(side.database.connect()) as reader:
            reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            return drain(bench, side, events)

    yield race(bench, Events(bench.scaled(MILLION)), play)


@workload("held-keys", "Drain beside 100,000 held keys")
def held_keys(bench: Bench) -> Iterator[Contenders]:
    """Debezium has no such state: one bad event stops all of its keys."""
    keys = bench.scaled(100_000)

    def play(bench: Bench, side: Side, events: Events) -> Figures:
        assert side.outboxd
        kafka_ini = side.outboxd.ini.read_text()
        side.outboxd.configure({"transport main": None})
        Scripted(side.outboxd, max_in_flight=4096).answer_all("rejected")
        side.database.execute("INSERT INTO outboxd.outbox (topic, key, payload) "
                              f"SELECT 'held', 'held-' || n % {keys}, '{{}}' FROM generate_series(1, {2 * keys}) n")
        side.outboxd.drain(expect=1, timeout=600)
        side.outboxd.ini.write_text(kafka_ini)
        figures = drain(bench, side, events)
        side.outboxd.wait_for_status(dead_letters=keys, pending=0)  # So many held events are only estimated.
        assert side.database.count("outboxd.outbox WHERE topic = 'held'") == 2 * keys
        return figures

    yield race(bench, Events(bench.scaled(MILLION)), play, entrants={OURS: our_side})
