"""The Kafka broker that all contenders share, and each round's topics on it."""

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confluent_kafka.admin import ConfigResource

from support import Kafka, unique_name
from support.kafka import count_records
from support.outboxd import BUILD

from .events import POOL, Events
from .framework import Bench

STALL_SECONDS = 120
# Records, and how many go in a request. The broker compiles other code for small requests than for large ones.
WARM_UPS = [(3_000_000, 200), (100_000, 1)]


def newest_java() -> str:
    def feature_release(release: Path) -> int:
        return int(re.findall(r'JAVA_VERSION="(\d+)', release.read_text())[0])

    return str(max(Path("/usr/lib/jvm").glob("*/release"), key=feature_release).with_name("bin") / "java")


def exercise(kafka: Kafka, records: int, batch: int) -> None:
    """Produces records while a consumer follows them."""
    kcat = ["kcat", "-b", kafka.bootstrap, "-t", kafka.create_topic(partitions=6), "-X", "log_level=3"]
    with subprocess.Popen([*kcat, "-C", "-q", "-c", str(records), "-f", ""]):
        subprocess.run([*kcat, "-P", "-K:", "-H", "id=1", "-X", "linger.ms=0", "-X", f"batch.num.messages={batch}",
                        "-X", "enable.idempotence=true"],
                       input=b"".join(b"%d:%s\n" % (number, b"x" * 100) for number in range(records)), check=True)


@contextlib.contextmanager
def warm_kafka(bench: Bench) -> Iterator[Kafka]:
    properties = {
        # The broker's own clock times a drain, so nothing need watch it closely.
        "log.message.timestamp.type": "LogAppendTime",
        "log.retention.check.interval.ms": 2000,
        "log.initial.task.delay.ms": 0,
        "log.segment.delete.delay.ms": 0,
        "connections.max.idle.ms": 24 * 3600 * 1000,
    }
    java = [newest_java(), "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]
    with Kafka(properties=properties, external="PLAINTEXT", java=java) as kafka:
        for records, batch in WARM_UPS:
            exercise(kafka, bench.warm_up(records), batch)
        yield kafka


class Stream:
    """The fresh topics of one round. Leaving the `with` block frees their disk space."""

    def __init__(self, bench: Bench, events: Events) -> None:
        self.name = unique_name("round")
        self.kafka = bench.shared(warm_kafka)
        self.broker = self.kafka.nodes[0].process
        self._events = events
        self._topics = events.topic_names(self.name)
        self._pool = bench.directory / "pool.txt"
        self._pool.write_text(POOL)
        self.kafka.create_topics(self._topics, events.partitions)
        self._consumer = self.kafka.consumer()

    def records(self) -> int:
        return count_records(self._consumer, self._topics, self._events.partitions)

    def wait_for(self, records: int) -> None:
        """Looks seldom, to leave the cores to the contender."""
        seen, progressed = 0, time.monotonic()
        while (now_seen := self.records()) < records:
            if now_seen > seen:
                seen, progressed = now_seen, time.monotonic()
            assert time.monotonic() - progressed < STALL_SECONDS, f"stalled at {seen} of {records} records"
            time.sleep(0.2 + len(self._topics) / 500)

    def check(self, count: int, *arguments: str) -> Any:
        """Fails unless `count` events arrived intact and in order; returns what arrivals.c measured."""
        events = self._events
        return json.loads(subprocess.check_output([
            BUILD / "tests/bench/arrivals", f"--brokers={self.kafka.bootstrap}", f"--partitions={events.partitions}",
            f"--count={count}", f"--keys={events.keys}", f"--size={events.payload_bytes}", f"--pool={self._pool}",
            *arguments, *self._topics]))

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()
        # Deleting the topics would leave Debezium's producer asking for them during later rounds.
        expire = [ConfigResource("topic", topic, {"retention.ms": "1"}) for topic in self._topics]
        for altered in self.kafka.admin.alter_configs(expire).values():
            altered.result()
