"""Throwaway clusters of real Apache Kafka."""

import base64
import contextlib
import socket
import struct
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional, Union

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from .jars import class_path
from .process import HOST, Process, Server, free_port, key_value_lines, unique_name
from .proxy import TcpProxy
from .waiting import wait_for

QUICK_JAVA = ("java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
              "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")
Properties = Mapping[str, object]


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    key: Optional[bytes]
    value: Optional[bytes]
    headers: dict[str, Optional[bytes]]
    timestamp_ms: int

    @property
    def id(self) -> str:
        return (self.headers["id"] or b"").decode()


def count_records(consumer: Any, topics: Sequence[str], partitions: int) -> int:
    """How many records were ever appended, in one request to each broker."""
    ends = [TopicPartition(topic, partition, OFFSET_END) for topic in topics for partition in range(partitions)]
    return sum(end.offset for end in consumer.offsets_for_times(ends, timeout=60))


class KafkaNode:
    """`port` is plain and direct. With an external listener, `proxy` stands in front of `external_port`."""

    process: Process
    proxy: TcpProxy
    config_path: Path

    def __init__(self, node_id: int) -> None:
        self.id = node_id
        self.port, self.controller_port, self.external_port = free_port(), free_port(), free_port()


class Kafka(Server):
    """Nodes that are both broker and controller; topics are not created automatically.

    `external` is the security protocol (PLAINTEXT, SSL, SASL_SSL...) of a second listener, named EXTERNAL and reached
    at `external_bootstrap` through each node's fault proxy. The test's own clients always use `bootstrap`.
    """

    def __init__(self, nodes: int = 1, properties: Union[Properties, Callable[[KafkaNode], Properties], None] = None,
                 external: Optional[str] = None, format_args: Sequence[str] = (),
                 java: Sequence[str] = QUICK_JAVA) -> None:
        super().__init__()
        self.nodes = [KafkaNode(node_id) for node_id in range(1, nodes + 1)]
        self.bootstrap = ",".join(f"{HOST}:{node.port}" for node in self.nodes)
        self._external = external
        self._java = [*java, "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", class_path()]
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        for node in self.nodes:
            if external:
                node.proxy = TcpProxy(node.external_port)
            extra = properties(node) if callable(properties) else properties or {}
            node.config_path = self.write_file(f"node{node.id}.properties",
                                               key_value_lines({**self._properties(node), **extra}))
            self.run([*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}",
                      "--config", node.config_path, *format_args])

    @property
    def external_bootstrap(self) -> str:
        return ",".join(f"{HOST}:{node.proxy.port}" for node in self.nodes)

    def _properties(self, node: KafkaNode) -> Properties:
        listeners = f"PLAINTEXT://{HOST}:{node.port},CONTROLLER://{HOST}:{node.controller_port}"
        advertised = f"PLAINTEXT://{HOST}:{node.port}"
        protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
        if self._external:
            listeners += f",EXTERNAL://{HOST}:{node.external_port}"
            advertised += f",EXTERNAL://{HOST}:{node.proxy.port}"
            protocols += f",EXTERNAL:{self._external}"
        return {
            "process.roles": "broker,controller",
            "node.id": node.id,
            "listeners": listeners,
            "advertised.listeners": advertised,
            "listener.security.protocol.map": protocols,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{each.id}@{HOST}:{each.controller_port}" for each in self.nodes),
            "log.dirs": self.directory / f"node{node.id}",
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": len(self.nodes),
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": len(self.nodes),
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.min.isr": 1,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 500,
            "log.retention.ms": -1,
            "group.initial.rebalance.delay.ms": 0,
            # A killed node may register again only after its session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
        }

    def start(self, *nodes: KafkaNode) -> None:
        """Starts the given nodes, or all. Stop, kill or freeze one through its `process`."""
        for node in nodes or self.nodes:
            node.process = self.spawn([*self._java, "kafka.Kafka", node.config_path], f"node{node.id}.log")
        for node in nodes or self.nodes:
            node.process.wait_for_log("Kafka Server started", timeout=180)

    def kill(self) -> None:
        for node in self.nodes:
            node.process.kill()

    def close(self) -> None:
        self.__dict__.pop("admin", None)
        if self._external:
            for node in self.nodes:
                node.proxy.close()
        super().close()

    def client_settings(self, extra: Optional[Properties] = None) -> Properties:
        return {"bootstrap.servers": self.bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 200,
                "socket.nagle.disable": True, **(extra or {})}

    @cached_property
    def admin(self) -> Any:
        return AdminClient(self.client_settings())

    def producer(self, settings: Optional[Properties] = None) -> Any:
        return Producer(self.client_settings(settings))

    def consumer(self, settings: Optional[Properties] = None) -> Any:
        return Consumer(self.client_settings({"group.id": unique_name("group"), "enable.auto.commit": False,
                                              "fetch.wait.max.ms": 10, **(settings or {})}))

    def create_topic(self, name: Optional[str] = None, partitions: int = 3, config: Optional[Properties] = None) -> str:
        """Returns the name, a unique one by default, once every partition has a leader."""
        topic = name or unique_name("topic")
        self.create_topics([topic], partitions, config)
        return topic

    def create_topics(self, names: Sequence[str], partitions: int = 3, config: Optional[Properties] = None) -> None:
        topics = [NewTopic(name, partitions, len(self.nodes), config=dict(config or {})) for name in names]
        for created in self.admin.create_topics(topics, operation_timeout=60).values():
            created.result()

        # Metadata names a leader a moment before that leader serves the partition.
        def served() -> bool:
            with contextlib.suppress(KafkaException):
                return count_records(consumer, names, partitions) >= 0
            return False

        for name in names:
            wait_for(lambda: sum(leader > 0 for leader in self.leaders(name).values()) == partitions, "leaders")
        with contextlib.closing(self.consumer()) as consumer:
            wait_for(served, "the new partitions to be served")

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic], operation_timeout=60)[topic].result()

    def configure_topic(self, topic: str, config: Properties) -> None:
        """Replaces all of the topic's own settings."""
        resource = ConfigResource("topic", topic, set_config={name: str(value) for name, value in config.items()})
        self.admin.alter_configs([resource])[resource].result()

    def limit_producer(self, client_id: str, bytes_a_second: float) -> None:
        """Sets a quota, with a request of our own (AlterClientQuotas, version 0): the client library has none."""
        def text(value: str) -> bytes:
            return struct.pack(">h", len(value)) + value.encode()

        request = (struct.pack(">hhi", 49, 0, 1) + text("test") + struct.pack(">ii", 1, 1) + text("client-id") +
                   text(client_id) + struct.pack(">i", 1) + text("producer_byte_rate") +
                   struct.pack(">d??", bytes_a_second, False, False))
        with socket.create_connection((HOST, self.nodes[0].port), timeout=60) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            *_, error = struct.unpack(">iiiih", connection.recv(18, socket.MSG_WAITALL))
        assert error == 0

    def leaders(self, topic: str) -> dict[int, int]:
        """Node ids by partition."""
        partitions = self.admin.list_topics(topic, timeout=60).topics[topic].partitions
        return {number: partition.leader for number, partition in partitions.items()}

    def read(self, topic: str) -> list[Record]:
        """All that the topic holds now, each partition in its order."""
        unfinished = set(self.leaders(topic))
        records = []
        consumer = self.consumer({"enable.partition.eof": True, "fetch.error.backoff.ms": 50})
        try:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
            while unfinished:
                message = consumer.poll(60)
                assert message is not None, f"{topic}: partitions {unfinished} cannot be read"
                if not message.error():
                    records.append(Record(topic, message.partition(), message.offset(), message.key(), message.value(),
                                          dict(message.headers() or []), message.timestamp()[1]))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        finally:
            consumer.close()
        return records

    def ids(self, topic: str) -> list[str]:
        return [record.id for record in self.read(topic)]
