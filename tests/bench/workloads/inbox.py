"""Into the inbox, against PostgreSQL's own tools writing the same rows into the same table."""

import json
import random
import re
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from support import Kafka, postgres_program, unique_name, wait_for
from support.callbacks import SECRET, Callbacks
from support.outboxd import BUILD

from ..broker import warm_kafka
from ..framework import OURS, Bench, Contenders, Figures, workload

CONNECTIONS = 64
PAYLOAD_BYTES = 300
KEYS = 10_000


def payload(chance: random.Random) -> str:
    return '{"data":"%s"}' % chance.randbytes(PAYLOAD_BYTES).hex()[:PAYLOAD_BYTES - len('{"data":""}')]


@workload("inbox-callbacks", f"Store signed 300-byte callbacks, {CONNECTIONS} connections")
def signed_callbacks(bench: Bench) -> Iterator[Contenders]:
    each = bench.scaled(4_000)
    count = each * CONNECTIONS

    def ours() -> Figures:
        with bench.outboxd() as (outboxd, db):
            callbacks = Callbacks(outboxd)
            callbacks.inbox()
            with bench.measure(postgres=db.cluster.process, relay=callbacks.start()) as meter:
                output = subprocess.check_output([BUILD / "tests/bench/callbacks", str(callbacks.port), SECRET,
                                                  str(count), str(CONNECTIONS), str(PAYLOAD_BYTES)])
            assert db.count("outboxd.inbox") == count
            return {**json.loads(output), **meter.costs(count)}

    def pgbench() -> Figures:
        script = bench.directory / "inbox-insert.sql"
        script.write_text("INSERT INTO outboxd.inbox (inbox, message_id, payload, headers) VALUES ('payments', "
                          f"""gen_random_uuid(), '{payload(random.Random(1)).replace(":", " ")}', """
                          """'{"content-type": "application/json"}') ON CONFLICT DO NOTHING""")
        with bench.outboxd() as (_, db):
            with bench.measure(postgres=db.cluster.process) as meter:
                output = subprocess.check_output([
                    postgres_program("pgbench"), "--no-vacuum", "--protocol=prepared", f"--client={CONNECTIONS}",
                    "--jobs=2", f"--transactions={each}", f"--file={script}", db.url], text=True)
            assert db.count("outboxd.inbox") == count
            return {"events_per_s": float(re.findall(r"tps = ([\d.]+)", output)[0]), **meter.costs(count)}

    yield {OURS: ours, "pgbench, single inserts": pgbench}


def produce(kafka: Kafka, topic: str, count: int, copy_file: Path) -> None:
    """Writes the same messages to the topic and, as the rows that they become, to a file for COPY."""
    chance = random.Random(1)
    producer = kafka.producer({"linger.ms": 50, "queue.buffering.max.messages": count + 1})
    with open(copy_file, "w") as rows:
        for number in range(count):
            message_id, key, value = str(uuid.UUID(bytes=chance.randbytes(16))), f"key-{number % KEYS}", payload(chance)
            producer.produce(topic, value, key, headers={"id": message_id})
            rows.write(f'orders\t{message_id}\t{key}\t{value}\t{{"id":"{message_id}","kafka-topic":"{topic}"}}\n')
    assert producer.flush(120) == 0


@workload("inbox-kafka", "Kafka to inbox, 300-byte messages")
def kafka_to_inbox(bench: Bench) -> Iterator[Contenders]:
    count = bench.scaled(500_000)
    kafka = bench.shared(warm_kafka)
    topic = kafka.create_topic(partitions=6)
    copy_file = bench.directory / "inbox-rows.txt"
    produce(kafka, topic, count, copy_file)

    def ours() -> Figures:
        """Timed from the first insert, which leaves out joining the group."""
        with bench.outboxd() as (outboxd, db):
            outboxd.configure({"inbox orders": {"plugin": "kafka", "brokers": kafka.bootstrap, "topics": topic,
                                                "group": unique_name("group")}})
            with bench.measure(postgres=db.cluster.process, broker=kafka.nodes[0].process) as meter:
                meter.add("relay", outboxd.start())
                [(ended,)] = wait_for(lambda: db.rows(
                    "SELECT now() FROM outboxd.inbox WHERE inbox = 'orders' AND processed_at IS NULL AND "
                    f"quarantined_at IS NULL AND seq >= {count} ORDER BY seq LIMIT 1"), "the last message", 600)
            [(stored, started)] = db.rows("SELECT count(*), min(received_at) FROM outboxd.inbox")
            assert stored == count
            return {"events_per_s": count / (ended - started).total_seconds(), **meter.costs(count)}

    def copy() -> Figures:
        with bench.outboxd() as (_, db), open(copy_file, "rb") as rows:
            with bench.measure(postgres=db.cluster.process) as meter:
                started = time.monotonic()
                subprocess.run([postgres_program("psql"), "--no-psqlrc", "--quiet", db.url, "--command",
                                "COPY outboxd.inbox (inbox, message_id, key, payload, headers) FROM STDIN"],
                               stdin=rows, check=True)
                seconds = time.monotonic() - started
            assert db.count("outboxd.inbox") == count
            return {"events_per_s": count / seconds, **meter.costs(count)}

    yield {OURS: ours, "COPY": copy}
    copy_file.unlink()
