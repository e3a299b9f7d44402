"""Draining a backlog into nginx. Every rate is read from nginx's own log."""

import subprocess
from collections.abc import Iterator
from functools import partial

from support import Database, Outboxd, wait_for
from support.nginx import Nginx
from support.outboxd import BUILD

from ..events import Events, install_pool
from ..framework import OURS, Bench, Contenders, Figures, workload

IN_FLIGHT = 32  # The plugin's default.
SLOW_ANSWER_SECONDS = 0.1
SLOW = f"location / {{ echo_sleep {SLOW_ANSWER_SECONDS}; echo ok; }}"


def destination(directives: str = "return 200;") -> Nginx:
    return Nginx(f"keepalive_requests 1000000; {directives}", log_options="buffer=1m flush=100ms")


def checked_rate(nginx: Nginx, count: int, keys: int, answer_seconds: float = 0.001) -> Figures:
    """Checks that events 1 to `count` arrived, each key's in order."""
    wait_for(lambda: (nginx.directory / "access.log").read_bytes().count(b"\n") >= count, "nginx's log")
    served = nginx.served()
    numbers = list(dict.fromkeys(int(line["id"].replace("-", ""), 16) for line in served if line["status"] == "200"))
    assert sorted(numbers) == list(range(1, count + 1)), "events are missing"
    newest: dict[int, int] = {}
    for number in numbers if keys else []:
        assert newest.get(number % keys, 0) < number, f"event {number} was overtaken"
        newest[number % keys] = number
    # The log tells when each request ended; the first began one answer's time before that.
    seconds = float(served[-1]["at"]) - float(served[0]["at"]) + answer_seconds
    return {"events_per_s": count / seconds, "duplicates": len(served) - count}


def wait_until_drained(database: Database, events: Events) -> None:
    # The newest rows first: a scan of all would be charged to PostgreSQL.
    for after in (events.count - 1000, 0):
        wait_for(lambda: not database.rows("SELECT seq FROM outboxd.outbox WHERE seq > %s ORDER BY seq LIMIT 1",
                                           [after]), "the backlog to drain", 600)


def lanes_are_shared(outboxd: Outboxd, relays: int) -> bool:
    shares = [int(relay["lanes"]) for relay in outboxd.status()["relays"]]
    return len(shares) == relays and min(shares) == max(shares) > 0


def load(outboxd: Outboxd, database: Database, nginx: Nginx, events: Events) -> None:
    outboxd.transport(plugin="http", url=nginx.url)
    install_pool(database)
    events.load(database)


@workload("http", "Drain 300-byte events into nginx")
def fast_answers(bench: Bench) -> Iterator[Contenders]:
    events = Events(bench.scaled(400_000))
    program = BUILD / "tests/bench/curl_loop"

    def ours() -> Figures:
        with destination() as nginx, bench.outboxd() as (outboxd, database):
            load(outboxd, database, nginx, events)
            with bench.measure(postgres=database.cluster.process, nginx=nginx.process) as meter:
                meter.add("relay", outboxd.start())
                wait_until_drained(database, events)
            return {**checked_rate(nginx, events.count, events.keys), **meter.costs(events.count)}

    def bare() -> Figures:
        with destination() as nginx:
            with bench.measure(nginx=nginx.process) as meter:
                subprocess.run([program, nginx.url, str(events.count), str(IN_FLIGHT), str(events.size)], check=True)
            return {**checked_rate(nginx, events.count, keys=0), **meter.costs(events.count)}

    yield {OURS: ours, "bare libcurl loop": bare}


@workload("http-slow", "Drain into an endpoint that takes 100 ms for each answer", max_rounds=1)
def slow_answers(bench: Bench) -> Iterator[Contenders]:
    def one_round(relays: int, in_flight: int) -> Figures:
        ceiling = relays * in_flight / SLOW_ANSWER_SECONDS
        events = Events(bench.scaled(round(ceiling * 15)))
        with destination(SLOW) as nginx, bench.outboxd() as (outboxd, database):
            load(outboxd, database, nginx, events)
            outboxd.transport(max_in_flight=in_flight)
            # Paused until the relays have shared out the lanes.
            outboxd.run("pause", "main")
            for _ in range(relays):
                outboxd.start()
            wait_for(lambda: lanes_are_shared(outboxd, relays), "the relays to share the lanes")
            outboxd.run("resume", "main")
            wait_until_drained(database, events)
            figures = checked_rate(nginx, events.count, events.keys, SLOW_ANSWER_SECONDS)
        return {**figures, "percent_of_ceiling": 100 * figures["events_per_s"] / ceiling}

    yield {f"{OURS}, {relays} x {in_flight} in flight": partial(one_round, relays, in_flight)
           for relays, in_flight in ((1, IN_FLIGHT), (2, IN_FLIGHT), (4, IN_FLIGHT), (1, 512))}
