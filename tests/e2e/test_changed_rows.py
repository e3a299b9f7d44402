"""Rows that the application updates, deletes or replaces after a relay has read them."""

import contextlib
import time

import pytest

from support import free_port, holds_for, wait_for
from support.endpoint import Reply
from support.held import HeldEndpoint
from support.prometheus import scrape

COLUMNS = "topic text NOT NULL DEFAULT 'orders', key text, payload text, note text"
TABLES = {
    "serial, marked": f"CREATE TABLE t (id bigserial PRIMARY KEY, {COLUMNS}, published_at timestamptz)",
    "serial, deleted": f"CREATE TABLE t (id bigserial PRIMARY KEY, {COLUMNS})",
    "serial, dated": f"CREATE TABLE t (id serial PRIMARY KEY, {COLUMNS}, created_at timestamptz DEFAULT now())",
    "uuid": f"CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), {COLUMNS}, sent boolean)",
    "native": "CREATE VIEW t AS SELECT * FROM outboxd.outbox; ALTER VIEW t ALTER topic SET DEFAULT 'orders'",
}
SERIAL = [name for name in TABLES if name.startswith("serial")]


@pytest.fixture
def endpoint(outboxd):
    with HeldEndpoint(outboxd) as server:
        yield server


def create(outboxd, db, kind="serial, marked"):
    db.execute(TABLES[kind])
    if kind != "native":
        outboxd.configure({"outbox legacy": {"table": "t"}})
        outboxd.init()


def insert(db, *payloads, key=None):
    """Each gets a key of its own, unless one is given."""
    db.execute("INSERT INTO t (key, payload) SELECT coalesce(%s, p), p FROM unnest(%s::text[]) p",
               [key, list(payloads)])


def pause_with_events_in_hand(outboxd, db, *payloads, key=None):
    """A paused relay goes on reading, which shows in the statistics."""
    def rows_read():
        return db.value("SELECT coalesce(sum(rows), 0) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid "
                        "WHERE datname = current_database() AND query LIKE 'COPY (SELECT%%'")

    db.execute("CREATE EXTENSION pg_stat_statements")
    outboxd.run("pause", "main")
    insert(db, *payloads, key=key)
    outboxd.start()
    wait_for(lambda: rows_read() >= len(payloads), "the relay to read the rows")


@pytest.mark.parametrize("kind", SERIAL)
@pytest.mark.parametrize("settings", [{}, {"keep_delivered": "1h"}], ids=["plain", "kept"])
def test_new_rows_that_get_the_numbers_of_rows_in_flight_are_sent(outboxd, db, endpoint, kind, settings):
    outboxd.transport(**settings)
    create(outboxd, db, kind)
    endpoint.hold()
    insert(db, "a", "b", "c")
    outboxd.start()
    endpoint.wait_for("a", "b", "c")

    db.execute("TRUNCATE t RESTART IDENTITY")
    insert(db, "x", "y", "z")
    endpoint.release()

    endpoint.wait_for("x", "y", "z")
    outboxd.wait_for_status(pending=0)
    assert sorted(endpoint.bodies()) == list("abcxyz")


@pytest.mark.parametrize("kind", SERIAL)
@pytest.mark.parametrize("reuse", ["TRUNCATE t RESTART IDENTITY", "DELETE FROM t; SELECT setval('t_id_seq', 1, false)"])
def test_a_dead_letter_does_not_pass_to_the_row_that_gets_its_number(outboxd, db, endpoint, kind, reuse):
    create(outboxd, db, kind)
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    insert(db, "bad", key="k")
    outboxd.drain(expect=1)

    db.execute(reuse)
    insert(db, "first", "second", key="k")
    outboxd.drain()

    assert endpoint.bodies() == ["bad", "first", "second"] and outboxd.dead_letters() == []


def test_discarding_a_dead_letter_spares_the_row_that_got_its_number(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    insert(db, "bad")
    outboxd.drain(expect=1)
    db.execute("TRUNCATE t RESTART IDENTITY")
    insert(db, "good")

    outboxd.run("dlq", "discard", "--all", "--yes")
    outboxd.drain()

    assert endpoint.bodies() == ["bad", "good"]


def test_a_rejection_does_not_pass_to_content_that_was_never_sent(outboxd, db, endpoint):
    create(outboxd, db, "uuid")
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    endpoint.hold()
    insert(db, "bad")
    outboxd.start()
    endpoint.wait_for("bad")
    db.execute("UPDATE t SET payload = 'mended'")
    endpoint.release()

    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert endpoint.bodies() == ["bad", "mended"]


def test_a_doubt_does_not_pass_to_the_row_that_gets_its_number(outboxd, db, endpoint):
    outboxd.configure({"outboxd": {"lease": "1s"}})
    outboxd.transport(on_unknown="dead_letter")
    create(outboxd, db)
    endpoint.hold()
    insert(db, "a")
    relay = outboxd.start()
    endpoint.wait_for("a")
    relay.kill()
    endpoint.release()

    db.execute("TRUNCATE t RESTART IDENTITY")
    insert(db, "x")
    outboxd.drain()

    assert endpoint.bodies() == ["a", "x"]


def test_two_tables_with_the_same_ids_both_get_their_replies(outboxd, db, endpoint):
    outboxd.transport(reply_inbox="replies")
    create(outboxd, db)
    db.execute(TABLES["serial, marked"].replace(" t ", " other "))
    outboxd.configure({"outbox other": {"table": "other"}})
    outboxd.init()
    insert(db, "a")
    db.execute("INSERT INTO other (key, payload) VALUES ('b', 'b')")
    outboxd.drain()
    assert db.rows("SELECT key, headers ->> 'event-id' FROM outboxd.inbox ORDER BY key") == [("a", "1"), ("b", "1")]


@pytest.mark.tsan
@pytest.mark.parametrize("kind", ["serial, marked", "uuid", "native"])
def test_a_row_that_is_updated_in_flight_is_sent_with_its_new_content(outboxd, db, endpoint, kind):
    create(outboxd, db, kind)
    endpoint.hold()
    insert(db, "price=10")
    outboxd.start()
    endpoint.wait_for("price=10")

    db.execute("UPDATE t SET payload = 'price=12'")
    endpoint.release()

    outboxd.wait_for_status(pending=0)
    assert endpoint.bodies() == ["price=10", "price=12"]


def test_new_content_goes_ahead_of_the_events_written_after_it(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.hold()
    insert(db, "price=10", key="k")
    outboxd.start()
    endpoint.wait_for("price=10")

    db.execute("UPDATE t SET payload = 'price=12'")
    insert(db, "price=13", key="k")
    insert(db, "read too")
    endpoint.wait_for("read too")
    endpoint.release()

    outboxd.wait_for_status(pending=0)
    assert endpoint.bodies() == ["price=10", "read too", "price=12", "price=13"]


@pytest.mark.parametrize("move", ["UPDATE t SET note = 'seen'", "VACUUM FULL t", "CLUSTER t USING t_pkey",
                                  "ALTER TABLE t ALTER note TYPE bytea USING note::bytea"])
def test_a_row_that_only_moved_is_sent_once(outboxd, db, endpoint, move):
    create(outboxd, db)
    insert(db, "gap", "a", "b")
    db.execute("DELETE FROM t WHERE payload = 'gap'")
    endpoint.hold()
    outboxd.start()
    endpoint.wait_for("a", "b")

    db.execute(move)
    endpoint.release()

    outboxd.wait_for_status(pending=0, unsettled=0)
    assert sorted(endpoint.bodies()) == ["a", "b"]


@pytest.mark.tsan
@pytest.mark.parametrize("kind", ["serial, marked", "native"])
def test_what_is_sent_after_a_pause_is_what_the_table_holds(outboxd, db, endpoint, kind):
    create(outboxd, db, kind)
    pause_with_events_in_hand(outboxd, db, "wrong", "cancelled", "fine", key="k")

    db.execute("UPDATE t SET payload = 'right' WHERE payload = 'wrong'; DELETE FROM t WHERE payload = 'cancelled'")
    time.sleep(1)  # That is the promise; waiting longer cannot fail.
    outboxd.run("resume", "main")

    outboxd.wait_for_status(pending=0)
    assert endpoint.bodies() == ["right", "fine"]


def test_an_event_that_waits_behind_a_slow_one_can_be_cancelled(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.hold()
    insert(db, "slow", "cancelled", "fine", key="k")
    outboxd.start()
    endpoint.wait_for("slow")

    db.execute("UPDATE t SET published_at = now() WHERE payload = 'cancelled'")
    time.sleep(1)
    endpoint.release()

    outboxd.wait_for_status(pending=0)
    assert endpoint.bodies() == ["slow", "fine"]


def test_a_waiting_event_follows_its_new_topic(outboxd, db, endpoint):
    outboxd.transport(topics="orders", backoff_base="1000d", backoff_cap="1000d")
    outboxd.transport("other", plugin="http", topics="refunds", url=endpoint.url + "/other")
    create(outboxd, db, "uuid")
    endpoint.reply = lambda request: Reply(200 if request.target == "/other" else 500)
    insert(db, "a")
    outboxd.start()
    wait_for(lambda: db.count("outboxd.parked"), "the first failure")

    db.execute("UPDATE t SET topic = 'refunds'")
    outboxd.run("retry-now")

    outboxd.wait_for_status(pending=0)
    assert {request.target for request in endpoint.requests} == {"/orders", "/other"}


def test_a_due_time_that_is_moved_is_honoured(outboxd, db, endpoint):
    db.execute(f"CREATE TABLE t (id bigserial PRIMARY KEY, {COLUMNS}, next_attempt_at timestamptz)")
    outboxd.configure({"outbox legacy": {"table": "t"}})
    outboxd.init()
    db.execute("INSERT INTO t (payload, next_attempt_at) "
               "VALUES ('sooner', now() + '1 day'), ('later', now() + '1 day')")
    relay = outboxd.start()
    wait_for(lambda: db.count("outboxd.parked") == 2, "both to be put off")
    assert relay.stop() == 0

    db.execute("UPDATE t SET next_attempt_at = now() WHERE payload = 'sooner'")
    db.execute("UPDATE outboxd.parked SET next_attempt_at = now() WHERE seq = 2")  # As if a day had passed,
    db.execute("UPDATE t SET next_attempt_at = now() + '2 days' WHERE payload = 'later'")  # with this done meanwhile.
    outboxd.start()

    endpoint.wait_for("sooner")
    wait_for(lambda: db.count("outboxd.parked WHERE next_attempt_at > now() + '1 day'"), "the other to be put off")
    assert endpoint.bodies() == ["sooner"]


KEEPERS = {
    "a trigger that skips the delete": ("serial, deleted", "BEFORE DELETE", "RETURN NULL"),
    "a soft delete": ("serial, deleted", "BEFORE DELETE", "UPDATE t SET note = 'gone' WHERE id = OLD.id; RETURN NULL"),
    "a trigger that undoes the mark": ("serial, marked", "BEFORE UPDATE", "NEW.published_at := NULL; RETURN NEW"),
    "a trigger on our own table": ("native", "BEFORE DELETE", "RETURN NULL"),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_rows_that_a_trigger_keeps_are_sent_once_and_reported(outboxd, db, endpoint, keeper):
    kind, when, body = KEEPERS[keeper]
    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"127.0.0.1:{port}"}})
    outboxd.transport(reply_inbox="replies")
    create(outboxd, db, kind)
    table = "outboxd.outbox" if kind == "native" else "t"
    db.execute("CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql "
               f"AS 'BEGIN {body.replace(chr(39), 2 * chr(39))};"
               f"END'; CREATE TRIGGER keep {when} ON {table} FOR EACH ROW EXECUTE FUNCTION keep()")
    insert(db, "1", "2", key="k")
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0, unsettled=2)
    insert(db, "3", key="k")
    outboxd.wait_for_status(pending=0, unsettled=3)

    assert "a trigger, rule or policy" in outboxd.run("status", "--check", expect=1).stdout and "trigger" in relay.log
    wait_for(lambda: sum(value for name, value in scrape(port).items() if "unsettled" in name) == 3, "the metric")
    assert relay.stop() == 0
    outboxd.drain(expect=1)
    assert endpoint.bodies() == ["1", "2", "3"] and db.count("outboxd.inbox") == 3

    db.execute(f"DROP TRIGGER keep ON {table}; UPDATE t SET payload = '4' WHERE payload = '3'")
    outboxd.run("retry-now")
    outboxd.start()
    outboxd.wait_for_status(pending=0, unsettled=0)
    holds_for(0.3, lambda: endpoint.bodies() == ["1", "2", "3", "4"])


@pytest.mark.parametrize("change", [
    "UPDATE t SET topic = 'refunds'", "UPDATE t SET type = 'Paid'", """UPDATE t SET headers = '{"a": "b"}'""",
    "TRUNCATE t RESTART IDENTITY; INSERT INTO t (key, payload) VALUES ('1', '1')"])
def test_a_kept_row_is_not_settled_once_it_holds_another_event(outboxd, db, endpoint, change):
    db.execute(TABLES["serial, dated"] + "; ALTER TABLE t ADD type text, ADD headers jsonb")
    outboxd.configure({"outbox legacy": {"table": "t"}})
    outboxd.init()
    db.execute("CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
               "CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION keep()")
    insert(db, "1")
    outboxd.drain(expect=1)
    assert outboxd.status()["unsettled"] == 1

    db.execute(f"DROP TRIGGER keep ON t; {change}")
    outboxd.run("retry-now")
    outboxd.start()
    wait_for(lambda: db.count("t") == 0, "the row to be settled")
    assert endpoint.bodies() == ["1", "1"]


def test_new_content_goes_ahead_of_an_event_of_the_same_slow_transaction(outboxd, db, endpoint):
    create(outboxd, db)
    insert(db, "price=10", key="k")
    endpoint.hold()
    with contextlib.closing(db.connect()) as writer:
        writer.execute("UPDATE t SET payload = 'price=12';"
                       "INSERT INTO t (key, payload) VALUES ('k', 'price=13'), ('other', 'read too')")
        outboxd.start()
        endpoint.wait_for("price=10")
        insert(db, "sampled")
        endpoint.wait_for("sampled")
        writer.commit()
    endpoint.wait_for("read too")
    endpoint.release()

    outboxd.wait_for_status(pending=0)
    assert [body for body in endpoint.bodies() if "price" in body] == ["price=10", "price=12", "price=13"]


def test_a_doubted_row_that_is_written_again_is_still_in_doubt(outboxd, db, endpoint):
    outboxd.transport(on_unknown="dead_letter", timeout="300ms")
    create(outboxd, db, "serial, dated")
    endpoint.hold()
    insert(db, "invoice")
    outboxd.drain(expect=1)
    endpoint.release()

    db.execute("UPDATE t SET created_at = now()")
    outboxd.drain(expect=1)
    assert endpoint.bodies() == ["invoice"]
