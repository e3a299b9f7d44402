"""The AMQP receiver, fed by pika."""

import decimal
import struct

import pika
import pytest

from support import RabbitMQ, TcpProxy, holds_for, wait_for


@pytest.fixture
def queue(request, rabbitmq, outboxd):
    name = rabbitmq.create_queue(arguments=getattr(request, "param", None))
    outboxd.configure({"inbox orders": {"plugin": "amqp", "url": rabbitmq.url, "queue": name}})
    return name


def publish(rabbitmq, queue, *messages, body=b"{}"):
    with rabbitmq.channel() as channel:
        channel.confirm_delivery()
        for properties in messages:
            channel.basic_publish("", queue, body, pika.BasicProperties(**properties))


def numbered(numbers):
    return [{"message_id": f"{number:04}", "headers": {"outbox-key": "k"}} for number in numbers]


def survey(rabbitmq, queue):
    with rabbitmq.channel() as channel:
        return channel.queue_declare(queue, passive=True).method


def wait_for_stored(db, count):
    wait_for(lambda: db.count("outboxd.inbox") == count, f"{count} stored messages")


def assert_all_acknowledged(rabbitmq, queue, relay):
    assert relay.stop() == 0
    wait_for(lambda: survey(rabbitmq, queue).consumer_count == 0, "the consumer is gone")
    assert rabbitmq.take(queue) == []


@pytest.mark.tsan
def test_messages_are_stored_once_and_acknowledged(rabbitmq, queue, outboxd, db):
    headers = {"outbox-key": "ord_1", "n": -7, "flag": True, "price": decimal.Decimal("1.25"), "": "nameless",
               "nested": {"a": 1}, "Authorization": "Bearer secret"}
    message = {"message_id": "m1", "type": "Paid", "correlation_id": "c1", "headers": headers}
    publish(rabbitmq, queue, message, message, {"message_id": "m2"}, body=b"x" * 300_000)
    relay = outboxd.start()
    wait_for_stored(db, 2)

    [(key, size, stored)] = db.rows("SELECT key, length(payload), headers FROM outboxd.inbox WHERE message_id = 'm1'")
    assert (key, size) == ("ord_1", 300_000)
    assert stored == {"exchange": "", "routing-key": queue, "type": "Paid", "correlation-id": "c1", "": "nameless",
                      "outbox-key": "ord_1", "n": "-7", "flag": "true", "price": "125e-2"}
    assert_all_acknowledged(rabbitmq, queue, relay)


def test_messages_without_an_id_are_quarantined_apart(rabbitmq, queue, outboxd, db):
    outboxd.configure({"inbox orders": {"id_header": "event-id"}})
    publish(rabbitmq, queue, {}, {}, {"headers": {"event-id": ""}}, {"headers": {"event-id": 17}})
    outboxd.start()
    wait_for_stored(db, 4)
    assert db.rows("SELECT message_id FROM outboxd.inbox WHERE quarantined_at IS NULL") == [("17",)]


@pytest.mark.private_postgres
@pytest.mark.parametrize("queue", [{"x-queue-type": "quorum", "x-delivery-limit": 1}], indirect=True)
def test_a_database_outage_spends_no_deliveries(rabbitmq, queue, outboxd, db):
    outboxd.configure({"inbox orders": {"prefetch": 10}})
    relay = outboxd.start()
    relay.wait_for_log("consuming")
    db.cluster.stop()
    publish(rabbitmq, queue, *numbered(range(30)))
    wait_for(lambda: survey(rabbitmq, queue).message_count == 20, "ten are delivered and unacknowledged")

    db.cluster.start()
    wait_for_stored(db, 30)
    assert relay.log.count("consuming") == 1
    assert_all_acknowledged(rabbitmq, queue, relay)


@pytest.mark.parametrize("queue", [{}, {"x-single-active-consumer": True}, {"x-queue-type": "quorum"}], indirect=True,
                         ids=["classic", "single-active", "quorum"])
def test_a_second_daemon_stands_by_and_takes_over(rabbitmq, queue, outboxd, db):
    first = outboxd.start()
    first.wait_for_log("consuming")
    outboxd.start().wait_for_log("standing by")
    publish(rabbitmq, queue, *numbered(range(30)))
    first.kill()
    publish(rabbitmq, queue, *numbered(range(30, 60)))
    wait_for_stored(db, 60)
    assert [int(number) for number, in db.rows("SELECT message_id FROM outboxd.inbox ORDER BY seq")] == [*range(60)]


def test_it_outlasts_a_silent_connection_and_a_deleted_queue(rabbitmq, queue, outboxd, db):
    with TcpProxy(rabbitmq.port) as proxy:
        outboxd.configure({"inbox orders": {"url": rabbitmq.url_for(proxy.port), "heartbeat": "1s"}})
        relay = outboxd.start()
        relay.wait_for_log("consuming")
        proxy.blackhole(new_connections=False)
        publish(rabbitmq, queue, *numbered([1]))
        wait_for_stored(db, 1)

        with rabbitmq.channel() as channel:
            channel.queue_delete(queue)
        checked = outboxd.run("check", expect=1)
        assert "no queue" in checked.stdout + checked.stderr
        publish(rabbitmq, rabbitmq.create_queue(queue), *numbered([2]))
        wait_for_stored(db, 2)


# One delivery is all that such a queue allows.
NO_REDELIVERY = {"x-queue-type": "quorum", "x-delivery-limit": 0}


@pytest.fixture(scope="module")
def impatient():
    """A broker whose limits are seconds: for a socket that is not read, and for an acknowledgement."""
    with RabbitMQ({"tcp_listen_options.send_timeout": 3000, "tcp_listen_options.send_timeout_close": "true",
                   "consumer_timeout": 8000}, "-rabbit channel_tick_interval 500") as node:
        yield node


def publish_quickly(rabbitmq, queue, count, size):
    with rabbitmq.channel() as channel:
        channel.tx_select()
        for properties in numbered(range(count)):
            channel.basic_publish("", queue, b"x" * size, pika.BasicProperties(**properties))
        channel.tx_commit()


def assert_stored_in_order(db, count):
    wait_for(lambda: db.count("outboxd.inbox") == count, f"{count} stored messages", 90)
    assert [int(number) for number, in db.rows("SELECT message_id FROM outboxd.inbox ORDER BY seq")] == [*range(count)]


@pytest.mark.private_postgres
def test_an_outage_beyond_the_brokers_limits_loses_nothing(impatient, outboxd, db):
    queue = impatient.create_queue(arguments=NO_REDELIVERY)
    outboxd.configure({"inbox orders": {"plugin": "amqp", "url": impatient.url, "queue": queue}})
    outboxd.start().wait_for_log("consuming")
    db.cluster.stop()
    publish_quickly(impatient, queue, 1000, 20_000)  # More than the socket takes.
    wait_for(lambda: survey(impatient, queue).consumer_count == 0, "the broker to end the consumer", 60)
    db.cluster.start()
    assert_stored_in_order(db, 1000)


@pytest.mark.tsan
@pytest.mark.parametrize("queue", [NO_REDELIVERY], indirect=True)
def test_a_locked_table_misses_no_heartbeats(rabbitmq, queue, outboxd, db):
    outboxd.configure({"database": {"timeout": "5min"}, "inbox orders": {"heartbeat": "2s", "prefetch": 10}})
    outboxd.start().wait_for_log("consuming")
    with db.connect() as locker:
        locker.execute("LOCK TABLE outboxd.inbox")
        publish(rabbitmq, queue, *numbered(range(30)))
        holds_for(7, lambda: survey(rabbitmq, queue).consumer_count == 1, "the consumer")
    assert_stored_in_order(db, 30)


@pytest.mark.parametrize("queue", [NO_REDELIVERY], indirect=True)
def test_nothing_is_consumed_until_the_database_takes_messages(rabbitmq, queue, outboxd, db):
    publish(rabbitmq, queue, *numbered(range(30)))
    db.execute("""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'not now'; END$$;
                  CREATE TRIGGER refuse BEFORE INSERT ON outboxd.inbox EXECUTE FUNCTION refuse()""")
    relay = outboxd.start()
    relay.wait_for_log("cannot store")
    wait_for(lambda: "not now" in outboxd.run("status", "--check", expect=None).stdout, "the cause in status")
    relay.stop()
    db.execute("DROP TRIGGER refuse ON outboxd.inbox")
    outboxd.start()
    assert_stored_in_order(db, 30)


@pytest.mark.soak
@pytest.mark.private_postgres
def test_more_than_fits_in_memory_costs_one_delivery(impatient, outboxd, db):
    queue = impatient.create_queue(arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    outboxd.configure({"inbox orders": {"plugin": "amqp", "url": impatient.url, "queue": queue}})
    relay = outboxd.start()
    relay.wait_for_log("consuming")
    db.cluster.stop()
    publish_quickly(impatient, queue, 300, 1_000_000)
    wait_for(lambda: survey(impatient, queue).consumer_count == 0, "the broker to end the consumer", 60)
    assert relay.peak_memory < 200 << 20
    db.cluster.start()
    assert_stored_in_order(db, 300)
    assert "goes on with prefetch" in relay.log


def test_messages_in_hand_outlive_their_queue(rabbitmq, queue, outboxd, db):
    relay = outboxd.start()
    relay.wait_for_log("consuming")
    db.execute("ALTER TABLE outboxd.inbox ADD CONSTRAINT closed CHECK (false) NOT VALID")
    publish(rabbitmq, queue, *numbered([0]))
    relay.wait_for_log("cannot store")
    with rabbitmq.channel() as channel:
        channel.queue_delete(queue)
    holds_for(1, lambda: db.count("outboxd.inbox") == 0, "the refusal")
    db.execute("ALTER TABLE outboxd.inbox DROP CONSTRAINT closed")
    assert_stored_in_order(db, 1)
    relay.wait_for_log("cannot receive")


@pytest.mark.parametrize("queue", [{"x-queue-type": "stream"}], indirect=True)
def test_a_stream_is_refused(rabbitmq, queue, outboxd):
    checked = outboxd.run("check", expect=1)
    assert "is a stream" in checked.stdout + checked.stderr
    outboxd.start().wait_for_log("is a stream")
    wait_for(lambda: "is a stream" in outboxd.run("status", "--check", expect=None).stdout, "the cause in status")


@pytest.mark.parametrize("queue", [NO_REDELIVERY], indirect=True)
def test_check_takes_no_message(rabbitmq, queue, outboxd):
    publish(rabbitmq, queue, *numbered([0]))
    outboxd.run("check")
    assert [message.id for message in rabbitmq.take(queue)] == ["0000"]


def test_binary_values_and_reals_keep_their_value(rabbitmq, queue, outboxd, db, monkeypatch):
    def encode(pieces, value, encode_others=pika.data.encode_value):
        if not isinstance(value, float):  # pika writes no reals.
            return encode_others(pieces, value)
        pieces.append(struct.pack(">cd", b"d", value))
        return len(pieces[-1])

    monkeypatch.setattr(pika.data, "encode_value", encode)
    outboxd.configure({"inbox orders": {"id_header": "id"}})
    publish(rabbitmq, queue, {"headers": {"id": b"\xff\x01", "outbox-key": b"\xfe", "raw": b"\0\5", "price": 19.99}},
            {"headers": {"id": 19.99}})
    outboxd.start()
    wait_for_stored(db, 2)
    assert db.rows("SELECT message_id, key, headers ->> 'raw', headers ->> 'price' FROM outboxd.inbox"
                   " WHERE quarantined_at IS NULL ORDER BY seq") == [
        ("\\xff01", "\\xfe", "\\x0005", "19.99"), ("19.989999999999998", None, None, None)]


def test_a_refused_login_is_not_repeated_soon(rabbitmq, queue, outboxd):
    with TcpProxy(rabbitmq.port) as proxy:
        url = rabbitmq.url_for(proxy.port, "guest:wrong")
        outboxd.configure({"inbox orders": {"url": f"{url}, {url}, {url}"}})
        outboxd.start().wait_for_log("ACCESS_REFUSED")
        holds_for(2, lambda: proxy.accepted <= 2, "the count of logins")
