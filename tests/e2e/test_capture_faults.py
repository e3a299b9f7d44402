"""Logical capture through crashes, pauses, failovers and very large transactions."""

import contextlib
import random
import signal
import time

import pytest

from support import HOST, Database, Postgres, TcpProxy, captured, free_port, holds_for, wait_for
from support.captured import arrived, only_spool, spooled, wait_until_captured
from support.prometheus import scrape


@pytest.fixture
def outboxd(bare_outboxd, writer, db):
    db.execute(captured.TABLE)
    captured.configure(bare_outboxd, writer)
    bare_outboxd.init()
    return bare_outboxd


def write_one_transaction(db, count):
    """The key is the event's number."""
    db.execute("INSERT INTO outbox SELECT lpad(to_hex(n), 32, '0')::uuid, 'events', n, 'Happened', "
               "to_jsonb(repeat('x', 300)) FROM generate_series(1, %s) n", [count])


def assert_spooled_once_in_order(db, count):
    assert db.rows("SELECT count(*), bool_and(key::int = n) FROM "
                   "(SELECT key, row_number() OVER (ORDER BY seq) AS n FROM outboxd.outbox) e") == [(count, True)]


def slot(db, column):
    return db.value(f"SELECT {column} FROM pg_replication_slots WHERE slot_name = %s", [db.name])


@pytest.mark.tsan
@pytest.mark.private_postgres
@pytest.mark.parametrize("rounds", [1, pytest.param(15, marks=pytest.mark.soak)])
def test_kills_pauses_reloads_and_crashes_neither_lose_repeat_nor_reorder(outboxd, writer, db, rounds):
    only_spool(outboxd)
    outboxd.configure({"outboxd": {"lease": "1500ms"}})
    relays = [outboxd.start(), outboxd.start()]
    chance = random.Random(rounds)

    def make_progress():
        before = db.count()
        wait_for(lambda: db.count() > before + 20, "capture to go on", 60)
        time.sleep(chance.uniform(0, 0.2))

    def streamer():
        def find():
            names = [name for (name,) in db.rows("SELECT name FROM outboxd.relay WHERE lanes & 1 = 1")]
            return [relay for relay in relays if any(name.endswith(f":{relay.pid}") for name in names)]
        return wait_for(find, "a relay to hold the first lane")[0]

    def kill(victim):
        victim.kill()
        relays[relays.index(victim)] = outboxd.start()

    def pause(victim):
        victim.freeze()
        make_progress()
        victim.thaw()

    def reload(victim):
        victim.send_signal(signal.SIGHUP)

    def crash(_):
        db.cluster.crash()
        db.cluster.start()

    with writer.traffic():
        for _ in range(rounds):
            for fault in chance.sample([kill, pause, reload, crash], 4):
                make_progress()
                fault(streamer())
        make_progress()
    wait_until_captured(db)
    writer.check(spooled(db))
    outboxd.transport(topics="*")
    assert [relay.stop() for relay in relays] == [0, 0]
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


def test_a_transaction_goes_on_where_a_killed_and_then_a_frozen_relay_left_it(outboxd, db):
    count = 60_000
    only_spool(outboxd)
    outboxd.configure({"outboxd": {"lease": "1500ms"}})
    write_one_transaction(db, count)

    def start_and_stall(at):
        """Returns a relay that has stored a part, and a connection whose lock keeps it inside its next batch."""
        gate = db.connect()
        gate.execute("SELECT pg_advisory_lock(%s)", [at])
        db.execute("CREATE OR REPLACE TRIGGER stall BEFORE INSERT ON outboxd.outbox FOR EACH ROW "
                   f"WHEN (NEW.key = '{at}') EXECUTE FUNCTION stall()")
        relay = outboxd.start()
        wait_for(lambda: db.is_blocking(gate), "the relay to stall")
        assert db.value("SELECT inserts FROM outboxd.capture") == db.count() > 0
        return relay, gate

    db.execute("CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS "
               "'BEGIN PERFORM pg_advisory_xact_lock(NEW.key::bigint); RETURN NEW; END'")
    killed, gate = start_and_stall(10_000)
    killed.kill()
    gate.close()
    frozen, gate = start_and_stall(30_000)
    frozen.freeze()
    successor = outboxd.start()
    successor.wait_for_log("capturing")
    gate.close()
    wait_until_captured(db)
    frozen.thaw()
    frozen.wait_for_log("lease lost")
    assert frozen.stop() == 0
    assert_spooled_once_in_order(db, count)


def test_the_stored_position_fences_a_relay_that_read_the_same_wal(outboxd, writer, db):
    """As if another relay had stored the event between this one's reading and storing it."""
    only_spool(outboxd)
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    with db.connect() as rival:
        rival.execute("SELECT FROM outboxd.capture FOR UPDATE")
        writer.write()
        rival.execute("UPDATE outboxd.capture SET lsn = pg_current_wal_lsn()")
    later = writer.write()
    wait_for(db.count, "the later event")
    assert spooled(db) == later


@pytest.mark.soak
@pytest.mark.private_postgres(wal_sender_timeout="5s")
def test_a_transaction_of_a_million_events_passes_in_bounded_memory(outboxd, db):
    only_spool(outboxd)
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    before = relay.peak_memory
    write_one_transaction(db, 1_000_000)
    wait_until_captured(db, 600)
    assert relay.peak_memory < before + (100 << 20)  # With the sanitizer's quarantine; the events are 400 MB.
    assert relay.log.count("capturing") == 1
    assert "replication timeout" not in db.cluster.process.log
    assert_spooled_once_in_order(db, 1_000_000)


@pytest.mark.private_postgres(wal_sender_timeout="2s")
def test_the_slot_follows_the_wal_when_idle_or_cut_off_and_postgresql_stops_promptly(outboxd, writer, db):
    outboxd.transport(plugin="http", path=None, url=f"http://{HOST}:{free_port()}/")
    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{port}"}})
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    writer.write(10)
    db.cluster.admin.execute("CREATE TABLE elsewhere AS SELECT generate_series(1, 100000)")
    end = db.value("SELECT pg_current_wal_lsn()")
    wait_for(lambda: slot(db, f"confirmed_flush_lsn >= '{end}'"), "the slot to follow")
    assert outboxd.status()["captures"]["legacy"]["lag_bytes"] < 1_000_000
    assert (db.count(), relay.log.count("capturing")) == (10, 1)
    wait_for(lambda: scrape(port).get('outboxd_capture_streaming{outbox="legacy"}'), "the metrics")
    wait_for(lambda: scrape(port).get('outboxd_capture_retained_bytes{outbox="legacy"}'), "the retained bytes")
    stopped = db.cluster.process
    db.cluster.restart()
    assert "replication timeout" not in stopped.log
    writer.write()
    wait_for(lambda: db.count() == 11, "capture to go on")


def test_a_silent_connection_is_replaced(outboxd, writer, db):
    with TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port), "timeout": "1s"}})
        relay = outboxd.start()
        relay.wait_for_log("capturing")
        proxy.blackhole(new_connections=False)
        writer.write(3)
        wait_for(lambda: len(arrived(outboxd)) >= 3, "the events")
        assert relay.stop() == 0
    writer.check(arrived(outboxd, "id"), max_duplicates=None)


def test_a_drain_waits_for_the_relay_that_streams(outboxd, writer, db):
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    with db.connect() as obstacle:
        obstacle.execute("SELECT FROM outboxd.capture FOR UPDATE")
        writer.write(3)
        drain = outboxd.start("--drain")
        drain.wait_for_log("running as")
        holds_for(0.5, lambda: drain.running)
    assert drain.wait() == 0
    writer.check(arrived(outboxd, "id"))


def test_a_beginning_that_was_cut_short_is_done_again(outboxd, writer, db):
    outboxd.run("capture", "remove", "legacy", "--yes")
    db.execute(outboxd.run("init", "--print").stdout)
    writer.write(3)
    unfinished = writer.begin()
    unfinished.write()
    relay = outboxd.start()
    wait_for(lambda: db.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", [db.name]), "the slot")
    assert relay.stop() == 0
    assert "shutdown_timeout" not in relay.log
    unfinished.commit()
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


@pytest.mark.private_postgres(max_slot_wal_keep_size="1MB")
def test_an_invalidated_slot_and_settings_that_rule_capture_out_stop_the_relay(outboxd, db):
    for _ in range(3):
        db.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
        db.execute("CHECKPOINT")
    assert "was invalidated" in outboxd.run("run", expect=1).stderr
    outboxd.run("capture", "remove", "legacy", "--yes")
    db.cluster.restart({"synchronous_standby_names": "*"})
    assert "synchronous standby" in outboxd.run("run", expect=1).stderr
    db.cluster.restart({"synchronous_standby_names": "", "wal_level": "replica"})
    assert "needs wal_level = logical" in outboxd.run("init", "--yes", expect=1).stderr


@pytest.mark.private_postgres
def test_after_a_failover_it_goes_on_from_17_and_names_the_gap_before(outboxd, writer, db):
    synchronises = int(db.value("SHOW server_version_num")) >= 170000
    settings = {"hot_standby_feedback": "on"}
    if synchronises:
        db.execute("SELECT pg_create_physical_replication_slot('standby', true)")
        db.cluster.restart({"synchronized_standby_slots": "standby"})
        settings.update(primary_slot_name="standby", sync_replication_slots="on")
    with Postgres(settings, standby_of=db.cluster) as standby, \
            contextlib.closing(Database(standby, db.name)) as promoted:
        relay = outboxd.start()
        with writer.traffic():
            wait_for(lambda: len(arrived(outboxd)) > 50, "the first events")
            if synchronises:
                def is_copied():
                    db.execute("SELECT pg_log_standby_snapshot()")
                    return promoted.rows("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary")
                wait_for(is_copied, "the standby to have the slot", 90)
            assert relay.stop() == 0
            count = len(writer.ledger.committed_ids)
            wait_for(lambda: len(writer.ledger.committed_ids) > count + 20, "events that no relay has seen")
        db.cluster.stop()
        promoted.execute("SELECT pg_promote()")
        outboxd.configure({"database": {"url": promoted.url}})
        if synchronises:
            outboxd.drain()
            writer.check(arrived(outboxd, "id"), max_duplicates=None)
        else:
            assert "gap" in outboxd.drain(expect=1).stderr
