"""The Kafka receiver: ids, offsets and outages."""

import pytest
from confluent_kafka import TopicPartition

from support import HOST, Kafka, TcpProxy, free_port, holds_for, unique_name, wait_for


@pytest.fixture
def topic(kafka, outboxd):
    name = kafka.create_topic(partitions=2)
    outboxd.configure({"inbox orders": {"plugin": "kafka", "brokers": kafka.bootstrap, "topics": name, "group": name,
                                        "kafka.auto.commit.interval.ms": 50}})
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
    assert rows[0][3] == {"id": "a", "nul": "a\ufffdb", "none": "", "kafka-topic": topic}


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
