"""Database A's outbox, through a broker, into database B's inbox: every effect once, and in its key's order."""

import contextlib
import random
import sys
import time

import pytest

from support import Outboxd, Process, unique_name, wait_for

# One transaction takes messages and applies them. It dawdles before the commit, so that kills land there.
WORKER = """
import sys, time, psycopg
with psycopg.connect(sys.argv[1]) as connection:
    while True:
        taken = 0
        for _ in range(5):
            taken += connection.execute("INSERT INTO effect (message_id) SELECT message_id"
                                        " FROM outboxd.inbox_take('orders', 50)").rowcount
        time.sleep(0.01 if taken else 0.05)
        connection.commit()
"""


@pytest.fixture
def db_b(postgres):
    database = postgres.create_database()
    yield database
    database.drop()


@pytest.fixture
def outboxd_b(db_b, tmp_path):
    with contextlib.closing(Outboxd(tmp_path / "b", db_b.url)) as driver:
        driver.init()
        yield driver


def through_kafka(request):
    """The topic, the transport's settings and the inbox's."""
    kafka = request.getfixturevalue("kafka")
    topic = kafka.create_topic()
    both = {"plugin": "kafka", "brokers": kafka.bootstrap}
    # A static member takes its place back at once after a kill.
    return topic, both, {**both, "topics": topic, "group": unique_name("group"), "kafka.group.instance.id": "b"}


def through_rabbitmq(request):
    rabbitmq = request.getfixturevalue("rabbitmq")
    queue = rabbitmq.create_queue()
    both = {"plugin": "amqp", "url": rabbitmq.url}
    return queue, both, {**both, "queue": queue}


@pytest.mark.parametrize("rounds", [2, pytest.param(25, marks=pytest.mark.soak)])
@pytest.mark.parametrize("broker", [through_kafka, through_rabbitmq])
def test_every_effect_happens_once_whatever_is_killed(request, broker, rounds, outboxd, writer, outboxd_b, db_b):
    writer.topic, transport, inbox = broker(request)
    outboxd.configure({"outboxd": {"lease": "1s"}, "transport main": transport})
    outboxd_b.configure({"inbox orders": inbox})
    db_b.execute("CREATE TABLE effect (n serial, message_id text)")

    def start_worker():
        worker = Process([sys.executable, "-c", WORKER, db_b.url], outboxd_b.directory / "worker.log")
        request.addfinalizer(worker.kill)
        return worker

    def wait_for_progress():
        before = db_b.count("effect")
        wait_for(lambda: db_b.count("effect") > before, "more effects", timeout=60)

    starters = [outboxd.start, outboxd_b.start, start_worker, start_worker]
    running = [start() for start in starters]
    chance = random.Random(rounds)
    with writer.traffic(threads=2, keys=20, pause=0.02):
        for _ in range(rounds):
            wait_for_progress()
            for victim in chance.sample(range(len(running)), len(running)):
                time.sleep(chance.uniform(0, 0.3))
                running[victim].kill()
                running[victim] = starters[victim]()
        wait_for_progress()

    def applied():
        return [message_id for message_id, in db_b.rows("SELECT message_id FROM effect ORDER BY n")]

    wait_for(lambda: writer.ledger.committed_ids <= set(applied()), "every effect", timeout=60)
    outboxd.wait_for_status(pending=0)
    wait_for(lambda: outboxd_b.status()["inboxes"]["orders"]["lag"] == 0, "the inbox has caught up")
    writer.check(applied(), max_duplicates=0)
    assert db_b.value("SELECT count(*) FROM outboxd.inbox WHERE key IS NULL OR processed_at IS NULL") == 0
