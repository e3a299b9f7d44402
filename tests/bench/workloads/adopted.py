"""Draining an application's own table, whose rows are marked in `published_at`, into Kafka."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Optional

from support import Database, Process
from support.outboxd import BUILD

from ..broker import Stream
from ..events import TOPIC_PREFIX, Events, Table, install_pool
from ..framework import OURS, Bench, Contenders, workload
from ..sides import Conditions, Entrant, Side, debezium_side, drain, race

TABLE = Table("outbox", "INSERT INTO outbox (id, aggregatetype, aggregateid, payload)", topic_prefix="")
DDL = """
    CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text, type text, payload text,
        created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz, attempts integer NOT NULL DEFAULT 0,
        next_attempt_at timestamptz, last_error text);
    CREATE INDEX ON outbox (created_at) WHERE published_at IS NULL"""


def add_history(database: Database, rows: int) -> None:
    database.execute("INSERT INTO outbox (id, aggregatetype, payload, published_at) "
                     "SELECT ('f' || lpad(to_hex(n), 31, '0'))::uuid, 'old', '{}', now() "
                     f"FROM generate_series(1, {rows}) n")
    database.execute("VACUUM ANALYZE outbox")


@contextlib.contextmanager
def table_side(bench: Bench, events: Events, _: Conditions, loop: Optional[str] = None,
               history: int = 0) -> Iterator[Side]:
    """outboxd on default settings, or one of the loops of marking_loops.c."""
    with Stream(bench, events) as stream, bench.outboxd() as (outboxd, database), contextlib.ExitStack() as loops:
        install_pool(database)
        database.execute(DDL)
        if history:
            add_history(database, history)
        outboxd.configure({"outbox bench": {"table": "outbox", "topic": TOPIC_PREFIX + "{aggregatetype}"}})
        outboxd.transport(plugin="kafka", brokers=stream.kafka.bootstrap)
        if loop != "worker":  # It needs no added column, and does not pay for one.
            outboxd.init()

        def release() -> Process:
            if not loop:
                return outboxd.start()
            process = Process([BUILD / "tests/bench/marking_loops", loop, database.url, stream.kafka.bootstrap],
                              outboxd.directory / f"{loop}.log")
            loops.callback(process.kill)
            return process

        def is_settled() -> bool:
            # Only the newest rows: a scan of all would be charged to the contender.
            newest = [f"{number:032x}" for number in (max(events.count - 20_000, 0), events.count)]
            return not database.value("SELECT bool_or(published_at IS NULL) FROM outbox "
                                      "WHERE id BETWEEN %s::uuid AND %s::uuid", newest)

        yield Side(database, TABLE, stream, release, is_settled)
        outboxd.close()


@workload("adopted", "Drain a table with published_at")
def against_the_fastest(bench: Bench) -> Iterator[Contenders]:
    entrants: dict[str, Entrant] = {
        OURS: table_side, "bare loop": partial(table_side, loop="bare"), "Debezium": debezium_side}
    yield race(bench, Events(bench.scaled(1_000_000)), drain, entrants=entrants)


@workload("adopted-worker", "Drain a table with published_at, against a hand-written worker", max_rounds=3)
def against_the_usual(bench: Bench) -> Iterator[Contenders]:
    entrants: dict[str, Entrant] = {
        OURS: table_side,
        f"{OURS}, 5M published rows": partial(table_side, history=bench.scaled(5_000_000)),
        "SKIP LOCKED worker": partial(table_side, loop="worker")}
    yield race(bench, Events(bench.scaled(300_000)), drain, entrants=entrants)
