"""The native table and Kafka while the application writes, or does not."""

import re
import statistics
import time
from collections.abc import Iterator
from functools import partial

from support import Database, Process, postgres_program

from .. import debezium
from ..events import Events, Table
from ..framework import OURS, Bench, Contenders, Figures, workload
from ..sides import Conditions, Side, our_side, race

WRITERS = 32
# A multiple of WRITERS, so that each key has one writer and its order is known.
WRITERS_EVENTS = Events(0, keys=320 * WRITERS)


def time_arrivals(bench: Bench, side: Side, events: Events, rate: int) -> Figures:
    relay = side.release()
    side.open_path(events)
    insert = events.insert(side.table, side.stream.name, "$1::bigint")
    url = side.database.url + "?options=-cplan_cache_mode%3Dforce_generic_plan"
    with bench.measure(relay=relay, postgres=side.database.cluster.process, broker=side.stream.broker) as meter:
        arrived = side.stream.check(events.count, f"--write={url}", f"--insert={insert}", f"--rate={rate}")
    # The first tenth warms the connections up.
    percentiles = statistics.quantiles(arrived["latencies_us"][events.count // 10:], n=100, method="inclusive")
    return {"p50_ms": percentiles[49] / 1000, "p99_ms": percentiles[98] / 1000, **meter.costs(events.count)}


def latency(rate: int, seconds: int) -> None:
    @workload(f"latency-{rate}", f"Insert to consumer at {rate:,} events/s", headline="p50_ms")
    def setup(bench: Bench) -> Iterator[Contenders]:
        yield race(bench, Events(max(bench.scaled(rate * seconds), 10)), partial(time_arrivals, rate=rate),
                   Conditions(for_latency=True))


latency(1000, seconds=6)
latency(20, seconds=10)


@workload("idle", "Idle: relay and PostgreSQL, share of a core", headline="cpu_percent", max_rounds=1)
def idle(bench: Bench) -> Iterator[Contenders]:
    def play(bench: Bench, side: Side, events: Events) -> Figures:
        relay = side.release()
        side.open_path(events)
        time.sleep(bench.scaled(3))
        with bench.measure(relay=relay, postgres=side.database.cluster.process) as meter:
            time.sleep(bench.scaled(15))
        side.open_path(events)  # It was idle, not dead.
        shares = {f"{name}_cpu_percent": 100 * seconds / meter.seconds for name, seconds in meter.cpu.items()}
        return {"cpu_percent": sum(shares.values()), **shares}

    yield race(bench, Events(0), play)


def start_writers(bench: Bench, database: Database, table: Table, stream: str, seconds: int) -> Process:
    script = bench.directory / f"{bench.round_name}.sql"
    script.write_text(f"\\set turn :turn + 1\n\\set n :turn * {WRITERS} + :client_id\n"
                      f"{WRITERS_EVENTS.insert(table, stream, ':n::bigint')};\n")
    return Process([postgres_program("pgbench"), "--no-vacuum", "--protocol=prepared", f"--client={WRITERS}",
                    f"--time={seconds}", "--define=turn=0", f"--file={script}", database.url],
                   script.with_suffix(".log"), {"PGOPTIONS": "-c plan_cache_mode=force_generic_plan"})


def commit_rate(writers: Process) -> float:
    assert writers.wait() == 0, writers.log
    return float(re.findall(r"tps = ([\d.]+)", writers.log)[0])


def write_alone(bench: Bench, seconds: int) -> Figures:
    """Into Debezium's table, with nothing reading it: what a relay that cost nothing would allow."""
    with bench.outboxd() as (_, database):
        debezium.create_table(database)
        writers = start_writers(bench, database, debezium.TABLE, "alone", seconds)
        time.sleep(seconds)
        return {"commits_per_s": commit_rate(writers)}


def write_at_full_speed(bench: Bench, side: Side, events: Events, seconds: int) -> Figures:
    """One event a transaction. The table is flat if its peak in the second half is that of the first."""
    relay = side.release()
    side.open_path(events)
    before = side.stream.records()
    table_mb = []
    with bench.measure(relay=relay, postgres=side.database.cluster.process, broker=side.stream.broker) as meter:
        writers = start_writers(bench, side.database, side.table, side.stream.name, seconds)
        for _ in range(seconds * 2):
            time.sleep(0.5)
            table_mb.append(side.database.value("SELECT pg_total_relation_size(%s)", [side.table.name]) / 2**20)
        rate = commit_rate(writers)
        committed = int(re.findall(r"transactions actually processed: (\d+)", writers.log)[0])
        backlog = before + committed - side.stream.records()
        side.stream.wait_for(before + committed)
    side.stream.check(committed)
    return {"commits_per_s": rate, "final_backlog": backlog,
            "table_first_half_mb": max(table_mb[:seconds]), "table_second_half_mb": max(table_mb[seconds:]),
            **meter.costs(committed)}


@workload("writers", "32 writers at full speed", headline="commits_per_s")
def writers(bench: Bench) -> Iterator[Contenders]:
    seconds = bench.scaled(10)
    yield {**race(bench, WRITERS_EVENTS, partial(write_at_full_speed, seconds=seconds)),
           "no relay": partial(write_alone, bench, seconds)}


@workload("writers-long", "32 writers for five minutes", headline="commits_per_s", max_rounds=1, by_default=False)
def writers_long(bench: Bench) -> Iterator[Contenders]:
    yield race(bench, WRITERS_EVENTS, partial(write_at_full_speed, seconds=bench.scaled(300)),
               entrants={OURS: our_side})
