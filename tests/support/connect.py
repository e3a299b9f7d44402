"""Kafka Connect, running Debezium's outbox router."""

import contextlib
import http.client
import json
from collections.abc import Mapping, Sequence

from .jars import class_path
from .postgres import Database
from .process import HOST, Process, Server, free_port, key_value_lines

STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"


class Connect(Server):
    process: Process

    def __init__(self, bootstrap: str, java: Sequence[str] = ("java", "-XX:TieredStopAtLevel=1"),
                 flush_interval_ms: int = 200) -> None:
        super().__init__()
        self._java = java
        self._port = free_port()
        self._worker = self.write_file("worker.properties", key_value_lines({
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{HOST}:{self._port}",
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": flush_interval_ms,
            "key.converter": STRING_CONVERTER,
            "value.converter": STRING_CONVERTER,
            "plugin.discovery": "service_load",
        }))

    def start(self) -> None:
        self.process = self.spawn([*self._java, "-cp", class_path("debezium"),
                                   "org.apache.kafka.connect.cli.ConnectStandalone", self._worker])
        self.process.wait_for_log("Kafka Connect started", timeout=180)

    def route(self, database: Database, settings: Mapping[str, object]) -> None:
        """Starts or restarts the connector for the database's table `outbox`, and waits until it streams."""
        connector = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "topic.prefix": database.name,
            "database.hostname": HOST,
            "database.port": database.cluster.port,
            "database.user": "postgres",
            "database.dbname": database.name,
            "table.include.list": "public.outbox",
            "plugin.name": "pgoutput",
            "publication.autocreate.mode": "filtered",
            "snapshot.mode": "no_data",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            **settings,
        }
        starts = self.process.log.count("Processing messages")
        self._request("PUT", f"{database.name}/config", {name: str(value) for name, value in connector.items()})
        self.process.wait_until(lambda: self.process.log.count("Processing messages") > starts, "it streams", 120)

    def remove(self, database: Database) -> None:
        self._request("DELETE", database.name, {})

    def _request(self, method: str, path: str, body: Mapping[str, str]) -> None:
        with contextlib.closing(http.client.HTTPConnection(HOST, self._port, timeout=120)) as connection:
            connection.request(method, f"/connectors/{path}", json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            assert response.status < 300, f"Kafka Connect answered {response.status}: {response.read()!r}"
