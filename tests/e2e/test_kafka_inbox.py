"""The Kafka receiver: ids, offsets and outages."""

import os
import subprocess

import pytest
from confluent_kafka import TopicPartition

from support import HOST, Kafka, TcpProxy, free_port, holds_for, unique_name, wait_for


@pytest.fixture
def topic(kafka, outboxd):
    name = kafka.create_topic(partitions=2)
    outboxd.configure({"inbox orders": {"plugin": "kafka", "brokers": kafka.bootstrap, "topics": name, "group": name}})
    return name


def produce(kafka, topic, records):
    producer = kafka.producer({"enable.idempotence": True})
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(60) == 0


def numbered(numbers, size=1):
    return [{"key": f"k{number % 7}", "value": "x" * size, "headers": {"id": str(number)}} for number in numbers]


def committed(kafka, topic):
    consumer = kafka.consumer({"group.id": topic})
    try:
        return sum(max(each.offset, 0) for each in consumer.committed([TopicPartition(topic, 0),
                                                                       TopicPartition(topic, 1)], timeout=60))
    finally:
        consumer.close()


def wait_for_messages(db, count):
    wait_for(lambda: db.count("outboxd.inbox") == count, f"{count} messages", 60)


@pytest.mark.tsan
def test_ids_come_from_headers_or_from_the_position(kafka, outboxd, db, topic):
    produce(kafka, topic, [
        {"key": "k", "value": "first", "partition": 0,
         "headers": [("id", "a"), ("Authorization", "Bearer x"), ("Cookie", "x"),
                     ("nul", b"a\0b"), ("none", None)]},
        {"key": "k", "value": "copy", "partition": 0, "headers": {"id": "a"}},
        {"value": "second", "partition": 0, "headers": {"id": "", "message-id": "b"}},
        {"value": "same", "partition": 0, "timestamp": 4102444800},
        {"value": "same", "partition": 0, "timestamp": 4102444800},
    ])
    outboxd.start()
    wait_for(lambda: committed(kafka, topic) == 5, "the offsets")
    rows = db.rows("SELECT message_id, key, payload, headers FROM outboxd.inbox ORDER BY message_id")
    assert [row[:3] for row in rows] == [
        ("a", "k", "first"), ("b", None, "second"), (f"kafka:{topic}:0:3:4102444800", None, "same"),
        (f"kafka:{topic}:0:4:4102444800", None, "same")]
    assert rows[0][3] == {"id": "a", "nul": "\\x610062", "none": "", "kafka-topic": topic}


def test_a_backlog_beyond_the_prefetch_arrives_in_order(kafka, outboxd, db, topic):
    outboxd.configure({"inbox orders": {"topics": f"{unique_name('missing')}, {topic[:-1]}?"}})
    produce(kafka, topic, numbered(range(20000), size=200))
    relay = outboxd.start()
    wait_for_messages(db, 20000)
    for _, ids in db.rows("SELECT key, array_agg(message_id::int ORDER BY seq) FROM outboxd.inbox GROUP BY key"):
        assert ids == sorted(ids)
    assert relay.stop() == 0
    assert committed(kafka, topic) == 20000


def test_offsets_wait_for_the_database(kafka, outboxd, db, topic):
    with TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port)}})
        relay = outboxd.start()
        produce(kafka, topic, numbered(range(10)))
        wait_for(lambda: committed(kafka, topic) == 10, "the offsets")
        proxy.refuse()
        produce(kafka, topic, numbered(range(10, 20)))
        holds_for(1, lambda: committed(kafka, topic) == 10, "the offsets")
        relay.stop()
        assert committed(kafka, topic) == 10

        proxy.restore()
        relay = outboxd.start()
        wait_for_messages(db, 20)
        proxy.refuse()
        produce(kafka, topic, numbered(range(20, 30)))
        holds_for(0.5, lambda: committed(kafka, topic) <= 20, "the offsets")
        proxy.restore()
        wait_for_messages(db, 30)
        assert relay.stop() == 0


def test_an_unreachable_broker_is_named(outboxd, topic):
    outboxd.configure({"inbox orders": {"brokers": f"{HOST}:{free_port()}"}})
    outboxd.start().wait_for_log("Connection refused")


def test_properties_that_acknowledge_early_are_refused(outboxd, topic):
    outboxd.configure({"inbox orders": {"kafka.enable.auto.offset.store": "true"}})
    assert "kafka.enable.auto.offset.store" in outboxd.run("run", expect=2).stderr


def stored_ids(db):
    return [name for name, in db.rows("SELECT message_id FROM outboxd.inbox WHERE quarantined_at IS NULL ORDER BY seq")]


def in_one_partition(numbers):
    return [{**record, "partition": 0} for record in numbered(numbers)]


@pytest.mark.parametrize("new_records", [20, 50])
def test_a_recreated_topic_is_read_from_its_start(kafka, outboxd, db, topic, new_records):
    relay = outboxd.start()
    produce(kafka, topic, in_one_partition(range(20)))
    wait_for(lambda: committed(kafka, topic) == 20, "the offsets")
    relay.freeze()
    kafka.delete_topic(topic)
    kafka.create_topic(topic, partitions=2)
    produce(kafka, topic, in_one_partition(range(20, 20 + new_records)))
    relay.thaw()
    wait_for_messages(db, 20 + new_records)
    assert stored_ids(db) == [str(number) for number in range(20 + new_records)]


def test_a_repeated_position_is_a_copy_only_with_the_same_payload(kafka, outboxd, db, topic):
    for values in (["a", "b", None], ["a", "new", None, "last"]):
        produce(kafka, topic, [{"value": value, "partition": 0, "timestamp": 1700000000000} for value in values])
        relay = outboxd.start()
        wait_for(lambda: committed(kafka, topic) == len(values), "the offsets")
        relay.stop()
        kafka.delete_topic(topic)
        kafka.create_topic(topic, partitions=2)
    assert [payload for payload, in db.rows("SELECT payload FROM outboxd.inbox ORDER BY seq")] == [
        "a", "b", None, "new", "last"]
    assert stored_ids(db)[1] == f"kafka:{topic}:0:1:1700000000000"


def test_records_in_hand_outlive_their_topic(kafka, outboxd, db, topic):
    relay = outboxd.start()
    produce(kafka, topic, in_one_partition([0]))
    wait_for_messages(db, 1)
    db.execute("ALTER TABLE outboxd.inbox ADD CONSTRAINT closed CHECK (false) NOT VALID")
    produce(kafka, topic, in_one_partition([1]))
    relay.wait_for_log("cannot store")
    kafka.delete_topic(topic)
    kafka.create_topic(topic, partitions=2)
    produce(kafka, topic, in_one_partition(range(2, 10)))
    db.execute("ALTER TABLE outboxd.inbox DROP CONSTRAINT closed")
    wait_for_messages(db, 10)
    assert stored_ids(db) == [str(number) for number in range(10)]


def expire_records(kafka, topic, survivors):
    """Lets retention delete all that partition 0 holds, then writes more."""
    kafka.configure_topic(topic, {"retention.ms": 1})
    consumer = kafka.consumer()
    wait_for(lambda: len(set(consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=60))) == 1, "retention")
    consumer.close()
    kafka.configure_topic(topic, {"retention.ms": -1})
    produce(kafka, topic, in_one_partition(survivors))


@pytest.mark.parametrize("survivors", [[], [30, 31]], ids=["none left", "some left"])
def test_records_that_expired_unread_are_reported(kafka, outboxd, db, topic, survivors):
    relay = outboxd.start()
    produce(kafka, topic, in_one_partition(range(10)))
    wait_for_messages(db, 10)
    wait_for(lambda: committed(kafka, topic) == 10, "the offsets")
    relay.stop()
    produce(kafka, topic, in_one_partition(range(10, 30)))
    expire_records(kafka, topic, survivors)

    outboxd.start().wait_for_log(f"offsets 10 to 29 of topic {topic}, partition 0, were deleted")
    wait_for(lambda: committed(kafka, topic) == 30 + len(survivors), "the offsets")
    assert stored_ids(db) == [str(number) for number in [*range(10), *survivors]]
    assert "quarantine" in outboxd.run("status", "--check", expect=1).stdout
    assert [letter["id"] for letter in outboxd.dead_letters()] == [f"kafka-gap:{topic}:0:10"]


def test_an_expired_transaction_marker_is_no_gap(kafka, outboxd, db, topic):
    producer = kafka.producer({"transactional.id": topic})
    producer.init_transactions(60)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(topic, **in_one_partition([number])[0])
        producer.flush(60)
        end(60)
    relay = outboxd.start()
    wait_for(lambda: committed(kafka, topic) == 4, "the offsets")
    relay.stop()
    expire_records(kafka, topic, [2])
    outboxd.start()
    wait_for(lambda: committed(kafka, topic) == 5, "the offsets")
    assert (stored_ids(db), outboxd.dead_letters()) == (["0", "2"], [])


def test_a_glob_leaves_out_internal_topics(kafka, outboxd, db, topic):
    canary = kafka.create_topic(f"__canary_{topic}")
    outboxd.configure({"inbox orders": {"topics": f"*{topic}, *consumer_offsets"}})
    produce(kafka, canary, numbered([0]))
    produce(kafka, topic, numbered([1]))
    outboxd.start()
    wait_for(lambda: committed(kafka, topic) == 1, "the offsets")
    produce(kafka, topic, numbered([2]))
    wait_for(lambda: committed(kafka, topic) == 2, "the offsets")
    assert stored_ids(db) == ["1", "2"]


@pytest.mark.parametrize("version, knows_property", [(0x020002ff, False), (0x020800ff, True)], ids=["2.0", "2.8"])
def test_the_running_librdkafka_decides_the_properties(outboxd, topic, tmp_path, version, knows_property):
    """A preloaded function makes the installed library claim another version."""
    source, library = tmp_path / "version.c", tmp_path / "version.so"
    source.write_text(f"int rd_kafka_version(void) {{ return {version}; }}")
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library], check=True)
    outboxd.env["LD_PRELOAD"] = str(library)
    outboxd.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    outboxd.configure({"inbox orders": {"kafka.debug": "conf"}})
    relay = outboxd.start()
    # A library that has the property shows it in its trace, and one that lacks it names it in its refusal.
    wait_for(lambda: "Default topic configuration" in relay.log or not relay.running, "the trace or the refusal")
    assert ("fetch.queue.backoff.ms" in relay.log) == knows_property


@pytest.mark.soak
def test_a_database_outage_beyond_the_poll_interval_loses_nothing(kafka, outboxd, db, topic):
    outboxd.configure({"inbox orders": {"kafka.max.poll.interval.ms": 6000, "kafka.session.timeout.ms": 6000}})
    relay = outboxd.start()
    with db.connect() as locker:
        produce(kafka, topic, numbered([0]))
        wait_for_messages(db, 1)
        locker.execute("LOCK TABLE outboxd.inbox")
        produce(kafka, topic, numbered(range(1, 10000), size=1000))
        relay.wait_for_log("maximum poll interval", 60)
    produce(kafka, topic, numbered([10000]))
    wait_for_messages(db, 10001)
    wait_for(lambda: committed(kafka, topic) == 10001, "the offsets")


@pytest.mark.soak
def test_receiving_resumes_after_outages_and_stops_during_one(outboxd, db):
    with Kafka(external="PLAINTEXT") as cluster:
        topic, proxy = cluster.create_topic(), cluster.nodes[0].proxy
        outboxd.configure({"inbox orders": {"plugin": "kafka", "brokers": cluster.external_bootstrap, "topics": topic,
                                            "group": topic}})
        relay = outboxd.start()
        for number, disturb in enumerate([proxy.cut, lambda: (cluster.kill(), cluster.start()),
                                          lambda: proxy.blackhole(new_connections=False), proxy.blackhole]):
            produce(cluster, topic, numbered([number]))
            wait_for(lambda: db.count("outboxd.inbox") == number + 1, "the message", 120)
            disturb()
        assert relay.stop(timeout=8) == 0
