"""The AMQP transport against a healthy RabbitMQ, read back with pika."""

import struct
import time

import pika
import pytest
from pika import spec

from support import TcpProxy, free_port, holds_for, unique_name, wait_for
from support.scripted_broker import ScriptedBroker

QUICK = {"backoff_base": "20ms", "backoff_cap": "100ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms"}


@pytest.fixture
def queue(rabbitmq, outboxd, writer):
    writer.topic = rabbitmq.create_queue()
    outboxd.transport(plugin="amqp", url=rabbitmq.url, **QUICK)
    return writer.topic


def take_ids(rabbitmq, queue):
    return [message.id for message in rabbitmq.take(queue)]


def bound_exchange(rabbitmq, queue, pattern="#"):
    exchange = unique_name("exchange")
    with rabbitmq.channel() as channel:
        channel.exchange_declare(exchange, "topic", durable=True)
        channel.queue_bind(queue, exchange, pattern)
    return exchange


def test_an_event_becomes_a_persistent_message(rabbitmq, queue, outboxd, writer):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    payload = '{"n": 9007199254740993,   "şehir": 1.10}'
    [event] = writer.write(key="ord_782", type="OrderConfirmed", payload=payload, headers={
        "Content-Type": "application/json", "correlation-id": "c-1", "traceparent": trace, "note": "a\r\nb"})
    outboxd.drain()

    [message] = rabbitmq.take(queue)
    properties = message.properties
    assert (message.id, message.exchange, message.body) == (event, "", payload.encode())
    assert (properties.delivery_mode, properties.type) == (2, "OrderConfirmed")
    assert (properties.content_type, properties.correlation_id) == ("application/json", "c-1")
    assert properties.headers == {"outbox-key": "ord_782", "traceparent": trace, "note": "a\r\nb"}
    assert abs(properties.timestamp - time.time()) < 240


def test_bodies_arrive_unchanged(rabbitmq, queue, outboxd, writer):
    one_frame = 131072 - 8
    bodies = [None, b"", bytes(range(256)), b"a" * one_frame, b"b" * (one_frame + 1), b"c" * 3_000_000]
    for body in bodies:
        writer.write(payload=body)
    outboxd.drain()
    assert [message.body for message in rabbitmq.take(queue)] == [body or b"" for body in bodies]


def test_cloudevents_use_the_binary_mode(rabbitmq, queue, outboxd, writer):
    outboxd.transport(format="cloudevents")
    [event] = writer.write(type="OrderConfirmed", payload="{}", headers={"content-type": "application/json"})
    outboxd.drain()

    [message] = rabbitmq.take(queue)
    expected = {"cloudEvents_specversion": "1.0", "cloudEvents_id": event, "cloudEvents_type": "OrderConfirmed"}
    assert expected.items() <= message.properties.headers.items()
    assert (message.properties.content_type, message.body) == ("application/json", b"{}")


@pytest.mark.tsan
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_keys_keep_their_order(rabbitmq, outboxd, writer, kind):
    writer.topic = rabbitmq.create_queue(arguments={"x-queue-type": kind})
    outboxd.transport(plugin="amqp", url=rabbitmq.url)
    writer.write(200, keys=40)
    outboxd.drain()
    writer.check(take_ids(rabbitmq, writer.topic))


def test_exchange_and_routing_key_are_templates(rabbitmq, queue, outboxd, writer):
    exchange = bound_exchange(rabbitmq, queue)
    outboxd.transport(exchange="{header.exchange}", routing_key="{type}.{key}")
    writer.write(key="k 1", type="paid", headers={"exchange": exchange})
    [lacking] = writer.write(key="other")
    outboxd.drain(expect=1)

    assert [(message.exchange, message.routing_key) for message in rabbitmq.take(queue)] == [(exchange, "paid.k 1")]
    assert [letter["id"] for letter in outboxd.dead_letters()] == [lacking]


def test_an_unroutable_event_fails_alone_and_arrives_once_bound(rabbitmq, queue, outboxd, writer):
    exchange = bound_exchange(rabbitmq, queue, "bound")
    outboxd.transport(exchange=exchange, max_attempts=10000)
    transaction = writer.begin()
    transaction.write(key="opener", topic="bound")
    first, middle, last = (transaction.write(key=key, topic=topic)[0]
                           for key, topic in [("a", "bound"), ("b", "unbound"), ("c", "bound")])
    transaction.commit()
    outboxd.start()

    wait_for(lambda: "unroutable" in outboxd.run("show", middle).stdout, "the cause is shown")
    outboxd.wait_for_status(pending=1, dead_letters=0)
    arrived = take_ids(rabbitmq, queue)
    assert arrived[1:] == [first, last]
    assert outboxd.status()["transports"]["main"]["breaker"] == "closed"

    with rabbitmq.channel() as channel:
        channel.queue_bind(queue, exchange, "unbound")
    outboxd.wait_for_status(pending=0)
    writer.check(arrived + take_ids(rabbitmq, queue))


def test_nothing_overtakes_an_event_that_a_full_queue_refuses(rabbitmq, outboxd, writer):
    writer.topic = rabbitmq.create_queue(arguments={"x-max-length": 5, "x-overflow": "reject-publish"})
    outboxd.transport(plugin="amqp", url=rabbitmq.url, max_attempts=10000, **QUICK)
    events = writer.write(12)
    outboxd.start()
    wait_for(lambda: "nack" in outboxd.run("show", events[5]).stdout, "the sixth is refused")

    arrived = []
    wait_for(lambda: arrived.extend(take_ids(rabbitmq, writer.topic)) or len(arrived) >= 12, "all have arrived")
    writer.check(arrived)


def test_what_amqp_cannot_carry_is_rejected_unsent(rabbitmq, queue, outboxd, writer):
    cases = [
        ("headers are too large", {"headers": {"big": "x" * 200_000}}),
        ("name of a header", {"headers": {"n" * 256: "v"}}),
        ("has no name", {"headers": {"": "v"}}),
        ("BCC", {"headers": {"BCC": "elsewhere"}}),
        ("routing key", {"topic": "t" * 256}),
        ("the type", {"type": "t" * 256}),
        ("correlation-id", {"headers": {"correlation-id": "c" * 256}}),
    ]
    causes = {writer.write(key=cause, **fields)[0]: cause for cause, fields in cases}
    writer.write(headers={"n" * 255: "x" * 130_000}, type="t" * 255)
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.transport(url=rabbitmq.url_for(proxy.port))
        outboxd.drain(expect=1)

    errors = {letter["id"]: letter["error"] for letter in outboxd.dead_letters()}
    assert errors.keys() == causes.keys()
    assert all(causes[event] in error for event, error in errors.items()), errors
    writer.check(take_ids(rabbitmq, queue), excused=causes)
    assert proxy.accepted == 1


def test_without_its_only_exchange_the_transport_waits(rabbitmq, queue, outboxd, writer):
    exchange = unique_name("exchange")
    outboxd.transport(exchange=exchange, max_attempts=1, retry_for="1ms")
    checked = outboxd.run("check", expect=1)
    assert "no exchange" in checked.stdout + checked.stderr
    writer.write(20, keys=10)
    outboxd.start()
    wait_for(lambda: "no exchange" in outboxd.run("status").stdout, "status names the cause")

    with rabbitmq.channel() as channel:
        # Bound in the same instant as it is made, through an alternate exchange.
        channel.exchange_declare(exchange, "topic", arguments={"alternate-exchange": bound_exchange(rabbitmq, queue)})
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(take_ids(rabbitmq, queue))
    outboxd.run("check")


def test_an_exchange_deleted_in_use_charges_only_its_events(rabbitmq, queue, outboxd, writer):
    kept, doomed = bound_exchange(rabbitmq, queue), bound_exchange(rabbitmq, queue)
    outboxd.transport(exchange="{type}", max_attempts=1)
    writer.write(key="a", type=kept)
    writer.write(key="b", type=doomed)
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    with rabbitmq.channel() as channel:
        channel.exchange_delete(doomed)

    transaction = writer.begin()
    transaction.write(40, "before", keys=20, type=kept)
    culprits = transaction.write(key="culprit", type=doomed)
    transaction.write(40, "after", keys=20, type=kept)
    transaction.commit()
    outboxd.wait_for_status(pending=0, dead_letters=1)

    assert "one by one" in relay.log
    assert [letter["id"] for letter in outboxd.dead_letters()] == culprits
    writer.check(take_ids(rabbitmq, queue), max_duplicates=20, excused=culprits)


def test_the_late_refusal_of_a_message_is_not_charged_to_the_next(outboxd, writer):
    with ScriptedBroker() as broker:
        outboxd.transport(plugin="amqp", url=broker.url, **QUICK)
        writer.write()
        outboxd.start()
        broker.accept_login()
        channel = broker.read_until(spec.Basic.Qos)
        broker.send(0, spec.Connection.Blocked("low on memory"))
        wait_for(lambda: "blocked" in outboxd.run("status").stdout, "the first message is given up")

        broker.send(0, spec.Connection.Unblocked())
        assert broker.read_until(spec.Basic.Qos) == channel
        # The first message's Qos has had no answer, so this is about that one.
        broker.send(channel, spec.Channel.Close(406, "PRECONDITION_FAILED", 60, 40))
        broker.send(broker.read_until(spec.Basic.Qos), spec.Basic.Ack(1))
        outboxd.wait_for_status(pending=0, dead_letters=0)


def test_a_silent_connection_is_replaced_after_the_timeout(rabbitmq, queue, outboxd, writer):
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.transport(url=rabbitmq.url_for(proxy.port), timeout="2s", heartbeat="10min", max_attempts=1)
        writer.write()
        outboxd.start()
        outboxd.wait_for_status(pending=0)
        proxy.blackhole(new_connections=False)
        writer.write(20, keys=5)
        outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(take_ids(rabbitmq, queue))


def test_heartbeats_keep_an_idle_connection_and_expose_a_silent_one(rabbitmq, queue, outboxd, writer):
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.transport(url=rabbitmq.url_for(proxy.port), timeout="10min", heartbeat="1s")
        writer.write()
        relay = outboxd.start()
        outboxd.wait_for_status(pending=0)
        holds_for(3.5, lambda: relay.running)
        writer.write()
        outboxd.wait_for_status(pending=0)
        assert proxy.accepted == 1

        proxy.blackhole(new_connections=False)
        writer.write()
        outboxd.wait_for_status(pending=0)
    writer.check(take_ids(rabbitmq, queue))


def test_a_publish_stuck_in_a_full_socket_is_given_up(rabbitmq, queue, outboxd, writer):
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.configure({"outboxd": {"memory_limit": "256MB"}})
        outboxd.transport(url=rabbitmq.url_for(proxy.port), timeout="3s", heartbeat="1s", max_attempts=1)
        writer.write()
        relay = outboxd.start()
        outboxd.wait_for_status(pending=0)
        relay.freeze()
        writer.write(payload=b"x" * 20_000_000)
        proxy.blackhole(new_connections=False)
        relay.thaw()
        outboxd.wait_for_status(pending=0, dead_letters=0, timeout=60)
    writer.check(take_ids(rabbitmq, queue), max_duplicates=None)


def test_several_hosts_take_over_from_each_other(rabbitmq, queue, outboxd, writer):
    with TcpProxy(rabbitmq.port) as silent, TcpProxy(rabbitmq.port) as first, TcpProxy(rabbitmq.port) as second:
        silent.blackhole()
        urls = [rabbitmq.url_for(port) for port in (free_port(), silent.port, first.port, second.port)]
        outboxd.transport(url=", ".join(urls), connect_timeout="1s")
        writer.write(10, keys=5)
        outboxd.start()
        outboxd.wait_for_status(pending=0)
        assert first.accepted or second.accepted

        used = first if first.accepted else second
        used.refuse()
        writer.write(10, keys=5)
        outboxd.wait_for_status(pending=0, dead_letters=0)
        assert silent.accepted and first.accepted and second.accepted
    writer.check(take_ids(rabbitmq, queue))


@pytest.mark.parametrize("fault", ["cannot connect", "ACCESS_REFUSED"])
def test_the_password_stays_out_of_errors(rabbitmq, queue, outboxd, writer, fault):
    secret = "s3cret,marker"
    port = free_port() if fault == "cannot connect" else rabbitmq.port
    outboxd.transport(url=rabbitmq.url_for(port, f"guest:{secret}"), max_attempts=1, retry_for="1ms")
    [event] = writer.write()
    relay = outboxd.start()
    wait_for(lambda: fault in outboxd.run("status").stdout, "status names the cause")

    results = [outboxd.run("check", expect=1), outboxd.run("status", "--json"), outboxd.run("show", event)]
    assert "marker" not in relay.log + "".join(result.stdout + result.stderr for result in results)
    assert outboxd.dead_letters() == []


@pytest.mark.parametrize("settings, complaint", [
    ({"url": "amqp://user:mar/ker-marker@127.0.0.1"}, "percent-encode"),
    ({"url": "amqp://user:marker@127.0.0.1,127.0.0.2/"}, "whole URLs"),
    ({"url": "amqp://127.0.0.1, amqp://user:marker@127.0.0.1?heartbeat=1"}, "URL 2"),
    ({"url": "amqp://user:marker@127.0.0.1", "ca_file": "ca.pem"}, "amqps://"),
    ({"url": "amqps://127.0.0.1", "auth": "external"}, "cert_file"),
    ({"url": "amqp://127.0.0.1", "heartbeat": "0s"}, "heartbeat"),
    ({"url": "amqp://127.0.0.1", "exchange": "x" * 256}, "255"),
    ({"url": "amqp://127.0.0.1", "expiration": "5min"}, "whole number"),
])
def test_bad_settings_are_refused(bare_outboxd, settings, complaint):
    bare_outboxd.transport(plugin="amqp", **settings)
    result = bare_outboxd.run("check", "--offline", expect=2)
    assert complaint in result.stdout + result.stderr
    assert "marker" not in result.stdout + result.stderr


@pytest.mark.parametrize("layout", ["raw", "cloudevents"])
def test_numbers_and_booleans_keep_their_type(rabbitmq, queue, outboxd, writer, layout, monkeypatch):
    def decode(encoded, offset, decode_others=pika.data.decode_value):
        if encoded[offset:offset + 1] != b"d":  # pika rounds reals.
            return decode_others(encoded, offset)
        return struct.unpack_from(">d", encoded, offset + 1)[0], offset + 9

    monkeypatch.setattr(pika.data, "decode_value", decode)
    outboxd.transport(format=layout)
    headers = {"x-delay": 5000, "big": 2 ** 63 - 1, "low": -7, "rate": 0.1 + 0.2, "half": 0.5, "live": True,
               "test": False, "text": "5000"}
    writer.write(headers={**headers, "huge": 10 ** 30, "list": [1]})
    outboxd.drain()
    [message] = rabbitmq.take(queue)
    expected = {**headers, "huge": str(10 ** 30), "list": "[1]"}
    assert {name: repr(message.properties.headers[name]).rstrip("L") for name in expected} == {
        name: repr(value) for name, value in expected.items()}


def test_priority_and_expiration_are_templates(rabbitmq, queue, outboxd, writer):
    outboxd.transport(priority="{header.priority}", expiration="{header.ttl}")
    writer.write(headers={"priority": 7, "ttl": 3_600_000})
    writer.write()
    [wrong] = writer.write(headers={"priority": "high"})
    outboxd.drain(expect=1)
    assert [(message.properties.priority, message.properties.expiration) for message in rabbitmq.take(queue)] == [
        (7, "3600000"), (None, None)]
    assert "its priority is no whole number" in outboxd.run("show", wrong).stdout


@pytest.mark.parametrize("answer, mandatory", [
    (spec.Exchange.DeclareOk(), False),
    (spec.Channel.Close(406, "PRECONDITION_FAILED - inequivalent arg 'durable' for exchange 'later'", 40, 10), False),
    (spec.Channel.Close(403, "ACCESS_REFUSED - configure access to exchange 'later' refused", 40, 10), False),
    (spec.Channel.Close(406, "PRECONDITION_FAILED - inequivalent arg 'type' for exchange 'later'", 40, 10), True),
], ids=["delayed", "delayed and transient", "no permission", "ordinary"])
def test_a_message_for_a_delayed_exchange_is_not_mandatory(outboxd, writer, answer, mandatory):
    """The delayed-message exchange would return a mandatory message, and deliver it too."""
    with ScriptedBroker() as broker:
        outboxd.transport(plugin="amqp", url=broker.url, exchange="later")
        writer.write(headers={"x-delay": 5000})
        outboxd.start()
        broker.accept_login()
        broker.send(broker.read_until(spec.Channel.Open), spec.Channel.OpenOk())
        broker.send(broker.read_until(spec.Exchange.Declare), answer)
        broker.accept_login()
        channel = broker.read_until(spec.Basic.Publish)
        assert broker.last_method.mandatory == mandatory
        broker.send(channel, spec.Basic.Ack(1))
        outboxd.wait_for_status(pending=0, dead_letters=0)


def test_a_delay_does_not_hide_a_missing_binding(rabbitmq, queue, outboxd, writer):
    outboxd.transport(exchange=bound_exchange(rabbitmq, queue, "other"), max_attempts=1)
    [event] = writer.write(headers={"x-delay": 5000})
    outboxd.drain(expect=1)
    assert "unroutable" in outboxd.run("show", event).stdout


def test_a_slow_broker_is_not_a_silent_one(outboxd, writer):
    with ScriptedBroker() as broker:
        outboxd.transport(plugin="amqp", url=broker.url, timeout="3s")
        writer.write(13, key=None)
        relay = outboxd.start()
        broker.accept_login()
        broker.send(broker.read_until(spec.Basic.Publish), spec.Basic.Ack(1))
        shared = broker.read_until(spec.Basic.Publish)
        for tag in range(1, 13):
            time.sleep(0.35)
            broker.send(shared, spec.Basic.Ack(tag))
        outboxd.wait_for_status(pending=0)
    assert "silent" not in relay.log


def test_a_refused_login_is_tried_at_one_broker_only(rabbitmq, queue, outboxd, writer):
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.transport(url=", ".join([rabbitmq.url_for(proxy.port, "guest:wrong")] * 3))
        outboxd.run("check", expect=1)
        assert proxy.accepted == 1
