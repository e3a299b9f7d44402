"""Relaying from a table that the application already has."""

import json
import uuid

import psycopg
import pytest

from support import PgBouncer, holds_for, read_json_lines, wait_for
from support.scripted import Scripted, script
from support.shapes import AGGREGATE, AWKWARD, DEBEZIUM, EVENT_KEY, EVENTUATE, PARTITIONED, PRISMA, SERIAL, SHAPES


@pytest.fixture
def outboxd(bare_outboxd):
    bare_outboxd.configure({"database": {"poll_interval": "20ms"}})
    return bare_outboxd


@pytest.fixture
def lines(outboxd):
    path = outboxd.directory / "events.jsonl"
    outboxd.transport(plugin="file", path=path)
    return lambda: read_json_lines(path)


def relay_rows(outboxd, db, lines, sql, **settings):
    db.execute(sql)
    outboxd.configure({"outbox legacy": {"table": "t", **settings}})
    outboxd.init()
    outboxd.drain()
    return lines()


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[pytest.mark.tsan] if name == "aggregate" else []) for name in SHAPES])
def test_every_shape_keeps_its_events_and_their_order_through_a_crash(outboxd, db, lines, name):
    shape = SHAPES[name]
    outboxd.configure({"outboxd": {"lease": "1s"}})
    writer = shape.create(db, outboxd)
    writer.write(50, "key0")
    writer.write(20, keys=5)
    outboxd.init()
    relay = outboxd.start()
    late = writer.begin()
    late.write(3, "late")
    with writer.traffic(threads=2, keys=5):
        writer.write(50, "key0")
        wait_for(lambda: len(lines()) > 200, "the first relay's events")
        relay.kill()
        before = len(lines())
        writer.write(50, "key1")
        outboxd.start()
        wait_for(lambda: len(lines()) > before + 200, "the second relay's events")
    late.commit()
    writer.write(1, "late")
    wait_for(lambda: shape.count_pending(db) == 0, "the last events")

    writer.check([shape.written_id(line) for line in lines()], max_duplicates=None)
    assert db.count(shape.table) == (0 if shape is DEBEZIUM else len(writer.ledger.committed_ids))
    writer.close()


def test_the_three_usual_tables_need_only_their_names_and_run_beside_the_native_one(outboxd, db, lines):
    for schema, shape in [("a", AGGREGATE), ("b", EVENT_KEY), ("c", SERIAL)]:
        db.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}; {shape.ddl}; RESET search_path")
        outboxd.configure({f"outbox {schema}": {"table": f"{schema}.{shape.table}"}})
    outboxd.init()
    first, second, native = (str(uuid.uuid4()) for _ in range(3))
    db.execute(f"""
        INSERT INTO a.outbox VALUES ('{first}', 'Order', '7', 'Placed', '1.10');
        INSERT INTO b.outbox_events (id, topic, event_key, payload) VALUES ('{second}', 'stock', 'sku', '2');
        INSERT INTO c.outbox (event_type, payload) VALUES ('mail', '3');
        SELECT outboxd.publish('native', 'k', '4', id => '{native}')""")
    assert outboxd.status()["pending"] == 4
    outboxd.drain()

    assert {(line["id"], line["topic"], line["key"], line["type"], line["payload"]) for line in lines()} == {
        (first, "Order", "7", "Placed", "1.10"), (second, "stock", "sku", None, "2"),
        ("1", "mail", None, "mail", "3"), (native, "native", "k", None, "4")}
    altered = db.rows("SELECT table_schema FROM information_schema.columns WHERE column_name = 'outboxd_seq'")
    assert sorted(altered) == [("a",), ("b",)]


@pytest.mark.parametrize("id_type, event_id, payload_type, payload", [
    ("numeric", "12345678901234567890123", "text", "çok  güzel"),
    ("varchar(26)", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "json", '{"b": 1.10,  "a": 9007199254740993}'),
    ("domain_of_uuid", str(uuid.UUID(int=7)), "xml", '<?xml version="1.0" encoding="UTF-8"?><a  b="1"/>'),
    ("integer", "0", "bytea", "bytes"),
])
def test_ids_and_payloads_of_any_type(outboxd, db, lines, id_type, event_id, payload_type, payload):
    [line] = relay_rows(outboxd, db, lines, f"""
        CREATE DOMAIN domain_of_uuid AS uuid NOT NULL; CREATE TABLE t (id {id_type}, payload {payload_type});
        INSERT INTO t VALUES ('{event_id}', '{payload}')""", topic="fixed")
    assert (line["id"], line["topic"], line["payload"]) == (event_id, "fixed", payload)


def test_templates_add_headers_to_the_rows_own(outboxd, db, lines):
    found = relay_rows(outboxd, db, lines, r"""
        CREATE TABLE t (id serial, kind text, "Tenant" integer, headers text, payload text);
        INSERT INTO t (kind, "Tenant", headers) VALUES ('a"\', 1, ' { "n": 1.10}'), ('b', NULL, '{ }'), (NULL, 3, '')
        """, topic="it's.{kind}", **{"header.Tenant": "t-{Tenant}", "header.kind": "{kind}"})
    assert [(line["topic"], line["headers"]) for line in found] == [
        ("it's.a\"\\", {"Tenant": "t-1", "kind": 'a"\\', "n": "1.10"}), ("it's.b", {"kind": "b"}),
        ("", {"Tenant": "t-3"})]


def test_a_bad_row_holds_only_its_key_and_can_be_corrected(outboxd, db, lines, tmp_path):
    writer = EVENTUATE.create(db, outboxd, **{"header.source": "legacy"})
    outboxd.init()
    bad, behind = writer.write(2, "a")
    good = writer.write(1, "b")
    db.execute("UPDATE eventuate.message SET headers = '{\"cut', creation_time = 9223372036854775807 WHERE id = %s",
               [bad])
    outboxd.drain(expect=1)
    assert [line["id"] for line in lines()] == good
    assert [letter["id"] for letter in outboxd.dead_letters()] == [bad]

    (tmp_path / "payload").write_text("mended")
    outboxd.run("dlq", "replay", bad, "--header", "a=b", "--payload", tmp_path / "payload", "--new-id")
    outboxd.drain()
    _, mended, last = lines()
    assert (mended["payload"], mended["headers"], last["id"]) == ("mended", {"source": "legacy", "a": "b"}, behind)
    assert mended["id"] != bad and db.count(f"eventuate.message WHERE id = '{mended['id']}' AND published = 1") == 1


def test_retry_columns_are_honoured_and_kept_true(outboxd, db):
    destination = Scripted(outboxd, max_attempts=3, retry_for="1ms")
    writer = AGGREGATE.create(db, outboxd, **{"header.script": "{type}"})
    outboxd.init()
    [worn] = writer.write(1, "worn", type="failed failed failed")
    waiting = writer.write(2, "waiting")
    [flaky] = writer.write(1, "flaky", type="failed failed confirmed")
    db.execute("UPDATE outbox SET attempts = 2 WHERE id = %s", [worn])
    due = db.value("UPDATE outbox SET next_attempt_at = now() + interval '2 s' WHERE id = %s "
                   "RETURNING next_attempt_at", [waiting[0]])
    outboxd.drain(expect=1)

    def row(event_id):
        return db.rows("SELECT attempts, last_error IS NOT NULL, published_at FROM outbox WHERE id = %s", [event_id])[0]

    assert len(destination.sends(worn)) == 1 and row(worn) == (3, True, None)
    assert row(flaky)[:2] == (2, True)
    assert row(waiting[0])[2] >= due
    writer.check(destination.ids(), excused=[worn])
    outboxd.run("dlq", "replay", worn)
    assert row(worn) == (0, False, None)


@pytest.mark.parametrize("shape", [AWKWARD, PRISMA], ids=["awkward", "prisma"])
def test_every_command_copes_with_odd_names_and_the_users_sql(outboxd, db, shape):
    destination = Scripted(outboxd, keep_delivered="1h", reply_inbox="replies")
    writer = shape.create(db, outboxd)
    outboxd.init()
    dead = [*writer.write(1, "a", headers=script("rejected")), *writer.write(1, "b", headers=script("rejected"))]
    writer.write(2, "a")
    writer.write(1, "c", headers=script("failed confirmed"))
    outboxd.drain(expect=1)
    assert outboxd.status().items() >= {"pending": 0, "held": 2, "dead_letters": 2}.items()

    outboxd.run("dlq", "replay", dead[0], "--header", "script=confirmed")
    outboxd.run("dlq", "discard", dead[1], "--yes")
    outboxd.drain()
    writer.check(destination.ids(), excused=dead[1:])
    assert shape.count_pending(db) == 0 and db.count("outboxd.delivered") == 4


@pytest.mark.parametrize("written", ['"Outbox"', '"public"."Outbox"', 'PUBLIC."Outbox"', '""Outbox""'])
def test_the_table_is_quoted_as_in_sql(outboxd, db, lines, written):
    found = relay_rows(outboxd, db, lines, """
        CREATE TABLE "Outbox" (id serial, topic text, payload text); CREATE TABLE outbox (LIKE "Outbox" INCLUDING ALL);
        INSERT INTO "Outbox" (topic) VALUES ('right'); INSERT INTO outbox (topic) VALUES ('wrong')""", table=written)
    assert [line["topic"] for line in found] == ["right"]


@pytest.mark.parametrize("shape, mark, unmark", [
    (AGGREGATE, "published_at = now()", "published_at = NULL"), (PARTITIONED, "sent = true", "sent = false")],
    ids=["plain", "partitioned"])
def test_rows_set_back_to_pending_are_delivered_however_old(outboxd, db, lines, shape, mark, unmark):
    writer = shape.create(db, outboxd)
    old = [writer.write(1, "old")[0] for _ in range(20)]
    for event_id in reversed(old):
        db.execute(f"UPDATE {shape.table} SET {mark} WHERE id = %s", [event_id])
    outboxd.init()
    new = writer.write(1, "new")
    outboxd.drain()
    db.execute(f"UPDATE {shape.table} SET {unmark} WHERE id = ANY (%s::uuid[])", [old])
    assert outboxd.status()["pending"] == 20
    outboxd.drain()
    assert [line["id"] for line in lines()] == new + old

    outboxd.start()
    newer = writer.write(1, "new")
    wait_for(lambda: shape.count_pending(db) == 0, "the relay to be past the row")
    db.execute(f"UPDATE {shape.table} SET {unmark} WHERE id = %s", new)
    wait_for(lambda: [line["id"] for line in lines()[21:]] == newer + new, "the row to be sent again")


def test_a_relay_stops_loudly_when_the_added_column_disappears(outboxd, db, lines):
    writer = AGGREGATE.create(db, outboxd)
    outboxd.init()
    relay = outboxd.start()
    writer.write(3)
    wait_for(lambda: AGGREGATE.count_pending(db) == 0, "the first events")
    db.execute("ALTER TABLE outbox DROP COLUMN outboxd_seq")
    relay.wait_for_log("public.outbox has no column outboxd_seq to order its events; run `outboxd init`")
    assert "has no column outboxd_seq" in outboxd.drain(expect=1).stderr

    writer.write(3)
    outboxd.init()
    wait_for(lambda: AGGREGATE.count_pending(db) == 0, "the relay to go on")
    writer.check([line["id"] for line in lines()])


def test_two_relays_through_a_transaction_pooler(outboxd, db, lines):
    writer = PRISMA.create(db, outboxd)
    with PgBouncer(db) as pooler:
        outboxd.configure({"database": {"url": pooler.url}})
        outboxd.init()
        relays = [outboxd.start(), outboxd.start()]
        with writer.traffic():
            wait_for(lambda: len(outboxd.status()["relays"]) == 2 and len(lines()) > 300, "both relays")
        wait_for(lambda: PRISMA.count_pending(db) == 0, "the last events")
        assert [relay.stop() for relay in relays] == [0, 0]
        assert db.count("pg_class WHERE relpersistence = 't'") == 0
        assert db.count("pg_locks l JOIN pg_database d ON d.oid = l.database "
                        "WHERE locktype = 'advisory' AND datname = current_database()") == 0
        with psycopg.connect(pooler.url) as one, psycopg.connect(pooler.url) as other:
            for pooled in (one, other):
                assert pooled.execute("""
                    SELECT name FROM pg_settings WHERE source = 'session'
                        AND name NOT IN ('application_name', 'client_encoding') -- The pooler's own.
                    UNION SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels()
                    """).fetchall() == []
    writer.check([line["id"] for line in lines()])


def rows_read(db):
    """From public.outbox. A backend reports its counts when it ends, at the latest."""
    others = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    wait_for(lambda: not db.count(f"pg_stat_activity WHERE {others}"), "the other connections to end")
    return db.value("""SELECT sum(idx_tup_read) + pg_stat_get_tuples_returned(relid) FROM pg_stat_user_indexes
                       WHERE relid = 'public.outbox'::regclass GROUP BY relid""")


@pytest.mark.parametrize("analysed", ["empty", "all published", "all pending"])
@pytest.mark.parametrize("shape, mark, rows", [
    (AGGREGATE, "published_at", "(id, aggregatetype, aggregateid, published_at) SELECT gen_random_uuid(), 't',"),
    (SERIAL, "dispatched_at", "(event_type, dispatched_at) SELECT")], ids=["added order", "own order"])
def test_no_statistics_make_reads_grow_with_the_history_or_the_backlog(outboxd, db, shape, mark, rows, analysed):
    destination = Scripted(outboxd, keep_delivered="1h")
    shape.create(db, outboxd, **{"header.script": "{note}"})
    db.execute("ALTER TABLE outbox SET (autovacuum_enabled = false), ADD note text")
    outboxd.init()

    def load(count, published):
        db.execute(f"INSERT INTO outbox {rows} n, {published} FROM generate_series(1, {count}) n")

    load({"empty": 0, "all published": 30000, "all pending": 1000}[analysed],
         "now()" if analysed == "all published" else "NULL")
    db.execute("VACUUM ANALYZE outbox")
    if analysed == "all pending":
        db.execute(f"UPDATE outbox SET {mark} = now()")
    load(0 if analysed == "all published" else 30000, "now()")
    load(800, "NULL")
    db.execute("ALTER TABLE outbox ALTER note SET DEFAULT 'rejected'")
    load(100, "NULL")
    outboxd.drain(expect=1)
    assert len(destination.ids()) == 800
    assert outboxd.status()["dead_letters"] == 100
    wait_for(lambda: rows_read(db) >= 900, "the counts to be reported")
    assert rows_read(db) < 15000


@pytest.mark.parametrize("shape, age", [
    (AGGREGATE, "published_at = published_at - interval '2 h'"),
    (PARTITIONED, "created_at = now() - interval '2 h'"),
    (PRISMA, """"publishedAt" = "publishedAt" - interval '2 h'"""),
    (EVENTUATE, "creation_time = creation_time - 7200000"),
], ids=["timestamp", "flag", "status", "count"])
def test_marked_rows_are_deleted_only_when_asked_and_old_enough(outboxd, db, lines, shape, age):
    writer = shape.create(db, outboxd)
    outboxd.init()
    writer.write(1500, keys=10, payload=json.dumps("x" * 1500))  # More pages than one step takes.
    outboxd.drain()
    db.execute(f"UPDATE {shape.table} SET {age}")
    young = writer.write(5)
    outboxd.drain()
    assert db.count(shape.table) == 1505

    outboxd.transport(topics="none")
    pending = writer.write(5)
    db.execute(f"UPDATE {shape.table} SET {age} WHERE {shape.pending}")
    outboxd.configure({"outbox legacy": {"keep_delivered": "1h"}})
    outboxd.drain(expect=1)
    assert {row[0] for row in db.rows(f"SELECT id::text FROM {shape.table}")} == {*young, *pending}


def test_the_cleanup_spares_rows_that_were_never_delivered(outboxd, db, lines):
    writer = AWKWARD.create(db, outboxd, keep_delivered="0")
    assert "published_when = " in outboxd.run("init", "--yes", expect=2).stderr
    outboxd.configure({"outbox legacy": {"published_when": "state = 'done'"}})
    outboxd.init()
    writer.write(1)
    db.execute(f"UPDATE {AWKWARD.table} SET state = 'cancelled'")
    writer.write(3)
    outboxd.start()
    wait_for(lambda: len(lines()) == 3 and db.count(AWKWARD.table) <= 1, "the cleanup")
    holds_for(0.2, lambda: db.rows(f"SELECT state FROM {AWKWARD.table}") == [("cancelled",)])
