"""The AMQP receiver, fed by pika."""

import decimal

import pika
import pytest

from support import TcpProxy, wait_for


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
