"""What an operator's tools cost in the middle of a large incident."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from support import HOST, Outboxd, free_port, wait_for
from support.prometheus import scrape
from support.scripted import Scripted

from ..events import Events, install_pool
from ..framework import OURS, Bench, Contenders, Figures, workload


def median_ms(action: Callable[[], object], rest_s: float = 0) -> float:
    times = []
    for _ in range(3):
        time.sleep(rest_s)
        start = time.monotonic()
        action()
        times.append(time.monotonic() - start)
    return statistics.median(times) * 1000


def listen(outboxd: Outboxd) -> int:
    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{port}"}})
    return port


@workload("incident", "Status with 5,000,000 pending, 100,000 dead", headline="status_ms", max_rounds=1)
def incident(bench: Bench) -> Iterator[Contenders]:
    def play() -> Figures:
        dead, pending = bench.scaled(100_000), bench.scaled(5_000_000)
        with bench.outboxd() as (outboxd, db):
            Scripted(outboxd, max_in_flight=4096).answer_all("rejected")
            db.execute("INSERT INTO outboxd.outbox (topic, key, payload) "
                       f"SELECT 'dead', 'dead-' || n, '{{}}' FROM generate_series(1, {dead}) n")
            outboxd.drain(expect=1, timeout=600)
            install_pool(db)
            Events(pending).load(db)
            outboxd.run("pause", "main")
            port = listen(outboxd)
            outboxd.start().wait_for_log("paused")
            status = outboxd.status()
            assert status["dead_letters"] == dead and scrape(port)["outboxd_database_up"] == 1
            # A reading of the database can answer the scrapes of the next ten seconds, which would flatter them.
            figures = {"scrape_ms": median_ms(lambda: scrape(port), rest_s=10.1),
                       "status_ms": median_ms(outboxd.status),
                       "estimate_off_percent": abs(status["pending"] / pending - 1) * 100}
            start = time.monotonic()
            outboxd.run("dlq", "replay", "--all", timeout=600)
            figures["replay_seconds"] = time.monotonic() - start
            assert outboxd.status()["dead_letters"] == 0
            return figures

    yield {OURS: play}


@contextlib.contextmanager
def scraping(port: int) -> Iterator[None]:
    done = threading.Event()

    def keep_scraping() -> None:
        while not done.wait(1):
            assert scrape(port)["outboxd_database_up"] == 1

    with ThreadPoolExecutor(1) as pool:
        scraper = pool.submit(keep_scraping)
        try:
            yield
        finally:
            done.set()
    scraper.result()


@workload("scraped", "Drain into a file, with a scrape every second")
def scraped(bench: Bench) -> Iterator[Contenders]:
    def play(is_scraped: bool) -> Figures:
        count = bench.scaled(2_000_000)
        with bench.outboxd() as (outboxd, db):
            outboxd.transport(plugin="file", path="/dev/null")
            install_pool(db)
            Events(count).load(db)
            port = listen(outboxd)
            start = time.monotonic()
            outboxd.start()
            with scraping(port) if is_scraped else contextlib.nullcontext():
                wait_for(lambda: not db.count(f"outboxd.outbox WHERE seq > {count - 100}"), "the last events", 600)
                seconds = time.monotonic() - start
            wait_for(lambda: not db.count(), "every event")
            return {"events_per_s": count / seconds}

    yield {f"{OURS}, scraped": lambda: play(True), f"{OURS}, not scraped": lambda: play(False)}
