"""After a migration, an event is read from the columns that it was written to, or the relay stops and says why."""

import subprocess

import pytest

from support import postgres_program, wait_for
from support.captured import arrived
from support.shapes import adopt

TABLE = """CREATE TABLE outbox (id text PRIMARY KEY, aggregatetype text DEFAULT 'orders', aggregateid text DEFAULT 'k',
               type text DEFAULT 'Made', published_at timestamptz, spare text DEFAULT 'spare',
               payload text DEFAULT 'p', headers jsonb DEFAULT '{"h": "1"}')"""
EVENT = {"topic": "orders", "key": "k", "type": "Made", "payload": "p", "headers": {"h": "1"}}
BOTH_WAYS = pytest.mark.parametrize("capture", ["poll", "logical"])


@pytest.fixture
def outboxd(bare_outboxd, db):
    db.execute(TABLE)
    bare_outboxd.transport(plugin="file", path=bare_outboxd.directory / "out")
    return bare_outboxd


def begin(outboxd, db, capture, **settings):
    adopt(outboxd, db, capture, **settings)
    outboxd.init()


def migrate(db, *steps):
    """A word inserts a row with that id; anything else alters the table."""
    for step in steps:
        db.execute(f"INSERT INTO outbox (id) VALUES ('{step}')" if step.isalnum() else f"ALTER TABLE outbox {step}")


def renames(*names):
    return [f"RENAME {old} TO {new}" for old, new in zip(names[::2], names[1::2])]


def retype(column, new_type, default):
    return (f"ALTER {column} DROP DEFAULT, ALTER {column} TYPE {new_type} USING NULL, "
            f"ALTER {column} SET DEFAULT '{default}'")


def events(*ids, **changes):
    return [{**EVENT, "id": event_id, **changes} for event_id in ids]


def start_capturing(outboxd):
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    return relay


def wait_for_events(outboxd, relay, count):
    wait_for(lambda: len(arrived(outboxd)) >= count or not relay.running, f"{count} events")


ALL_RENAMED = renames("id", "ident", "aggregatetype", "kind", "aggregateid", "entity", "type", "what", "payload", "doc",
                      "headers", "meta", "published_at", "done")


@BOTH_WAYS
def test_renamed_columns_keep_their_roles_across_restarts(outboxd, db, capture):
    outboxd.transport(format="debezium")
    begin(outboxd, db, capture)
    migrate(db, "a")
    outboxd.drain()
    migrate(db, "b", "DROP spare", *ALL_RENAMED)
    db.execute("INSERT INTO outbox VALUES ('c')")
    assert "key: entity" in outboxd.run("check").stdout
    outboxd.drain()
    migrate(db, "RENAME entity TO thing")
    db.execute("INSERT INTO outbox VALUES ('d')")
    outboxd.drain()
    assert arrived(outboxd) == events(*"abcd", topic="outbox.event.orders", type=None)
    assert db.count("outbox") == 4 and outboxd.status()["pending"] == 0


SWAP = renames("aggregateid", "swap", "type", "aggregateid", "swap", "type")


@pytest.mark.parametrize("capture, steps, lines, settings, changes", [
    ("poll", ["DROP published_at"], ["published_column = COLUMN", "then deleted"], None, None),
    ("poll", ["DROP published_at, ADD published_at timestamptz"], ["published_column = published_at"], None, None),
    ("poll", ["DROP headers"], ["headers_column ="], {"headers_column": ""}, {"headers": {}}),
    ("poll", [retype("headers", "text[]", "{}")], ["headers_column ="], None, None),
    ("poll", ["ADD key text"], ["key_column = aggregateid", "key_column = key"], {"key_column": "aggregateid"}, {}),
    ("poll", ["ADD topic text"], ["topic = {aggregatetype}", "topic = {topic}"], {"topic": "{aggregatetype}"}, {}),
    ("poll", ["ADD event_id serial UNIQUE"], ["id_column = id", "id_column = event_id"], {"id_column": "id"}, {}),
    ("poll", SWAP, ["key_column = type"], {"key_column": "type", "type_column": "aggregateid"}, {}),
    ("logical", SWAP, ["key_column = type"], {"key_column": "type", "type_column": "aggregateid"}, {}),
    ("logical", ["ADD key text"], ["key_column = aggregateid"], {"key_column": "aggregateid"}, {}),
    ("logical", ["DROP headers"], ["headers_column ="], {"headers_column": ""}, {}),
    ("logical", ["DROP aggregateid"], ["key_column ="], {"key_column": ""}, {}),
], ids=lambda value: "-".join(value[0].split()[:2]) if isinstance(value, list) else None)
def test_any_other_change_is_refused_until_a_line_settles_it(outboxd, db, capture, steps, lines, settings, changes):
    begin(outboxd, db, capture)
    migrate(db, "a")
    outboxd.drain()
    migrate(db, "b", *steps)
    for command in ["run", "--drain"], ["status", "--check"] if capture == "poll" else ["check"]:
        result = outboxd.run(*command, expect=1)
        assert all(line in result.stdout + result.stderr for line in lines)
    assert arrived(outboxd) == events("a") and db.count("outbox") == 2
    if settings:
        adopt(outboxd, db, capture, **settings)
        outboxd.drain()
        assert arrived(outboxd) == events("a") + events("b", **changes)


def test_a_relay_records_the_mapping_too_and_a_removed_line_asks_for_the_usual_names(outboxd, db):
    begin(outboxd, db, "poll", key_column="spare")
    adopt(outboxd, db, "poll", key_column=None)
    migrate(db, "a")
    outboxd.drain()
    migrate(db, "RENAME aggregateid TO entity", "b")
    outboxd.drain()
    assert arrived(outboxd) == events("a", "b")


def test_a_renamed_table_keeps_its_record(outboxd, db):
    begin(outboxd, db, "poll")
    migrate(db, "a", "RENAME aggregateid TO entity", "RENAME TO events")
    outboxd.configure({"outbox outbox": {"table": "events"}})
    outboxd.drain()
    assert arrived(outboxd) == events("a")


def test_a_restored_dump_numbers_its_columns_anew_and_is_compared_by_name(outboxd, db, postgres):
    migrate(db, "DROP spare")
    begin(outboxd, db, "poll")
    migrate(db, "a")
    restored = postgres.create_database()
    dump = subprocess.run([postgres_program("pg_dump"), db.url], capture_output=True, check=True).stdout
    subprocess.run([postgres_program("psql"), "-qX", "-v", "ON_ERROR_STOP=1", restored.url], input=dump, check=True)
    outboxd.configure({"database": {"url": restored.url}})
    migrate(restored, "RENAME headers TO meta")
    assert "`headers_column = COLUMN`" in outboxd.drain(expect=1).stderr
    migrate(restored, "RENAME meta TO headers")
    outboxd.drain()
    assert arrived(outboxd) == events("a")
    restored.drop()


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_the_wal_is_read_through_renames_and_new_types(outboxd, db, running):
    db.execute("CREATE DOMAIN blob AS bytea")
    begin(outboxd, db, "logical", **{"header.s": "{spare}"})
    relay = running and start_capturing(outboxd)
    migrate(db, "a", retype("payload", "blob", "p"), "b", retype("aggregateid", "bytea", "k"), "c",
            retype("payload", "text", r"\x70"), "d", "ALTER payload SET DEFAULT 'p'",
            *renames("type", "t1", "headers", "h1", "spare", "s1"), "e", "DROP published_at",
            *renames("t1", "t2", "h1", "h2", "s1", "spare"), "f")
    db.execute("DROP DOMAIN blob")
    if relay:
        wait_for_events(outboxd, relay, 6)
    else:
        outboxd.drain()
    headers = {"h": "1", "s": "spare"}
    assert arrived(outboxd) == [*events(*"abc", headers=headers), *events("d", headers=headers, payload=r"\x70"),
                                *events(*"ef", headers=headers)]


@pytest.mark.parametrize("steps, complaint, settings, changes", [
    (["DROP headers, ADD note jsonb DEFAULT '{\"secret\": 1}'"], "no column headers", {"headers_column": ""},
     {"headers": {}}),
    (["DROP type"], "no column type", {"type_column": ""}, {"type": None}),
    (SWAP, "`key_column = ...`", {"key_column": "aggregateid", "type_column": "type"}, {"key": "Made", "type": "k"}),
    (["ADD available_at timestamptz"], "new column available_at", {}, {}),
], ids=["replaced", "dropped", "swapped", "due"])
def test_a_running_relay_stops_at_the_first_row_that_it_could_misread(outboxd, db, steps, complaint, settings, changes):
    begin(outboxd, db, "logical")
    relay = start_capturing(outboxd)
    migrate(db, "a", *steps, "b")
    wait_for_events(outboxd, relay, 2)
    assert not relay.running and complaint in relay.log
    adopt(outboxd, db, "logical", **settings)
    outboxd.drain()
    assert arrived(outboxd) == events("a") + events("b", **changes)


def test_rows_in_the_wal_may_be_older_than_a_column_or_than_its_successor(outboxd, db):
    migrate(db, "DROP headers")
    begin(outboxd, db, "logical")
    migrate(db, "a", "DROP spare, ADD body text", "b", "DROP payload, ALTER body SET DEFAULT 'p'", "c",
            "DROP aggregateid, ADD aggregateid text DEFAULT 'k'", "d", """ADD headers json DEFAULT '{"h": "1"}'""", "e")
    outboxd.drain()
    assert arrived(outboxd) == events(*"abcd", headers={}) + events("e")


@BOTH_WAYS
def test_a_table_that_is_rebuilt_without_a_column_is_refused(outboxd, db, capture):
    begin(outboxd, db, capture)
    db.execute(f"DROP TABLE outbox; {TABLE.replace('aggregateid', 'entity')}")
    assert "`key_column = COLUMN`" in outboxd.run("init", "--yes", expect=1).stderr


def test_a_named_column_is_found_in_the_wal_under_its_old_name(outboxd, db):
    begin(outboxd, db, "logical", topic="{spare}", key_column="aggregateid")
    migrate(db, "a", "DROP published_at", *renames("spare", "channel", "aggregateid", "entity"), "b")
    adopt(outboxd, db, "logical", topic="{channel}", key_column="entity")
    outboxd.drain()
    assert arrived(outboxd) == events("a", "b", topic="spare")


def test_a_partitioned_table_is_followed_whatever_its_partitions_numbers(outboxd, db):
    db.execute(f"""DROP TABLE outbox; {TABLE} PARTITION BY HASH (id); ALTER TABLE outbox DROP spare;
                   CREATE TABLE part PARTITION OF outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    begin(outboxd, db, "logical")
    relay = start_capturing(outboxd)
    migrate(db, "a", *renames("payload", "doc", "headers", "meta"), "b")
    wait_for_events(outboxd, relay, 2)
    assert arrived(outboxd) == events("a", "b")


def test_a_publication_that_leaves_out_the_headers_is_no_table_without_them(outboxd, db):
    if int(db.value("SHOW server_version_num")) < 150000:
        pytest.skip("publications list columns from PostgreSQL 15 on")
    db.execute("CREATE PUBLICATION narrow FOR TABLE outbox (id, aggregatetype, aggregateid, type, payload) "
               "WITH (publish = 'insert')")
    adopt(outboxd, db, "logical", publication="narrow")
    result = outboxd.run("init", "--yes", expect=None)
    migrate(db, "a")
    assert "headers" in (result if result.returncode else outboxd.drain(expect=1)).stderr
    assert arrived(outboxd) == []
