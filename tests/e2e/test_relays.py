"""Several relays, and what survives their crashes, their pauses and the database's."""

import random
import time

import pytest

from support import Kafka, TcpProxy, holds_for, wait_for
from support.scripted import Scripted


def start_relays(outboxd, count):
    relays = [outboxd.start() for _ in range(count)]
    wait_for(lambda: len(outboxd.status()["relays"]) == count, "the relays to register")
    return relays


def wait_for_progress(writer, db, events=100):
    """Until that many more events were committed, and all that were committed before them are settled."""
    earlier = writer.ledger.committed_ids
    wait_for(lambda: len(writer.ledger.committed_ids) >= len(earlier) + events, "the writers")
    wait_for(lambda: not db.rows("SELECT FROM outboxd.outbox WHERE id = ANY(%s::uuid[])", [list(earlier)]),
             "the relays to make progress", 60)


@pytest.fixture
def topic(outboxd, writer, kafka):
    writer.topic = kafka.create_topic()
    outboxd.transport(plugin="kafka", brokers=kafka.bootstrap)
    return writer.topic


@pytest.mark.tsan
def test_without_faults_there_are_no_duplicates_while_relays_come_and_go(outboxd, writer, db, kafka, topic):
    with writer.traffic():
        relays = []
        for _ in range(3):
            relays.append(outboxd.start())
            wait_for_progress(writer, db, 300)
        assert relays[0].stop() == 0
        wait_for_progress(writer, db, 300)
    wait_for(lambda: db.count() == 0, "the last events")
    writer.check(kafka.ids(topic))


@pytest.mark.tsan
@pytest.mark.private_postgres
@pytest.mark.parametrize("rounds", [1, pytest.param(25, marks=pytest.mark.soak)])
def test_three_relays_through_kills_pauses_and_a_database_crash(outboxd, writer, db, kafka, topic, rounds):
    outboxd.configure({"outboxd": {"lease": "1500ms"}})
    relays = start_relays(outboxd, 3)
    chance = random.Random(rounds)

    def kill(victim):
        relays[victim].kill()
        relays[victim] = outboxd.start()

    def pause(victim):
        relays[victim].freeze()
        wait_for_progress(writer, db)
        wait_for_progress(writer, db)
        relays[victim].thaw()

    def crash_database(_):
        db.cluster.crash()
        db.cluster.start()

    with writer.traffic():
        for _ in range(rounds):
            for fault in chance.sample([kill, pause, crash_database], 3):
                wait_for_progress(writer, db)
                fault(chance.randrange(3))
        wait_for_progress(writer, db)
    wait_for(lambda: db.count() == 0, "the last events", 60)

    writer.check(kafka.ids(topic), max_duplicates=None)
    assert all(relay.running for relay in relays)


@pytest.mark.private_postgres(wal_writer_delay="10s", synchronous_commit="off")
def test_an_asynchronous_commit_is_made_durable_before_it_is_sent(outboxd, writer, db):
    destination = Scripted(outboxd, timeout="10min")
    outboxd.configure({"outboxd": {"lease": "10min", "shutdown_timeout": "100ms"}})
    relay = outboxd.start()
    writer.write()
    wait_for(lambda: db.count() == 0, "the first event")
    destination.answer_all("hang")
    [event_id] = writer.write()
    wait_for(lambda: destination.sends(event_id), "the send")

    relay.kill()
    db.cluster.crash()
    db.cluster.start()

    assert db.rows("SELECT FROM outboxd.outbox WHERE id = %s", [event_id])


def test_a_broker_outage_and_a_crash_settle_nothing(outboxd, writer, db):
    with Kafka() as kafka:
        writer.topic = kafka.create_topic()
        outboxd.configure({"outboxd": {"lease": "2s"}})
        outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, timeout="1s", connect_timeout="1s", max_attempts=1,
                          retry_for="1ms", breaker_cooldown="100ms", breaker_cooldown_max="200ms")
        relay = outboxd.start()
        writer.write(10, keys=10)
        wait_for(lambda: db.count() == 0, "the first events")
        # A new broker's first answer can take longer than this timeout.
        repeats = writer.check(kafka.ids(writer.topic), max_duplicates=None)

        kafka.nodes[0].process.stop()
        writer.write(200, keys=10)
        wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker to open")
        holds_for(2, lambda: db.count() == 200, "nothing being settled")
        relay.kill()
        assert outboxd.status().items() >= {"pending": 200, "dead_letters": 0}.items()

        outboxd.transport(timeout=None, connect_timeout=None)
        kafka.start()
        outboxd.drain()
        writer.check(kafka.ids(writer.topic), max_duplicates=repeats)


def test_sends_that_outlast_many_leases_are_not_duplicated(outboxd, writer, db):
    destination = Scripted(outboxd, delay="200ms", max_in_flight=12)
    outboxd.configure({"outboxd": {"lease": "2s"}})
    writer.write(500, keys=100)
    first = outboxd.start()
    wait_for(destination.sends, "the first relay")
    second = outboxd.start()

    wait_for(lambda: db.count() == 0, "all events", 60)

    writer.check(destination.ids())
    assert {send.pid for send in destination.sends()} == {first.pid, second.pid}


def test_a_relay_that_was_paused_past_its_lease_changes_nothing(outboxd, writer, db):
    destination = Scripted(outboxd, delay="3s", max_in_flight=8)
    outboxd.configure({"outboxd": {"lease": "1s"}})
    destination.answer_all("rejected")
    writer.write(100, keys=20)
    paused = outboxd.start()
    wait_for(lambda: len(destination.sends()) == 8, "a full flight")
    paused.freeze()
    answers_due = time.monotonic() + 3

    # The successor keeps the same rows in flight, so that a stale verdict would find them.
    destination.answer_all("hang")
    outboxd.configure({"outboxd": {"lease": "10s", "shutdown_timeout": "100ms"}})
    outboxd.transport(max_in_flight=64)
    successor = outboxd.start()
    wait_for(lambda: len(destination.sends()) == 8 + 20 and time.monotonic() > answers_due, "the takeover")
    paused.thaw()

    holds_for(1, lambda: sum(send.pid == paused.pid for send in destination.sends()) == 8, "its silence")
    assert outboxd.status().items() >= {"pending": 100, "dead_letters": 0}.items()
    assert paused.stop() == successor.stop() == 0
    destination.answer_all(None)
    outboxd.transport(delay=None)
    outboxd.drain()
    writer.check(destination.ids())


@pytest.mark.tsan
@pytest.mark.parametrize("stuck", ["hang", "block"])
def test_sigterm_during_a_stuck_send_hands_over_at_once(outboxd, writer, stuck):
    destination = Scripted(outboxd, timeout="10min")
    outboxd.configure({"outboxd": {"lease": "10min", "shutdown_timeout": "3s"}})
    destination.answer_all(stuck)
    ids = writer.write()
    relay = outboxd.start()
    wait_for(destination.sends, "the send")
    destination.answer_all(None)

    assert relay.stop(timeout=8) == 0

    outboxd.start()
    destination.wait_for(ids)
    assert [send.attempts for send in destination.sends()] == [0, 0]


def test_sigterm_lets_sends_finish_and_settles_them(outboxd, writer, db):
    destination = Scripted(outboxd, delay="500ms", max_in_flight=10)
    writer.write(100, keys=10)
    relay = outboxd.start()
    wait_for(destination.sends, "the first sends")
    assert relay.stop() == 0
    assert db.count() == 100 - len(destination.ids()) > 0
    assert outboxd.status()["relays"] == []


def test_run_waits_for_the_database_and_says_why(outboxd, writer, db):
    destination = Scripted(outboxd)
    with TcpProxy(db.cluster.port) as proxy:
        proxy.refuse()
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port)}})
        relay = outboxd.start()
        relay.wait_for_log("Connection refused")
        proxy.restore()
        destination.wait_for(writer.write())
        proxy.cut()
        destination.wait_for(writer.write())
        assert relay.stop() == 0


def test_run_waits_for_the_broker_and_says_why(outboxd, writer, db):
    with TcpProxy(db.cluster.port) as nobody_there:
        nobody_there.refuse()
        outboxd.transport(plugin="kafka", brokers=f"127.0.0.1:{nobody_there.port}", connect_timeout="300ms")
        outboxd.configure({"outboxd": {"shutdown_timeout": "200ms"}})
        writer.write()
        relay = outboxd.start()
        relay.wait_for_log("Connection refused")
        assert relay.stop() == 0
    assert outboxd.status().items() >= {"pending": 1, "dead_letters": 0}.items()
