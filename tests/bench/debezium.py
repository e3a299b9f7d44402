"""Debezium's outbox router on Kafka Connect: tuned, warm, with a PostgreSQL cluster of its own."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Optional

from support.connect import Connect
from support.jars import class_path
from support.postgres import Database, Postgres

from .broker import Stream, newest_java, warm_kafka
from .events import Events, Table, install_pool
from .framework import Bench, warm_postgres

JAVA_OPTIONS = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]
FOR_THROUGHPUT: dict[str, object] = {
    "max.batch.size": 8192,
    "max.queue.size": 65536,
    "max.queue.size.in.bytes": 100_000_000,
    "poll.interval.ms": 5,
    "extended.headers.enabled": "false",
    "statistics.metrics.enabled": "false",
    "producer.override.batch.size": 524288,
    "producer.override.linger.ms": 5,
}
FOR_LATENCY: dict[str, object] = {
    **FOR_THROUGHPUT, "poll.interval.ms": 1, "producer.override.batch.size": 16384, "producer.override.linger.ms": 0}
# Cold, it runs at half speed.
WARM_UP_EVENTS = 3_000_000

TABLE = Table("outbox", "INSERT INTO outbox (id, aggregatetype, aggregateid, payload)", topic_prefix="")


def create_table(database: Database) -> None:
    database.execute("CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar NOT NULL, "
                     "aggregateid varchar, type varchar NOT NULL DEFAULT '', payload text)")
    install_pool(database)


class Debezium(Connect):
    """One JVM for the whole run. It is frozen except during its own rounds."""

    def __init__(self, postgres: Postgres, bootstrap: str) -> None:
        # Flushing its offsets lets PostgreSQL recycle its WAL between rounds.
        super().__init__(bootstrap, [newest_java(), *JAVA_OPTIONS], flush_interval_ms=5000)
        self.database = postgres.create_database()
        create_table(self.database)
        self._settings: Optional[Mapping[str, object]] = None

    def configure(self, settings: Mapping[str, object]) -> None:
        """Restarts the connector inside the warm JVM, if the settings differ from the present ones."""
        if settings != self._settings:
            self.route(self.database, settings)
        self._settings = settings

    def disconnect(self) -> None:
        self.remove(self.database)
        self._settings = None

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


@contextlib.contextmanager
def warm_debezium(bench: Bench) -> Iterator[Debezium]:
    version = subprocess.check_output([newest_java(), "--version"], text=True).splitlines()[0]
    jars = Path(class_path("debezium")).parent
    bench.facts["debezium"] = {
        "jars": [jar.stem for jar in [*jars.glob("debezium-connector-postgres*"), *jars.glob("connect-runtime*")]],
        "java": [version, *JAVA_OPTIONS], "for_throughput": FOR_THROUGHPUT, "for_latency": FOR_LATENCY}
    events = Events(bench.warm_up(WARM_UP_EVENTS))
    print(f"  warming Debezium up with {events.count:,} events", flush=True)
    with warm_postgres(bench, {"wal_level": "logical", "wal_sender_timeout": 0}) as postgres, \
            Debezium(postgres, bench.shared(warm_kafka).bootstrap) as debezium:
        debezium.configure(FOR_THROUGHPUT)
        with Stream(bench, events) as stream:
            events.load(debezium.database, TABLE, stream.name)
            stream.wait_for(events.count)
        debezium.process.freeze()
        debezium.database.execute("TRUNCATE outbox")
        yield debezium
