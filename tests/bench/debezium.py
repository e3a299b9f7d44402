"""Debezium's outbox router on Kafka Connect: tuned, warm, with a PostgreSQL cluster of its own."""

import contextlib
import http.client
import json
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Optional

from support import HOST, Process, Server, free_port
from support.jars import class_path
from support.postgres import Postgres
from support.process import key_value_lines

from .broker import Stream, newest_java, warm_kafka
from .events import Events, Table, install_pool
from .framework import POSTGRES_SETTINGS, Bench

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


class Debezium(Server):
    """One JVM for the whole run. It is frozen except during its own rounds."""

    process: Process

    def __init__(self, postgres: Postgres, bootstrap: str) -> None:
        super().__init__()
        self.database = postgres.create_database()
        self.database.execute("CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar NOT NULL, "
                              "aggregateid varchar, type varchar NOT NULL DEFAULT '', payload text)")
        install_pool(self.database)
        self._port = free_port()
        self._settings: Optional[Mapping[str, object]] = None
        self._worker = self.write_file("worker.properties", key_value_lines({
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{HOST}:{self._port}",
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": 5000,  # Lets PostgreSQL recycle its WAL between rounds.
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "plugin.discovery": "service_load",
        }))

    def start(self) -> None:
        self.process = self.spawn([newest_java(), *JAVA_OPTIONS, "-cp", class_path("debezium"),
                                   "org.apache.kafka.connect.cli.ConnectStandalone", self._worker])
        self.process.wait_for_log("Kafka Connect started", timeout=180)

    def configure(self, settings: Mapping[str, object]) -> None:
        """Restarts the connector inside the warm JVM, if the settings differ from the present ones."""
        if settings == self._settings:
            return
        connector = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "topic.prefix": "bench",
            "database.hostname": HOST,
            "database.port": self.database.cluster.port,
            "database.user": "postgres",
            "database.dbname": self.database.name,
            "table.include.list": "public.outbox",
            "plugin.name": "pgoutput",
            "publication.autocreate.mode": "filtered",
            "snapshot.mode": "no_data",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            **settings,
        }
        starts = self.process.log.count("Processing messages")
        self._request("PUT", "outbox/config", {name: str(value) for name, value in connector.items()})
        self.process.wait_until(lambda: self.process.log.count("Processing messages") > starts, "it streams", 120)
        self._settings = settings

    def disconnect(self) -> None:
        self._request("DELETE", "outbox", {})
        self._settings = None

    def _request(self, method: str, path: str, body: Mapping[str, str]) -> None:
        with contextlib.closing(http.client.HTTPConnection(HOST, self._port, timeout=120)) as connection:
            connection.request(method, f"/connectors/{path}", json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            assert response.status < 300, f"Kafka Connect answered {response.status}: {response.read()!r}"

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


@contextlib.contextmanager
def warm_debezium(bench: Bench) -> Iterator[Debezium]:
    version = subprocess.check_output([newest_java(), "--version"], text=True).splitlines()[0]
    jars = Path(class_path("debezium")).parent
    bench.facts["debezium"] = {
        "jars": [jar.stem for jar in [*jars.glob("debezium-connector-postgres*"), *jars.glob("connect-runtime*")]],
        "java": [version, *JAVA_OPTIONS], "for_throughput": FOR_THROUGHPUT, "for_latency": FOR_LATENCY}
    events = Events(bench.scaled(WARM_UP_EVENTS))
    print(f"  warming Debezium up with {events.count:,} events", flush=True)
    with Postgres({"wal_level": "logical", "wal_sender_timeout": 0}, defaults=POSTGRES_SETTINGS) as postgres, \
            Debezium(postgres, bench.shared(warm_kafka).bootstrap) as debezium:
        debezium.configure(FOR_THROUGHPUT)
        with Stream(bench, events) as stream:
            events.load(debezium.database, TABLE, stream.name)
            stream.wait_for(events.count)
        debezium.process.freeze()
        debezium.database.execute("TRUNCATE outbox")
        yield debezium
