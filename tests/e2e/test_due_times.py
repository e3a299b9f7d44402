"""Rows that say when they may be sent, and timestamps with no zone."""

import datetime

import pytest

from support import PgBouncer, wait_for
from support.scripted import Scripted
from support.shapes import adopt

COLUMNS = "id text PRIMARY KEY, topic text DEFAULT 't', key text, payload text DEFAULT 'p'"
BOTH_WAYS = pytest.mark.parametrize("capture", ["poll", "logical"])
UTC_NOW = "(now() AT TIME ZONE 'UTC')"


@pytest.fixture
def outboxd(bare_outboxd):
    return bare_outboxd


@pytest.fixture
def destination(outboxd):
    return Scripted(outboxd)


def set_zone(db, zone):
    db.execute(f"ALTER DATABASE {db.name} SET TimeZone = '{zone}'")


def waits(db, outboxd, destination, count):
    """For each of `count` events that wait: for how many hours, rounded."""
    relay = outboxd.start()
    wait_for(lambda: db.count("outboxd.parked WHERE state = 'waiting'") + len(destination.ids()) >= count + 1
             or not relay.running, "each event to be sent or to wait")
    assert relay.stop() == 0
    return dict(db.rows("SELECT event_id, round(extract(epoch FROM next_attempt_at - now()) / 3600)::integer "
                        "FROM outboxd.parked WHERE state = 'waiting'"))


@BOTH_WAYS
@pytest.mark.parametrize("column, value, settings", [
    ("available_at timestamptz", "now() + interval '{} h'", {}),
    ('"availableAt" integer', "extract(epoch FROM now()) + {} * 3600", {}),
    ("next_attempt_at bigint", "(extract(epoch FROM now()) + {} * 3600) * 1000", {}),
    ("later timestamp", UTC_NOW + " + interval '{} h'", {"due_column": "later"}),
], ids=["usual", "count", "retry_count", "named"])
def test_a_row_waits_until_it_is_due(outboxd, db, destination, capture, column, value, settings):
    set_zone(db, "UTC")
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, {column})")
    db.execute(f"INSERT INTO outbox VALUES ('old', 't', 'a', '', {value.format(5)})")
    adopt(outboxd, db, capture, **settings)
    outboxd.init()
    db.execute(f"INSERT INTO outbox VALUES ('new', 't', 'b', '', {value.format(720)}), "
               f"('due', 't', 'c', '', {value.format(-1)})")
    assert waits(db, outboxd, destination, 2) == {"old": 5, "new": 720}
    assert destination.ids() == ["due"]


@BOTH_WAYS
def test_the_later_of_two_times_counts_and_the_key_keeps_its_order(outboxd, db, destination, capture):
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, available_at timestamptz, next_attempt_at timestamptz)")
    adopt(outboxd, db, capture)
    outboxd.init()
    db.execute("""INSERT INTO outbox (id, key, available_at, next_attempt_at) VALUES
                  ('a', 'a', now() + interval '2 s', now() - interval '1 h'), ('behind', 'a', NULL, NULL),
                  ('b', 'b', NULL, now() + interval '2 s'), ('c', 'c', '-infinity', NULL)""")
    due = db.value("SELECT available_at FROM outbox WHERE id = 'a'").timestamp()
    outboxd.drain()
    assert [event_id for event_id in destination.ids() if event_id in ("a", "behind")] == ["a", "behind"]
    assert len(destination.ids()) == 4
    assert min(send.time for event_id in "ab" for send in destination.sends(event_id)) > due - 0.1


@BOTH_WAYS
def test_a_row_that_is_not_yet_due_is_not_late(outboxd, db, destination, capture):
    db.execute(f"""CREATE TABLE outbox ({COLUMNS}, created_at timestamptz, available_at timestamptz);
                   INSERT INTO outbox (id, created_at, available_at)
                   VALUES ('a', now() - interval '1 day', now() + interval '1 day'), ('due', now(), NULL)""")
    adopt(outboxd, db, capture)
    outboxd.init()
    assert waits(db, outboxd, destination, 1) == {"a": 24}
    assert outboxd.status()["oldest_pending_seconds"] == 0


def test_a_failure_is_written_to_the_retry_column_and_never_to_the_due_time(outboxd, db, destination):
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, available_at timestamptz NOT NULL DEFAULT '2020-01-01 00:00Z', "
               "next_attempt_at timestamptz, sent_at timestamptz, tenant text, note text)")
    adopt(outboxd, db, "poll", **{"header.script": "failed confirmed"})
    outboxd.init()
    db.execute("INSERT INTO outbox VALUES ('a')")
    outboxd.drain()
    assert db.value("SELECT available_at = '2020-01-01 00:00Z' AND next_attempt_at > available_at FROM outbox")
    report = outboxd.run("check").stdout
    assert "due: available_at" in report and "ignored columns: tenant, note\n" in report


def test_a_waiting_row_can_be_put_off_and_brought_forward(outboxd, db, destination):
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, available_at timestamptz)")
    adopt(outboxd, db, "poll")
    outboxd.init()
    db.execute("INSERT INTO outbox (id, available_at) VALUES ('a', now() + interval '1 h'), ('due', NULL)")
    assert waits(db, outboxd, destination, 1) == {"a": 1}
    # As if the hour had passed, after the application changed its mind.
    db.execute("UPDATE outbox SET available_at = now() + interval '9 h'")
    db.execute("UPDATE outboxd.parked SET next_attempt_at = now()")
    outboxd.start()
    wait_for(lambda: db.count("outboxd.parked WHERE next_attempt_at > now() + interval '8 h'"), "the new wait")
    assert destination.ids() == ["due"]
    db.execute("UPDATE outbox SET available_at = now()")
    destination.wait_for(["a"], timeout=90)


@BOTH_WAYS
def test_a_due_time_that_cannot_be_read_is_refused_until_it_is_set_aside(outboxd, db, destination, capture):
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, send_after text); INSERT INTO outbox VALUES ('a')")
    adopt(outboxd, db, capture)
    assert "`due_column =`" in outboxd.run("init", "--yes", expect=2).stderr
    adopt(outboxd, db, capture, due_column="")
    outboxd.init()
    assert "ignored columns: send_after\n" in outboxd.run("check").stdout
    outboxd.drain()
    assert destination.ids() == ["a"]


@BOTH_WAYS
@pytest.mark.parametrize("stated", ["UTC", "America/Sao_Paulo", "PGTZ"])
def test_a_due_time_with_no_zone_needs_the_zone_stated(outboxd, db, destination, capture, stated):
    set_zone(db, "Asia/Tokyo")
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, next_attempt_at timestamp(3))")
    adopt(outboxd, db, capture)
    refusal = outboxd.run("init", "--yes", expect=2).stderr
    assert "`time_zone = UTC`" in refusal and "`time_zone = Asia/Tokyo`" in refusal
    if stated == "PGTZ":
        outboxd.env["PGTZ"] = "UTC"
    else:
        adopt(outboxd, db, capture, time_zone=stated)
    outboxd.init()
    now = f"(now() AT TIME ZONE '{'UTC' if stated == 'PGTZ' else stated}')"
    db.execute(f"INSERT INTO outbox (id, next_attempt_at) VALUES ('a', {now} + interval '2 h'), ('due', {now})")
    assert waits(db, outboxd, destination, 1) == {"a": 2}
    assert destination.ids() == ["due"]
    outboxd.env.pop("PGTZ", None)  # An operator's shell lacks the service's environment.
    assert outboxd.status().items() >= {"pending": 1, "retrying": 0}.items()


def test_pgtz_states_the_zone_through_a_pooler(outboxd, db, destination):
    set_zone(db, "Asia/Tokyo")
    db.execute(f"CREATE TABLE outbox ({COLUMNS}, available_at timestamp)")
    adopt(outboxd, db, "poll")
    with PgBouncer(db) as pooler:
        outboxd.configure({"database": {"url": pooler.url}})
        outboxd.env["PGTZ"] = "Europe/Istanbul"
        outboxd.init()
        db.execute(f"INSERT INTO outbox (id, available_at) VALUES ('a', {UTC_NOW} + interval '5 h'), ('due', NULL)")
        assert waits(db, outboxd, destination, 1) == {"a": 2}


@pytest.mark.parametrize("zone", ["+03", "CET", "Europe/Nowhere"])
def test_a_zone_must_be_named(outboxd, db, destination, zone):
    db.execute(f"CREATE TABLE outbox ({COLUMNS})")
    adopt(outboxd, db, "poll", time_zone=zone)
    assert "such as Europe/Istanbul" in outboxd.run("init", "--yes", expect=2).stderr


@pytest.mark.parametrize("marks", [
    {}, {"pending_when": '"sentAt" IS NULL', "set_published": "key = 'x', \"sentAt\" = NOW()"}],
    ids=["found", "users_own"])
def test_ages_stamps_and_cleanup_follow_the_stated_zone(outboxd, db, destination, marks):
    set_zone(db, "Asia/Tokyo")
    db.execute(f'CREATE TABLE outbox ({COLUMNS}, created_at timestamp, "sentAt" timestamp, next_attempt_at timestamp)')
    adopt(outboxd, db, "poll", time_zone="UTC", keep_delivered="2h", **marks, **{"header.script": "failed confirmed"})
    outboxd.init()
    db.execute(f"""INSERT INTO outbox (id, created_at, "sentAt") VALUES ('a', {UTC_NOW} - interval '1 h', NULL),
                   ('kept', NULL, {UTC_NOW} - interval '1 h'), ('expired', NULL, {UTC_NOW} - interval '3 h')""")
    assert round(outboxd.status()["oldest_pending_seconds"] / 3600) == 1
    outboxd.start()
    wait_for(lambda: not db.count("""outbox WHERE id = 'expired' OR "sentAt" IS NULL"""), "delivery and cleanup")
    assert db.rows("SELECT id FROM outbox ORDER BY id") == [("a",), ("kept",)]
    [lags] = db.rows(f"""SELECT {UTC_NOW} - "sentAt", {UTC_NOW} - next_attempt_at FROM outbox WHERE id = 'a'""")
    assert all(abs(lag) < datetime.timedelta(minutes=30) for lag in lags)
