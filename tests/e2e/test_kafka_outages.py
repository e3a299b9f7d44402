"""The Kafka transport while brokers die, go silent and hand over their partitions."""

import random
import signal

import pytest

from support import Kafka, holds_for, unique_name, wait_for
from support.writer import insert_native

IMPATIENT = {"plugin": "kafka", "timeout": "2s", "connect_timeout": "500ms", "max_attempts": 1, "retry_for": "1s",
             "breaker_threshold": 2, "breaker_cooldown": "100ms", "breaker_cooldown_max": "200ms",
             "backoff_base": "20ms", "backoff_cap": "100ms"}


@pytest.fixture(scope="module")
def broker():
    with Kafka(external="PLAINTEXT", properties={"auto.create.topics.enable": "true"}) as cluster:
        yield cluster


@pytest.fixture
def proxy(broker, outboxd, writer):
    """Stands between the relay and the broker."""
    writer.topic = broker.create_topic()
    outboxd.configure({"outboxd": {"shutdown_timeout": "500ms"}})
    outboxd.transport(brokers=broker.external_bootstrap, **IMPATIENT)
    yield broker.nodes[0].proxy
    broker.nodes[0].proxy.restore()


def wait_for_more(cluster, topic, count=100):
    target = len(cluster.ids(topic)) + count
    wait_for(lambda: len(cluster.ids(topic)) >= target, "deliveries", 90)


def test_a_broker_and_then_the_relay_are_killed_under_load(broker, proxy, outboxd, writer):
    outboxd.configure({"outboxd": {"lease": "2s"}})
    relay = outboxd.start()
    with writer.traffic(keys=5):
        wait_for_more(broker, writer.topic)
        broker.kill()
        relay.wait_for_log("cannot connect to Kafka")
    waiting = writer.write(50, keys=5)
    holds_for(2.5, lambda: outboxd.status()["pending"] >= len(waiting), "events wait past every timeout")
    relay.kill()
    broker.start()
    outboxd.drain()
    writer.check(broker.ids(writer.topic), max_duplicates=None)


def test_an_unreachable_broker_is_named_long_before_the_timeout(broker, proxy, outboxd, writer):
    outboxd.transport(timeout="1h", on_unknown="dead_letter")  # What never left is in no doubt.
    proxy.refuse()
    writer.write(10, keys=5)
    relay = outboxd.start()
    relay.wait_for_log("cannot connect to Kafka within 0.5 s")
    assert "Connection refused" in relay.log
    wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker")
    proxy.restore()
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(broker.ids(writer.topic))


@pytest.mark.tsan
def test_a_silent_connection_is_replaced(broker, proxy, outboxd, writer):
    writer.write(30, keys=10)
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    proxy.blackhole(new_connections=False)
    writer.write(300, keys=10)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert "no acknowledgement from Kafka within 2 s" in relay.log
    writer.check(broker.ids(writer.topic), max_duplicates=None)


def test_sigterm_does_not_wait_for_a_silent_broker(broker, proxy, outboxd, writer):
    outboxd.transport(timeout="1h", connect_timeout="1h", **{"kafka.debug": "msg"})
    writer.write()
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    proxy.blackhole()
    writer.write(7, payload="x" * 100_000)
    wait_for(lambda: relay.log.count("Produce MessageSet") > 1, "the request")
    assert relay.stop(timeout=20) == 0
    proxy.cut()
    proxy.restore()
    outboxd.drain()
    writer.check(broker.ids(writer.topic), max_duplicates=None)


def test_a_topic_that_the_broker_creates_costs_no_attempt(broker, proxy, outboxd, writer):
    outboxd.transport(timeout="60s", **{"kafka.topic.metadata.propagation.max.ms": 30000})
    writer.topic = unique_name("fresh")
    writer.write(20, keys=2)
    outboxd.drain()
    writer.check(broker.ids(writer.topic))


@pytest.mark.parametrize("events, partitions", [(300, 3), pytest.param(1200, 24, marks=pytest.mark.soak)])
def test_a_quota_is_no_outage(broker, outboxd, writer, events, partitions):
    writer.topic = broker.create_topic(partitions=partitions)
    broker.limit_producer(writer.topic, 200_000)
    outboxd.transport(plugin="kafka", brokers=broker.bootstrap, timeout="4s", **{"kafka.client.id": writer.topic})
    writer.write(events, keys=100, payload="x" * 12_000)
    log = outboxd.drain(timeout=200).stderr
    assert "no acknowledgement" not in log and "quota" in log
    writer.check(broker.ids(writer.topic))


def test_a_refusal_of_a_retry_may_hide_an_arrival(broker, proxy, outboxd, writer):
    outboxd.transport(timeout="1h", connect_timeout="1h", on_unknown="dead_letter", **{"kafka.debug": "protocol"})
    writer.write()
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    proxy.blackhole()
    requests = relay.log.count("Sent ProduceRequest")
    [event] = writer.write()
    wait_for(lambda: relay.log.count("Sent ProduceRequest") > requests, "the request")
    broker.configure_topic(writer.topic, {"message.timestamp.before.max.ms": 0})  # Refuses what was made earlier.
    proxy.cut()
    proxy.restore()
    outboxd.wait_for_status(dead_letters=1)
    assert [(letter["id"], letter["class"]) for letter in outboxd.dead_letters()] == [(event, "unknown")]


@pytest.mark.soak
@pytest.mark.timeout(600)
@pytest.mark.parametrize("batch_size", [10000, 2], ids=["usual batches", "several requests of a partition at once"])
def test_order_holds_on_a_cluster_whose_leaders_change(outboxd, writer, batch_size):
    """Keys move between topics, and some meet a refused event, while each node in turn is stopped or killed."""
    chance = random.Random(batch_size)
    settings = {"max.message.bytes": 100_000, "message.timestamp.type": "LogAppendTime"}
    with Kafka(nodes=3) as cluster:
        # The third topic refuses every request, retriably, while a node is away.
        topics = [cluster.create_topic(config={**settings, "min.insync.replicas": least}) for least in (2, 2, 3)]
        outboxd.transport(**{**IMPATIENT, "brokers": cluster.bootstrap, "timeout": "10s", "connect_timeout": "2s",
                             "kafka.batch.num.messages": batch_size})
        outboxd.start()
        refused, held, written = [], [], {}

        def insert(connection, events):
            written.update((event.id, number) for number, event in enumerate(events, len(written)))
            insert_native(connection, events)

        writer.insert = insert

        def write_a_round():
            batch = writer.begin()
            for _ in range(6):
                batch.write(chance.randint(1, 60), f"moving{chance.randrange(3)}", topic=chance.choice(topics[:2]))
            batch.write(5, f"strict{chance.randrange(20)}", topic=topics[2])
            key, topic = unique_name("poisoned"), chance.choice(topics[:2])
            batch.write(chance.randint(0, 20), key, topic=topic)
            if chance.random() < 0.3:
                refused.extend(batch.write(1, key, topic=topic, payload="x" * 150_000))
                held.extend(batch.write(20, key, topic=topic) + batch.write(5, key, topic=chance.choice(topics)))
            batch.commit()
            batch.connection.close()

        def write_until(condition, what):
            wait_for(lambda: write_a_round() or condition(), what, 120)

        def leaders():
            return {leader for topic in topics for leader in cluster.leaders(topic).values()}

        def in_sync():
            partitions = [each for topic in topics
                          for each in cluster.admin.list_topics(topic, timeout=60).topics[topic].partitions.values()]
            return all(len(each.isrs) == 3 for each in partitions)

        for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
            node = cluster.nodes[cluster.leaders(topics[0])[0] - 1]
            write_until(lambda: outboxd.status()["pending"] < 400, "the relay to keep up")
            node.process.send_signal(number)
            write_until(lambda: not node.process.running and not leaders() & {node.id, -1}, "new leaders")
            cluster.start(node)
            write_until(in_sync, "the node to catch up")

        outboxd.wait_for_status(120, pending=0)
        assert refused and {letter["id"] for letter in outboxd.dead_letters()} == set(refused)
        records = [record for topic in topics for record in cluster.read(topic)]
    assert not {record.id for record in records} & set(held)
    for topic in topics:
        writer.check([record.id for record in records if record.topic == topic], max_duplicates=None,
                     excused=writer.ledger.committed_ids)
    # Across topics the brokers' clock is the only witness, and it cannot order events of one millisecond.
    by_append_time = sorted(records, key=lambda record: (record.timestamp_ms, written[record.id]))
    writer.check([record.id for record in by_append_time], max_duplicates=None, excused=refused + held)
