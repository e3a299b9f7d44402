"""`format = cloudevents` as the CloudEvents SDK reads it from each transport, and `format = debezium` on Kafka."""

from datetime import datetime

import pytest

from support.endpoint import Endpoint
from support.node import run_node

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
PAYLOAD = '{"total":  1.50}'
READ_EVENT = """([binding, message]) => {
    const event = require('cloudevents')[binding].toEvent(message);
    event.validate();
    return event;
}"""


@pytest.fixture
def deliver(outboxd, db, writer):
    """Sends one event as a CloudEvent, and returns the attributes that it should have."""
    def through(topic, **transport):
        outboxd.transport(format="cloudevents", **transport)
        [event] = writer.write(topic=topic, key="ord_782", type="OrderConfirmed", payload=PAYLOAD,
                               headers={"traceparent": TRACE, "correlation-id": "c1", "ce-tenant": "acme"})
        db.execute("UPDATE outboxd.outbox SET created_at = '2024-02-29 12:30:15.25+03'")
        outboxd.drain()
        return {"specversion": "1.0", "id": event, "source": f"/outboxd/{topic}", "type": "OrderConfirmed",
                "subject": "ord_782", "partitionkey": "ord_782", "traceparent": TRACE, "correlationid": "c1",
                "tenant": "acme", "datacontenttype": "application/json", "data": {"total": 1.5}}
    return through


def assert_sdk_reads(binding, message, expected):
    event = run_node(READ_EVENT, [binding, message])
    assert {name: event.get(name) for name in expected} == expected
    assert datetime.fromisoformat(event["time"]) == datetime.fromisoformat("2024-02-29T09:30:15.25Z")


def test_cloudevents_over_kafka(deliver, kafka):
    topic = kafka.create_topic()
    expected = deliver(topic, plugin="kafka", brokers=kafka.bootstrap)
    [record] = kafka.read(topic)
    headers = {name: value.decode() for name, value in record.headers.items()}
    assert (record.value.decode(), headers["traceparent"], headers["correlation-id"]) == (PAYLOAD, TRACE, "c1")
    assert_sdk_reads("Kafka", {"headers": headers, "key": record.key.decode(), "value": PAYLOAD}, expected)


def test_cloudevents_over_http(deliver):
    with Endpoint() as endpoint:
        expected = deliver("orders", plugin="http", url=endpoint.url)
    [request] = endpoint.requests
    assert (request.body.decode(), request.headers["traceparent"]) == (PAYLOAD, TRACE)
    assert_sdk_reads("HTTP", {"headers": dict(request.headers), "body": PAYLOAD}, expected)


def test_cloudevents_over_amqp(deliver, rabbitmq):
    """The SDK has no AMQP binding, so it gets the same attributes under HTTP's prefix."""
    queue = rabbitmq.create_queue()
    expected = deliver(queue, plugin="amqp", url=rabbitmq.url)
    [message] = rabbitmq.take(queue)
    properties = message.properties
    assert (message.body.decode(), properties.correlation_id, properties.headers["traceparent"]) == (
        PAYLOAD, "c1", TRACE)
    headers = {name.replace("cloudEvents_", "ce-"): value for name, value in properties.headers.items()
               if name.startswith("cloudEvents_")}
    assert_sdk_reads("HTTP", {"headers": {**headers, "content-type": properties.content_type}, "body": PAYLOAD},
                     expected)


def test_debezium_converts_key_and_value_separately(outboxd, kafka, writer):
    writer.topic = kafka.create_topic(partitions=1)
    outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="debezium", key_converter="json-schema",
                      value_converter="json")
    ids = writer.write(key="42", type="Placed", payload='{"a": "😀"}') + writer.write(key="42", payload=None)
    outboxd.drain()
    key = b'{"schema":{"type":"string","optional":false},"payload":"42"}'
    assert [(record.id, record.key, record.value, "type" in record.headers) for record in kafka.read(writer.topic)] == [
        (ids[0], key, br'"{\"a\": \"\uD83D\uDE00\"}"', False), (ids[1], key, b"null", False)]


def test_a_converted_key_is_still_held_by_its_dead_letter(outboxd, kafka, writer):
    writer.topic = kafka.create_topic()
    outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="debezium", key_converter="json")
    [culprit] = writer.write(key="k", payload="x" * 1_100_000)
    writer.write(key="k")
    outboxd.drain(expect=1)
    assert [(letter["id"], letter["key"]) for letter in outboxd.dead_letters()] == [(culprit, "k")]
    assert kafka.ids(writer.topic) == []


def test_cloudevents_attributes_are_made_valid_or_refused(outboxd, kafka, writer):
    writer.topic = kafka.create_topic()
    outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="cloudevents")
    writer.write(payload="<a/>", headers={"ce-datacontenttype": "text/xml", "ce-time": "2026-03-01 13:20:30.5+03"})
    names = ("ce-tenant-id", "ce_data", "ce-time")
    refused = {name: writer.write(key=name, headers={name: "soon"})[0] for name in names}
    outboxd.drain(expect=1)

    [record] = kafka.read(writer.topic)
    assert (record.headers["content-type"], record.headers["ce_time"]) == (b"text/xml", b"2026-03-01T10:20:30.500000Z")
    assert "ce_datacontenttype" not in record.headers
    for name, event in refused.items():
        assert f"the header {name} " in outboxd.run("show", event).stdout
