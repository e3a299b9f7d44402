"""The Kafka transport against a healthy broker: what records look like, and what happens to those it refuses."""

import subprocess

import pytest

from support import HOST, free_port, holds_for, unique_name, wait_for


@pytest.fixture(autouse=True)
def transport(outboxd, kafka):
    outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, backoff_base="20ms", backoff_cap="100ms")


@pytest.fixture
def topic(kafka, writer):
    writer.topic = kafka.create_topic(partitions=6)
    return writer.topic


def java_partition(key, partitions):
    """Kafka's Utils.murmur2, so that the expectation does not come from librdkafka."""
    prime, mask = 0x5BD1E995, 0xFFFFFFFF
    whole = len(key) - len(key) % 4
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start:start + 4], "little") * prime & mask
        state = (state * prime ^ (word ^ word >> 24) * prime) & mask
    if key[whole:]:
        state = (state ^ int.from_bytes(key[whole:], "little")) * prime & mask
    state = (state ^ state >> 13) * prime & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions


def test_a_record_carries_key_payload_and_headers(outboxd, kafka, writer, topic):
    own = {"traceparent": "00-abc-def-01", "Content-Type": "text/plain", "id": "forged", "Message-Id": "forged"}
    [text] = writer.write(key="şipariş", payload='{"n":  1.10}', type="Placed", headers=own)
    [binary] = writer.write(key=None, payload=b"\0\xff")
    [empty] = writer.write(key="", payload="")
    [tombstone] = writer.write(key="gone", payload=None)
    outboxd.drain()

    records = {record.id: record for record in kafka.read(topic)}
    assert {event: (record.key, record.value) for event, record in records.items()} == {
        text: ("şipariş".encode(), b'{"n":  1.10}'), binary: (None, b"\0\xff"), empty: (b"", b""),
        tombstone: (b"gone", None)}
    assert records[text].headers == {"id": text.encode(), "message-id": text.encode(), "type": b"Placed",
                                     "traceparent": b"00-abc-def-01", "content-type": b"text/plain"}
    assert set(records[binary].headers) == {"id", "message-id"}


def test_kcat_reads_a_record(outboxd, kafka, writer, topic):
    [event] = writer.write(key="k", payload="hello")
    outboxd.drain()
    kcat = subprocess.run(["kcat", "-C", "-e", "-q", "-b", kafka.bootstrap, "-t", topic, "-X", "fetch.wait.max.ms=10",
                           "-f", "%k|%s|%h"], capture_output=True, text=True, check=True, timeout=60)
    assert kcat.stdout == f"k|hello|id={event},message-id={event}"


def test_keys_are_partitioned_as_java_does(outboxd, kafka, writer, topic):
    assert java_partition(b"foobar", 1 << 31) == -790332482 & 0x7FFFFFFF  # From Kafka's own tests.
    writer.write(2000, key="müşteri-", keys=100)
    writer.write(3, key="")
    outboxd.drain()
    placed = {(record.key, record.partition) for record in kafka.read(topic)}
    assert len(placed) == 101
    assert placed == {(key, java_partition(key, 6)) for key, _ in placed}


@pytest.mark.tsan
def test_hot_keys_many_keys_and_no_key_arrive_once_and_in_order(outboxd, kafka, writer, topic):
    writer.write(5000, key="hot")
    writer.write(5000, keys=1000)
    writer.write(1000, key=None)
    outboxd.drain()
    writer.check(kafka.ids(topic))


def stored_batches(kafka, topic):
    """The codec and the number of records of each batch in the broker's log."""
    log = (kafka.directory / "node1" / f"{topic}-0" / f"{0:020}.log").read_bytes()
    while log:
        yield log[22] & 7, int.from_bytes(log[57:61], "big")
        log = log[12 + int.from_bytes(log[8:12], "big"):]


def test_a_hot_key_goes_in_batches_after_its_first_event(outboxd, kafka, writer):
    writer.topic = kafka.create_topic(partitions=1)
    writer.write(2000)
    outboxd.drain()
    sizes = [records for _, records in stored_batches(kafka, writer.topic)]
    assert sizes[0] == 1 and sum(sizes) == 2000 and len(sizes) < 2000


@pytest.mark.parametrize("codec, number", [("gzip", 1), ("snappy", 2), ("lz4", 3), ("zstd", 4)])
def test_compression(outboxd, kafka, writer, codec, number):
    writer.topic = kafka.create_topic(partitions=1)
    outboxd.transport(**{"kafka.compression.type": codec})
    writer.write(20, payload="la" * 1000)
    outboxd.drain()
    assert {codec for codec, _ in stored_batches(kafka, writer.topic)} == {number}
    writer.check(kafka.ids(writer.topic))


def test_a_receipt_names_partition_and_offset(outboxd, db, kafka, writer, topic):
    outboxd.transport(keep_delivered="1h")
    writer.write(2)
    outboxd.drain()
    last = kafka.read(topic)[-1]
    kept = db.value("SELECT delivered::text FROM outboxd.delivered WHERE id::text = %s", [last.id])
    assert f"partition {last.partition}, offset 1" in kept


@pytest.mark.parametrize("warm", [False, True], ids=["new producer", "pipelining producer"])
@pytest.mark.parametrize("limit, size", [(5_000_000, 1_100_000), (100_000, 200_000), (2000, 3000)],
                         ids=["client's limit", "topic's limit", "topic's limit below a batch"])
def test_nothing_overtakes_an_oversized_event(outboxd, kafka, writer, limit, size, warm):
    writer.topic = kafka.create_topic(partitions=1, config={"max.message.bytes": limit})
    outboxd.transport(max_attempts=1)  # So that any charge shows as a dead letter.
    outboxd.start()
    if warm:
        writer.write()
        outboxd.wait_for_status(pending=0)
    batch = writer.begin()
    batch.write(100, key="before", keys=10)
    batch.write(2 if warm else 0, key="bad")
    [culprit] = batch.write(key="bad", payload="x" * size)
    behind = batch.write(2, key="bad")
    batch.write(100, key="after", keys=10)
    batch.commit()
    outboxd.wait_for_status(pending=0, dead_letters=1, held=2)

    [letter] = outboxd.dead_letters()
    assert (letter["id"], letter["class"]) == (culprit, "rejected") and "max.message.bytes" in letter["error"]
    arrived = kafka.ids(writer.topic)
    assert not set(behind) & set(arrived)
    writer.check(arrived, excused=[culprit, *behind])


@pytest.mark.parametrize("warm", [False, True], ids=["new producer", "pipelining producer"])
def test_nothing_overtakes_a_refusal_from_a_later_request(outboxd, kafka, writer, warm):
    """With one record in a request, those behind the culprit are on the wire before its refusal is back."""
    writer.topic = kafka.create_topic(partitions=1, config={"max.message.bytes": 2000})
    outboxd.transport(**{"kafka.batch.num.messages": 1, "kafka.linger.ms": 20})
    batch = writer.begin()
    before = batch.write(3 if warm else 0)
    batch.write(payload="x" * 3000)
    batch.write(10)
    batch.commit()
    outboxd.drain(expect=1)
    assert kafka.ids(writer.topic) == before


@pytest.mark.tsan
def test_a_fatal_producer_error_costs_no_event(outboxd, kafka, writer):
    """Each event fits and their batch does not. librdkafka's producer does not survive that refusal."""
    writer.topic = kafka.create_topic(partitions=2, config={"max.message.bytes": 5000})
    outboxd.transport(max_attempts=1, **{"kafka.linger.ms": 20})
    writer.write(600, keys=3, payload="x" * 200)
    assert "refused a batch" in outboxd.drain().stderr
    writer.check(kafka.ids(writer.topic))


def test_only_the_record_that_the_broker_objects_to_is_rejected(outboxd, kafka, writer):
    writer.topic = kafka.create_topic(partitions=1, config={"cleanup.policy": "compact"})
    outboxd.transport(max_attempts=1, **{"kafka.linger.ms": 20})
    writer.write(50, key="before", keys=50)
    keyless = writer.write(3, key=None)
    writer.write(50, key="after", keys=50)
    outboxd.drain(expect=1)
    assert {(letter["id"], letter["class"]) for letter in outboxd.dead_letters()} == {
        (event, "rejected") for event in keyless}
    writer.check(kafka.ids(writer.topic), excused=keyless)


@pytest.mark.parametrize("name", ["no spaces", "ü", "x" * 250])
def test_an_impossible_topic_name_is_rejected(outboxd, writer, name):
    writer.write(topic=name)
    outboxd.drain(expect=1)
    [letter] = outboxd.dead_letters()
    assert letter["class"] == "rejected" and "invalid topic name" in letter["error"]


def test_an_unknown_topic_holds_up_only_its_own_keys(outboxd, kafka, writer, topic):
    missing = unique_name("missing")
    outboxd.transport(max_attempts=1000, breaker_threshold=2, **{"kafka.topic.metadata.propagation.max.ms": 0})
    writer.write(20, key="waits", keys=10, topic=missing)
    moved = writer.write(key="waits0")
    relay = outboxd.start()
    relay.wait_for_log("Unknown topic")
    others = writer.write(100, key="flows", keys=10)
    wait_for(lambda: set(kafka.ids(topic)) == set(others), "the other keys")
    assert outboxd.status()["transports"]["main"]["breaker"] == "closed"
    holds_for(0.2, lambda: moved[0] not in kafka.ids(topic), "a key waits across topics")

    kafka.create_topic(missing)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(kafka.ids(missing) + kafka.ids(topic))


def test_an_unknown_topic_spends_attempts(outboxd, writer):
    outboxd.transport(max_attempts=2, timeout="2s")
    writer.write(2, topic=unique_name("missing"))
    outboxd.drain(expect=1)
    [letter] = outboxd.dead_letters()
    assert letter["attempts"] == 2 and "create the topic" in letter["error"]


def test_a_topic_that_is_deleted_and_created_again_gets_the_later_events(outboxd, kafka, writer, topic):
    outboxd.transport(max_attempts=1000)
    earlier = writer.write(50, keys=5)
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    kafka.admin.delete_topics([topic], operation_timeout=60)[topic].result()
    wait_for(lambda: topic not in kafka.admin.list_topics(timeout=60).topics, "the topic to go")
    writer.write(50, keys=5)
    relay.wait_for_log("create the topic")
    kafka.create_topic(topic)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(kafka.ids(topic), excused=earlier)


def test_a_small_client_queue_only_slows_things_down(outboxd, kafka, writer, topic):
    outboxd.transport(max_attempts=1, **{"kafka.queue.buffering.max.messages": 5})
    writer.write(200, keys=20)
    outboxd.drain()
    writer.check(kafka.ids(topic))


def test_properties_that_break_a_promise_are_refused_by_name(outboxd):
    for name, value in [("acks", 0), ("acks", 1), ("request.required.acks", 1), ("topic.acks", 0),
                        ("enable.idempotence", "false"), ("enable.gapless.guarantee", "false"), ("retries", 0),
                        ("message.timeout.ms", 1000), ("delivery.timeout.ms", 1000), ("partitioner", "random"),
                        ("transactional.id", "t"), ("delivery.report.only.error", "true"), ("no.such.property", 1),
                        ("compression.type", "rar")]:
        outboxd.transport(**{f"kafka.{name}": value})
        assert f"kafka.{name}" in outboxd.run("run", "--drain", expect=2).stderr
        outboxd.transport(**{f"kafka.{name}": None})
    outboxd.transport(**{"kafka.acks": -1, "kafka.enable.idempotence": "true"})
    outboxd.drain()


def test_check_asks_a_broker(outboxd):
    outboxd.run("check")
    outboxd.transport(brokers=f"{HOST}:{free_port()}", connect_timeout="500ms")
    result = outboxd.run("check", expect=1)
    assert "Connection refused" in result.stdout + result.stderr


@pytest.mark.parametrize("converter, keys", [
    ("string", [b"order-1", b"\0\xff\xab"]), ("json", [b'"b3JkZXItMQ=="', b'"AP+r"']),
    ("json-schema", [b'{"schema":{"type":"bytes","optional":false},"payload":"%s"}' % text
                     for text in (b"b3JkZXItMQ==", b"AP+r")])])
def test_a_bytea_key_keeps_its_bytes(outboxd, db, kafka, topic, converter, keys):
    db.execute("CREATE TABLE events (id bigserial PRIMARY KEY, key bytea NOT NULL, payload text)")
    outboxd.transport(format="debezium", key_converter=converter)
    outboxd.configure({"outbox events": {"table": "events", "topic": topic, "key_column": "key"}})
    outboxd.init()
    db.execute("INSERT INTO events (key, payload) VALUES ('order-1', '1'), ('\\x00ffab', '2')")
    outboxd.drain()
    assert {(record.key, record.partition) for record in kafka.read(topic)} == {
        (key, java_partition(key, 6)) for key in keys}


@pytest.mark.parametrize("section, settings, complaint", [
    ("transport main", {"kafka.max.in.flight": 10}, "max.in.flight"),
    ("transport main", {"kafka.security.protocol": "sasl_plaintext", "kafka.sasl.mechanism": "PLAIN"}, "sasl.username"),
    ("transport main", {"kafka.security.protocol": "ssl", "kafka.ssl.ca.location": "absent.pem"}, "ssl.ca.location"),
    ("inbox in", {"kafka.max.poll.interval.ms": 1000}, "max.poll.interval.ms"),
    ("inbox in", {"topics": "__consumer_offsets"}, "Kafka's own topic"),
])
def test_settings_that_make_no_client_are_refused_offline(outboxd, kafka, section, settings, complaint):
    outboxd.configure({"inbox in": {"plugin": "kafka", "brokers": kafka.bootstrap, "topics": "a", "group": "g"}})
    outboxd.run("check", "--offline")
    outboxd.configure({section: settings})
    assert complaint in outboxd.run("check", "--offline", expect=2).stderr
