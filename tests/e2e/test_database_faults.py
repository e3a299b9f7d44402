"""What can happen to the database, the disk and the clock under a running relay."""

import contextlib
import resource
import signal
import uuid

import psutil
import psycopg
import pytest

from support import Database, Postgres, TcpProxy, holds_for, wait_for
from support.outboxd import read_json_lines
from support.process import write_atomically
from support.held import HeldEndpoint
from support.scripted import Scripted, script


def test_a_silent_connection_is_replaced(outboxd, writer, db):
    destination = Scripted(outboxd)
    with TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port), "timeout": "1s"}})
        relay = outboxd.start()
        destination.wait_for(writer.write())
        proxy.blackhole(new_connections=False)
        destination.wait_for(writer.write(20, keys=3))
        wait_for(lambda: db.count() == 0, "the events to be settled")
        assert "no answer in time" in relay.log
        assert relay.stop() == 0
    writer.check(destination.ids())


def test_a_relay_that_was_taken_over_cannot_settle(outboxd, writer, db):
    Scripted(outboxd)
    writer.write()
    with db.connect() as delay:
        delay.execute("LOCK outboxd.outbox IN SHARE MODE")
        relay = outboxd.start()
        wait_for(lambda: db.is_blocking(delay), "its settlement to be under way")
        db.execute("UPDATE outboxd.relay SET id = %s, expires_at = now() + interval '1 hour'", [uuid.uuid4()])

    relay.wait_for_log("lease lost")
    wait_for(lambda: db.count("outboxd.relay") == 2, "it to join again, with nothing left in hand")
    assert db.count() == 1


def test_a_takeover_waits_for_a_write_that_has_passed_the_fence(outboxd, db):
    def beat(relay, lease):
        return db.value("SELECT owned FROM outboxd.heartbeat(%s, 'test', true, %s, %s::interval, -1, true, NULL)",
                        [relay, next(beats), lease])

    beats, old, new = iter(range(1, 9)), uuid.uuid4(), uuid.uuid4()
    assert beat(old, "1 hour") == -1
    db.execute("UPDATE outboxd.relay SET expires_at = now()")
    with db.connect() as writing:
        writing.execute("SELECT outboxd.fence(%s)", [old])
        assert beat(new, "1 hour") == 0
    assert beat(new, "1 hour") == -1
    with pytest.raises(psycopg.Error, match="taken over"):
        db.execute("SELECT outboxd.fence(%s)", [old])


@pytest.mark.parametrize("upheaval", ["VACUUM FULL outboxd.outbox", "TRUNCATE outboxd.outbox RESTART IDENTITY"])
def test_a_settlement_never_deletes_a_row_that_took_another_s_place(outboxd, writer, db, upheaval):
    transaction = writer.begin()
    [gap] = transaction.write(topic="gap")
    transaction.write(3, keys=3)
    transaction.write(3, topic="unrouted")
    transaction.commit()
    db.execute("DELETE FROM outboxd.outbox WHERE id = %s", [gap])
    with HeldEndpoint(outboxd, topics="events") as endpoint:
        endpoint.hold()
        relay = outboxd.start()
        wait_for(lambda: len(endpoint.requests) == 3, "the sends")

        db.execute(upheaval)
        writer.write(5, topic="unrouted")
        waiting = db.value("SELECT count(*) FROM outboxd.outbox WHERE topic = 'unrouted'")
        endpoint.release()

        assert relay.stop() == 0
    assert db.rows("SELECT topic, count(*) FROM outboxd.outbox GROUP BY topic") == [("unrouted", waiting)]


def test_a_row_below_the_floor_is_found_by_the_sweep(outboxd, writer, db):
    destination = Scripted(outboxd)
    outboxd.start()
    for _ in range(3):
        destination.wait_for(writer.write(5))
    stray = db.value("INSERT INTO outboxd.outbox (seq, topic) OVERRIDING SYSTEM VALUE VALUES (-5, 'a') RETURNING id")
    destination.wait_for([str(stray)])


def test_a_dead_letter_that_is_deleted_by_hand_releases_its_key(outboxd, writer, db):
    destination = Scripted(outboxd)
    [bad] = writer.write(headers=script("rejected"))
    later = writer.write(3)
    outboxd.start()
    outboxd.wait_for_status(dead_letters=1)
    db.execute("DELETE FROM outboxd.outbox WHERE id = %s", [bad])
    destination.wait_for(later)
    writer.check(destination.ids(), excused=[bad])


def test_a_full_disk_under_the_file_transport_costs_only_time(outboxd, writer, db):
    path = outboxd.directory / "events.jsonl"
    outboxd.transport(plugin="file", path=path, breaker_cooldown="50ms", breaker_cooldown_max="50ms")
    relay = outboxd.start()
    writer.write()
    wait_for(lambda: db.count() == 0, "the first event")
    process = psutil.Process(relay.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    writer.write(50, keys=5, payload="x" * 7001)
    relay.wait_for_log("File too large")
    holds_for(0.3, lambda: db.count() > 30, "unwritten events staying in the outbox")

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    wait_for(lambda: db.count() == 0, "the rest")
    writer.check([line["id"] for line in read_json_lines(path)], max_duplicates=None)


def test_a_reload_does_not_stop_all_transports_for_one_that_cannot_settle(outboxd, writer, db):
    bad, good = Scripted(outboxd, "bad", topics="bad"), Scripted(outboxd, "good", topics="good")
    outboxd.configure({"outboxd": {"shutdown_timeout": "200ms"}, "database": {"timeout": "2s"}})
    [event] = writer.write(topic="bad")
    db.execute("CREATE TABLE anchor (seq bigint REFERENCES outboxd.outbox); INSERT INTO anchor VALUES (1)")
    relay = outboxd.start()
    relay.wait_for_log("foreign key")

    relay.send_signal(signal.SIGHUP)
    relay.wait_for_log("not reloaded")
    good.wait_for(writer.write(topic="good"))

    db.execute("DELETE FROM anchor")
    wait_for(lambda: db.count() == 0, "the settlement")
    relay.send_signal(signal.SIGHUP)
    relay.wait_for_log("reloaded; running")
    assert bad.ids() == [event]


@pytest.mark.private_postgres
def test_a_database_that_cannot_write_loses_nothing(outboxd, writer, db):
    """A new cluster is several megabytes into its WAL segment, and so past the limit."""
    destination = Scripted(outboxd, delay="20ms")
    outboxd.start()
    with writer.traffic(threads=1):
        [(settler,)] = wait_for(
            lambda: db.rows("SELECT pid FROM pg_stat_activity WHERE application_name = 'outboxd settle'"),
            "the settling connection")
        db.cluster.run(["prlimit", f"--pid={settler}", f"--fsize={1 << 20}:"])
        wait_for(lambda: "File too large" in db.cluster.process.log, "PostgreSQL to fail at a write")
    db.cluster.crash()
    db.cluster.start()

    wait_for(lambda: db.count() == 0, "all events")
    writer.check(destination.ids(), max_duplicates=None)


def test_a_relay_s_wall_clock_may_jump(outboxd, writer, db):
    destination = Scripted(outboxd, max_attempts=2, retry_for="1h")
    offset = outboxd.directory / "offset"
    offset.write_text("+0")
    relay = outboxd.start_with_clock(offset)
    for jump in ("+3650d", "-3650d"):
        destination.answer_all("failed")
        [event] = writer.write()
        wait_for(lambda: len(destination.sends(event)) > 2, "attempts beyond max_attempts")
        write_atomically(offset, jump)
        holds_for(1.5, lambda: outboxd.status()["dead_letters"] == 0, "retry_for going by the real time")
        destination.answer_all(None)
        destination.wait_for([event])
    assert relay.stop() == 0

    years = {int(line[:4]) for line in relay.log.splitlines()}
    assert max(years) - min(years) >= 9, "the clock did jump"
    assert "lease not renewed" not in relay.log
    writer.check(destination.ids())


@pytest.mark.private_postgres()
def test_nothing_more_is_sent_while_read_only_and_a_writable_server_is_found(outboxd, writer, db):
    destination = Scripted(outboxd, rate_limit="100/s")
    writer.write(400, keys=20)
    with Postgres(standby_of=db.cluster) as standby, TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port)}, "outboxd": {"lease": "1s"}})
        relay = outboxd.start()
        wait_for(destination.sends, "the first sends")
        db.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        db.execute("SELECT pg_reload_conf()")
        wait_for(lambda: "sending stops" in relay.log.partition("read-only")[2], "the lease to run out")
        sent = len(destination.sends())
        holds_for(0.5, lambda: len(destination.sends()) <= sent + 1 < 400, "the silence")

        standby.admin.execute("SELECT pg_promote()")
        proxy.target_port = standby.port

        with contextlib.closing(Database(standby, db.name)) as promoted:
            wait_for(lambda: promoted.count() == 0, "the rest")
        assert relay.stop() == 0
    writer.check(destination.ids(), max_duplicates=None)
