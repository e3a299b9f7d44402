"""`init` on a table that the application already has, and what is said of one that cannot be served."""

import contextlib
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import read_json_lines, wait_for
from support.postgres import postgres_program
from support.shapes import AGGREGATE, PARTITIONED, PRISMA, SERIAL
from support.writer import Transaction


@pytest.fixture
def outboxd(bare_outboxd):
    bare_outboxd.transport(plugin="file", path=bare_outboxd.directory / "events.jsonl")
    return bare_outboxd


def arrived(outboxd):
    return [line["id"] for line in read_json_lines(outboxd.directory / "events.jsonl")]


@contextlib.contextmanager
def timed_inserts(db, role, writer):
    """Yields the list of how long each insert took. One that fails fails the test."""
    waits, done = [], threading.Event()

    def keep_inserting():
        with db.connect(role) as connection:
            while not done.wait(0.005):
                transaction = Transaction(writer, connection)
                started = time.monotonic()
                transaction.write(2, f"key{len(waits) % 3}")
                waits.append(time.monotonic() - started)
                transaction.commit()

    with ThreadPoolExecutor(1) as pool:
        inserting = pool.submit(keep_inserting)
        try:
            wait_for(lambda: waits or inserting.done(), "the first insert")
            yield waits
            after = len(waits)
            wait_for(lambda: len(waits) > after + 1 or inserting.done(), "another insert")
        finally:
            done.set()
    inserting.result()


def application_role(db, table):
    role = db.create_role()
    db.execute(f"GRANT INSERT ON {table} TO {role}")
    return role


def test_it_says_what_it_will_alter_and_asks_first(outboxd, db):
    AGGREGATE.create(db, outboxd)
    refused = outboxd.run("init", expect=2)
    assert all(words in refused.stdout for words in ["public.outbox", "outboxd_seq", "SELECT *", "COPY"])
    assert "--yes" in refused.stderr
    assert not db.count("pg_attribute WHERE attname = 'outboxd_seq'")
    assert not db.count("pg_namespace WHERE nspname = 'outboxd'")
    outboxd.init()
    assert "alters" not in outboxd.run("init").stdout
    assert outboxd.run("init", "--print").stdout == ""


@pytest.mark.parametrize("shape", [AGGREGATE, PARTITIONED], ids=["plain", "partitioned"])
def test_inserts_go_on_while_init_waits_for_a_long_transaction(outboxd, db, shape):
    writer = shape.create(db, outboxd)
    db.execute(f"ALTER TABLE {shape.table} OWNER TO {db.create_role()}")
    files = "SELECT array_agg(pg_relation_filenode(relid) ORDER BY relid) FROM pg_stat_user_tables " \
            "WHERE schemaname = 'public'"
    before = db.value(files)
    long_transaction = writer.begin()
    long_transaction.write(1, "long")
    with timed_inserts(db, application_role(db, shape.table), writer) as waits, ThreadPoolExecutor(1) as pool:
        init = pool.submit(outboxd.init)
        try:
            wait_for(lambda: db.count(f"pg_locks WHERE relation = '{shape.table}'::regclass "
                                      "AND mode = 'ShareUpdateExclusiveLock'") or init.done(), "init to want the table")
            seen = len(waits)
            wait_for(lambda: len(waits) > seen + 50, "inserts to pass init")
            assert not init.done()
        finally:
            long_transaction.commit()
        init.result()
    assert db.value(files) == before
    outboxd.drain()
    writer.check(arrived(outboxd))
    writer.close()


@pytest.mark.soak
@pytest.mark.private_postgres(max_wal_size="4GB")
def test_five_million_rows_under_a_running_writer(outboxd, db):
    writer = AGGREGATE.create(db, outboxd)
    db.execute("""INSERT INTO outbox (id, aggregatetype, aggregateid, payload, created_at, published_at)
                  SELECT lpad(to_hex(n), 32, '0')::uuid, 't', 'old', '{}', now() - n * interval '1 ms',
                         CASE WHEN n % 25 > 0 THEN now() END FROM generate_series(1, 5000000) n""")
    file = db.value("SELECT pg_relation_filenode('outbox')")
    with timed_inserts(db, application_role(db, "outbox"), writer) as waits:
        started = time.monotonic()
        outboxd.run("init", "--yes", timeout=600)
        print(f"init took {time.monotonic() - started:.1f} s; the slowest of {len(waits)} inserts, {max(waits):.3f} s")
    assert max(waits) < 1
    assert db.value("SELECT pg_relation_filenode('outbox')") == file
    outboxd.drain(timeout=600)
    ids = arrived(outboxd)
    old = [int(event_id.replace("-", ""), 16) for event_id in ids if event_id.startswith("00000000-0000")]
    assert old == list(range(5_000_000, 0, -25))
    writer.check([event_id for event_id in ids if not event_id.startswith("00000000-0000")])


def test_pending_rows_go_first_and_by_their_timestamps(outboxd, db):
    writer = AGGREGATE.create(db, outboxd)
    db.execute("""INSERT INTO outbox (id, aggregatetype, aggregateid, created_at, published_at)
                  SELECT gen_random_uuid(), 't', 'key', now() - n * 7919 % 12007 * interval '1 s',
                         CASE WHEN n % 10 = 0 THEN now() END FROM generate_series(1, 12000) n""")
    backlog = [row[0] for row in db.rows("SELECT id::text FROM outbox WHERE published_at IS NULL ORDER BY created_at")]
    outboxd.init()
    new = writer.write(2)
    outboxd.drain()
    assert arrived(outboxd) == backlog + new


@pytest.mark.parametrize("shape", [PRISMA, PARTITIONED], ids=["plain", "partitioned"])
def test_the_printed_sql_prepares_the_table_and_grants_enough(outboxd, db, shape):
    writer = shape.create(db, outboxd, keep_delivered="0")
    db.execute("REVOKE ALL ON SCHEMA public FROM PUBLIC")
    db.execute(f"REVOKE TEMPORARY ON DATABASE {db.name} FROM PUBLIC")
    writer.write(20)
    relay = db.create_role()
    sql = outboxd.run("init", "--print", "--relay", relay).stdout
    assert not db.count("pg_attribute WHERE attname = 'outboxd_seq'")
    subprocess.run([postgres_program("psql"), "-qX", "-v", "ON_ERROR_STOP=1", db.url], input=sql, text=True, check=True)
    assert outboxd.run("init", "--print").stdout == ""

    writer.write(20)
    outboxd.configure({"database": {"url": db.url_for(relay)}, "outbox legacy": {"table": f"public.{shape.table}"}})
    process = outboxd.start()
    wait_for(lambda: db.count(shape.table) == 0, "the events to be delivered and cleaned up")
    writer.check(arrived(outboxd))
    assert "trying again" not in process.log


def test_a_relay_needs_a_valid_index_and_init_mends_a_broken_one(outboxd, db):
    writer = PRISMA.create(db, outboxd)
    outboxd.init()
    writer.write(3)
    db.execute("UPDATE pg_index SET indisvalid = false WHERE indexrelid::regclass::text ~ 'OutboxMessage_outboxd'")
    assert "no valid index" in outboxd.drain(expect=1).stderr
    outboxd.init()
    outboxd.configure({"outbox legacy": {"pending_when": """ ("status"='PENDING')"""}})
    outboxd.drain()
    writer.check(arrived(outboxd))
    outboxd.configure({"outbox legacy": {"pending_when": "status IN ('PENDING', 'FAILED')"}})
    assert "no valid index" in outboxd.drain(expect=1).stderr


def test_a_cached_sequence_is_not_trusted_with_the_order(outboxd, db):
    SERIAL.create(db, outboxd)
    db.execute("ALTER SEQUENCE outbox_id_seq CACHE 10")
    outboxd.init()
    with db.connect(autocommit=True) as first, db.connect(autocommit=True) as second:
        for connection in (first, second, first):
            connection.execute("INSERT INTO outbox (event_type) VALUES ('key')")
    outboxd.drain()
    assert arrived(outboxd) == ["1", "11", "2"]


def test_inserts_straight_into_partitions_and_children_are_relayed(outboxd, db):
    db.execute("""CREATE TABLE parts (id text, topic text, payload text) PARTITION BY LIST (topic);
                  CREATE TABLE old_part PARTITION OF parts FOR VALUES IN ('old');
                  CREATE TABLE parent (LIKE parts); CREATE TABLE child () INHERITS (parent)""")
    outboxd.configure({"outbox a": {"table": "parts"}, "outbox b": {"table": "parent"}})
    outboxd.init()
    db.execute("CREATE TABLE new_part PARTITION OF parts DEFAULT")
    with db.connect(application_role(db, "old_part, new_part, child")) as connection:
        connection.execute("INSERT INTO old_part VALUES ('1', 'old'); INSERT INTO new_part VALUES ('2', 'new');"
                           "INSERT INTO child VALUES ('3', 'child')")
    outboxd.drain()
    assert sorted(arrived(outboxd)) == ["1", "2", "3"]


@pytest.mark.parametrize("revoke, words", [
    ("USAGE ON SCHEMA app", "schema app"), ("UPDATE ON app.t", "UPDATE on app.t"),
    ("SELECT ON app.t_outboxd_seq", "SELECT on app.t_outboxd_seq")])
def test_a_missing_grant_is_named(outboxd, db, revoke, words):
    db.execute("CREATE SCHEMA app; CREATE TABLE app.t (id uuid, topic text, payload text, sent_at timestamp)")
    relay = db.create_role()
    outboxd.configure({"outbox legacy": {"table": "app.t"}})
    outboxd.init("--relay", relay)
    db.execute(f"REVOKE {revoke} FROM {relay}")
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    said = outboxd.drain(expect=1).stderr
    assert words in said and f"outboxd init --relay {relay}" in said


USUAL = "id uuid, topic text, payload text"
STATUS = {"pending_when": "status = 'new'", "set_published": "status = 'sent'"}
FAULTS = [
    (USUAL, {"table": "missing"}, ["missing does not exist", "table = "]),
    (USUAL, {"table": "pg_tables"}, ["no table"]),
    (USUAL, {"key_column": "Topic"}, ["no column Topic", "nearest is topic"]),
    (USUAL, {"topic": "a.{topik}"}, ["no column topik"]),
    (USUAL, {"payload_column": "id"}, ["type uuid", "bytea"]),
    (USUAL, {"keep_delivered": "1d"}, ["no published column"]),
    ("topic text, payload text", {}, ["id_column = "]),
    ("id uuid, topic text", {}, ["payload_column = "]),
    ("id uuid, payload text", {}, ["topic = "]),
    (f"{USUAL}, body text", {}, ["`payload_column = payload` or `payload_column = body`"]),
    (f"{USUAL}, destination text", {}, ["`topic = {topic}` or `topic = {destination}`"]),
    (f"{USUAL}, sent_at timestamp, processed_at timestamp", {}, ["ambiguous", "published_column = sent_at"]),
    (f"{USUAL}, relayed_at timestamp", {}, ["published_column = relayed_at"]),
    (f"{USUAL}, published_at timestamp DEFAULT now()", {}, ["no row would ever be pending"]),
    (f"{USUAL}, sent_at integer", {}, ["set_published = "]),
    (f"{USUAL}, n bigint", {"order_column": "n"}, ["order_column", "sequence"]),
    (f"{USUAL}, status text", {}, ["pending_when = ", "set_published = "]),
    (f"{USUAL}, status text", {"set_published": "status = 'sent'"}, ["pending_when = "]),
    (f"{USUAL}, status text", {**STATUS, "pending_when": "staus = 'new'"}, ["pending_when", "staus"]),
    (f"{USUAL}, status text", {**STATUS, "pending_when": "status"}, ["pending_when", "boolean"]),
    (f"{USUAL}, status text", {**STATUS, "pending_when": "status IN (SELECT topic FROM t)"}, ["own columns"]),
    (f"{USUAL}, status text", {**STATUS, "pending_when": "status < now()::text"}, ["pending_when", "now()"]),
    (f"{USUAL}, status text", {**STATUS, "set_published": "status = "}, ["set_published", "syntax"]),
    (f"{USUAL}, status text", {**STATUS, "set_published": "status = 'new'"}, ["still pending"]),
    (f"{USUAL}, status text", {**STATUS, "set_published": "topic = ''"}, ["still be pending"]),
]


def test_a_table_that_cannot_be_served_is_refused_with_the_line_to_add(outboxd, db):
    for columns, settings, expected in FAULTS:
        db.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
        outboxd.configure({"outbox legacy": {"table": "t", **settings}})
        said = outboxd.run("init", "--yes", expect=2).stderr
        assert all(words in said for words in ["outboxd.ini:", "[outbox legacy]", *expected]), said
        assert not db.count("pg_attribute WHERE attname = 'outboxd_seq'")
        outboxd.configure({"outbox legacy": None})


def test_a_relay_refuses_marks_that_would_resend_forever_and_a_table_named_twice(outboxd, db):
    PRISMA.create(db, outboxd)
    outboxd.init()
    outboxd.configure({"outbox legacy": {"set_published": "status = 'PENDING'"}})
    assert "still pending" in outboxd.drain(expect=2).stderr
    outboxd.configure({"outbox again": {"table": PRISMA.table}})
    assert "[outbox legacy] reads" in outboxd.drain(expect=2).stderr


def test_check_prints_the_mapping_and_the_order_that_it_can_promise(outboxd, db):
    AGGREGATE.create(db, outboxd)
    assert "outboxd init" in outboxd.run("check", expect=1).stdout
    outboxd.init()
    said = outboxd.run("check").stdout
    assert all(words in said for words in [
        "[outbox legacy] polls public.outbox", "topic: {aggregatetype}", "key: aggregateid", "payload: payload (jsonb)",
        '"published_at" IS NULL', "each aggregateid's events as they were written, by outboxd_seq"]), said
    assert "collide" not in said and "unordered" not in said

    db.execute(f"DROP TABLE outbox; {SERIAL.ddl}")
    outboxd.init()
    said = outboxd.run("check").stdout
    assert all(words in said for words in ["no key column", "`key_column = ", "order: none", "could collide"]), said


def test_two_inits_at_once_beside_the_old_worker(outboxd, db):
    AGGREGATE.create(db, outboxd)
    db.execute("""INSERT INTO outbox (id, aggregatetype, aggregateid, created_at)
                  SELECT gen_random_uuid(), 't', 'key', now() + n * interval '1 s' FROM generate_series(1, 20000) n""")
    with ThreadPoolExecutor(2) as pool:
        inits = [pool.submit(outboxd.run, "init", "--yes", expect=None) for _ in range(2)]

        def work_until_both_end():
            db.execute("""UPDATE outbox SET published_at = now() WHERE id IN (
                SELECT id FROM outbox WHERE published_at IS NULL ORDER BY created_at LIMIT 1 FOR UPDATE)""")
            return all(init.done() for init in inits)

        wait_for(work_until_both_end, "both inits", 60)
    assert [(init.result().returncode, init.result().stderr) for init in inits] == [(0, "")] * 2
    left = [row[0] for row in db.rows("SELECT id::text FROM outbox WHERE published_at IS NULL ORDER BY created_at")]
    outboxd.drain()
    assert arrived(outboxd) == left


@pytest.mark.parametrize("mode", ["SHARE", "ACCESS EXCLUSIVE"])
def test_a_locked_table_is_waited_for_and_not_blamed_on_the_file(outboxd, db, mode):
    db.execute(f"CREATE TABLE t ({USUAL}, status text)")
    outboxd.configure({"outbox legacy": {"table": "t", **STATUS}, "database": {"timeout": "500ms"}})
    outboxd.init()
    with db.connect() as migration:
        migration.execute(f"LOCK t IN {mode} MODE")
        relay = outboxd.start()
        relay.wait_for_log("statement timeout; waiting for it")
        assert outboxd.run("status", expect=None, timeout=20).returncode == (mode != "SHARE")
    relay.wait_for_log("running as")
