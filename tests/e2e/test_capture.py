"""Logical capture: what it makes of a table, and what it refuses."""

import contextlib
import json
import uuid

import pytest

from support import Outboxd, Writer, captured, wait_for
from support.captured import arrived
from support.scripted import Scripted, script


@pytest.fixture
def outboxd(bare_outboxd, writer):
    captured.configure(bare_outboxd, writer)
    return bare_outboxd


def test_inserts_arrive_in_commit_order_even_if_deleted_at_once(outboxd, writer, db):
    db.execute(captured.TABLE)
    outboxd.init()
    late, undone = writer.begin(), writer.begin()
    second = late.write(2)
    undone.write()
    first = writer.write(2)
    late.connection.execute("UPDATE outbox SET type = 'Changed'; DELETE FROM outbox")
    late.commit()
    undone.rollback()
    db.execute("TRUNCATE outbox")
    third = writer.write(payload='{"name": "Şirin 😀"}')
    outboxd.drain()
    assert arrived(outboxd, "id") == first + second + third
    assert arrived(outboxd)[-1].items() >= {"topic": "events", "key": "key", "type": "Happened",
                                            "payload": '{"name": "Şirin 😀"}'}.items()
    outboxd.init()
    outboxd.drain()
    assert len(arrived(outboxd)) == 5
    assert (db.count("outbox"), db.count()) == (1, 0)


@pytest.mark.parametrize("existing_rows", ["send", "skip"])
def test_existing_rows_join_the_stream_with_no_gap_and_no_repeat(outboxd, writer, db, existing_rows):
    db.execute(captured.TABLE)
    outboxd.configure({"outbox legacy": {"existing_rows": existing_rows}})
    before = writer.write(500, keys=5)
    with writer.traffic(threads=1, pause=0.001):
        wait_for(lambda: len(writer.ledger.committed_ids) > 520, "the writer")
        outboxd.init()
        begun = writer.ledger.committed_ids
        wait_for(lambda: len(writer.ledger.committed_ids) > len(begun) + 20, "the writer")
    outboxd.drain()
    writer.check(arrived(outboxd, "id"), excused=begun if existing_rows == "skip" else ())
    assert set(before).isdisjoint(arrived(outboxd, "id")) == (existing_rows == "skip")


def test_existing_rows_that_were_published_stay_unsent(outboxd, writer, db):
    db.execute(f"CREATE TABLE outbox ({captured.COLUMNS}, published_at timestamptz)")
    writer.write(3)
    db.execute("UPDATE outbox SET published_at = now()")
    pending = writer.write(2)
    outboxd.init()
    outboxd.drain()
    assert arrived(outboxd, "id") == pending


def test_streamed_rows_equal_existing_rows_whatever_the_names_and_values(outboxd, db):
    table = '"my-app"."OutboxMessage"'
    db.execute(f'CREATE SCHEMA "my-app"; CREATE TABLE {table} (n serial, id text, "offset" char(8), "Kind" text, '
               "payload bytea, headers text)")
    outboxd.configure({"outbox legacy": {"table": f'"{table}"', "key_column": "offset", "topic": "a.{Kind}.z",
                                         "header.kind": "<{Kind}>", "header.fixed": 'a"b',
                                         "publication": "It's \\ $$"}})
    rows = [("17", "k", 'q"\\\n', b"\x00\xff", '{"a": 1.10, "b": "ü"}'), (str(uuid.uuid4()), "k", "x", b"", " { } "),
            (str(uuid.uuid4()).upper(), "k", None, None, None), ("big", "k", "x", bytes(range(256)) * 8000, "null"),
            ("own", "k", "x", b"text", '{"kind": "own"}'), ("blank", "k", "x", b"text", "")]

    def write():
        for row in rows:
            db.execute(f'INSERT INTO {table} (id, "offset", "Kind", payload, headers) VALUES (%s, %s, %s, %s, %s)', row)

    write()
    outboxd.init()
    write()
    outboxd.drain()
    events = [{**event, "created_at": None} for event in arrived(outboxd)]
    assert events[:len(rows)] == events[len(rows):]
    assert [event["id"] for event in events] == [row[0] for row in rows] * 2
    assert events[0]["topic"] == 'a.q"\\\n.z'
    assert events[0]["headers"] == {"kind": '<q"\\\n>', "fixed": 'a"b', "a": "1.10", "b": "ü"}
    assert outboxd.status()["captures"]["legacy"]["source"] == table
    assert "offset" in outboxd.run("check").stdout
    outboxd.run("capture", "remove", "legacy", "--yes")
    assert db.count("pg_publication") == 0


def test_a_latin1_database_is_sent_as_utf8(postgres, tmp_path):
    db = postgres.create_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db.execute(captured.TABLE)
    with contextlib.closing(Outboxd(tmp_path, db.url)) as outboxd:
        outboxd.configure({f"outbox {db.name}": {"table": "outbox", "capture": "logical"}})
        outboxd.transport(plugin="file", path=tmp_path / "out")
        outboxd.init()
        Writer(db, insert=captured.insert).write(key="é", payload='"ü"')
        outboxd.drain()
    assert (arrived(outboxd, "key"), arrived(outboxd, "payload")) == (["é"], ['"ü"'])
    assert db.rows("SELECT slot, publication FROM outboxd.capture") == [(f"outboxd_{db.name}",) * 2]
    db.drop()


def test_every_partition_arrives_and_tables_without_a_key_can_still_be_changed(outboxd, writer, db):
    db.execute(f"""CREATE TABLE outbox ({captured.COLUMNS}) PARTITION BY LIST (aggregatetype);
                   CREATE TABLE outbox_a PARTITION OF outbox FOR VALUES IN ('a');
                   CREATE TABLE unrelated AS SELECT 1 AS n""")
    writer.write(2, topic="a")
    outboxd.init()
    db.execute("""CREATE TABLE outbox_b (payload jsonb, type varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL,
                                         aggregatetype varchar(255) NOT NULL, id uuid NOT NULL);
                  ALTER TABLE outbox ATTACH PARTITION outbox_b FOR VALUES IN ('b')""")
    for topic in "abab":
        writer.write(2, topic=topic)
    db.execute("DELETE FROM unrelated; DELETE FROM outbox")
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    assert "".join(arrived(outboxd, "topic")) == "aaaabbaabb"


def test_columns_may_be_added_dropped_and_renamed_while_it_runs(outboxd, writer, db):
    db.execute(f"CREATE TABLE outbox (spare int, {captured.COLUMNS})")
    outboxd.init()
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    toasted = json.dumps([uuid.uuid4().hex for _ in range(50_000)])
    writer.write(payload=toasted)
    db.execute("""ALTER TABLE outbox RENAME payload TO body;
                  INSERT INTO outbox VALUES (1, gen_random_uuid(), 'events', 'key', 'Renamed', '2');
                  ALTER TABLE outbox RENAME body TO payload""")
    db.execute("ALTER TABLE outbox ADD tenant text DEFAULT 'one', DROP spare")
    writer.write(payload="3")
    wait_for(lambda: len(arrived(outboxd)) == 3, "the events")
    assert arrived(outboxd, "payload") == [toasted, "2", "3"]

    db.execute("""INSERT INTO outbox VALUES (gen_random_uuid(), 'events', 'key', 'Last', '4');
                  ALTER TABLE outbox DROP payload, ADD body text;
                  INSERT INTO outbox VALUES (gen_random_uuid(), 'events', 'key', 'Moved', 'one', '5')""")
    assert relay.wait() == 1
    assert "no column payload" in relay.log
    outboxd.drain()
    assert arrived(outboxd, "payload")[3:] == ["4", "5"]


def test_a_poison_event_stops_one_key_and_is_replayed_with_its_headers(outboxd, db):
    db.execute("CREATE TABLE outbox (id bigserial, topic text, key text, payload text, headers text)")
    outboxd.configure({"transport main": None})
    destination = Scripted(outboxd)
    outboxd.init()
    for key, headers in [("a", "not json"), ("a", None), ("b", None), ("c", json.dumps(script("rejected")))]:
        db.execute("INSERT INTO outbox (topic, key, payload, headers) VALUES ('t', %s, 'p', %s)", [key, headers])
    outboxd.drain(expect=1)
    assert sorted(letter["id"] for letter in outboxd.dead_letters()) == ["1", "4"]
    assert outboxd.status()["held"] == 1
    outboxd.run("dlq", "replay", "1", "--header", "mended=yes")
    outboxd.run("dlq", "replay", "4", "--header", "added=yes")
    assert db.value("SELECT headers FROM outboxd.outbox WHERE foreign_id = '4'") == {
        **script("rejected"), "added": "yes"}
    outboxd.drain(expect=None)
    assert [event_id for event_id in destination.ids() if event_id != "4"] == ["3", "1", "2"]


def test_the_least_grants_do_and_the_relay_can_begin_from_printed_sql(outboxd, writer, db):
    db.execute(captured.TABLE)
    role = db.create_role()
    writer.write(3)
    db.execute(outboxd.run("init", "--print", "--relay", role).stdout)
    outboxd.configure({"database": {"url": db.url_for(role)}})
    assert f"ALTER ROLE {role} REPLICATION" in outboxd.drain(expect=1).stderr
    db.execute(f"ALTER ROLE {role} REPLICATION")
    outboxd.drain()
    writer.write(3)
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    assert "its owner can run" in outboxd.run("capture", "remove", "legacy", "--yes").stdout


def test_an_owner_without_replication_has_the_relays_role_create_the_slot(outboxd, writer, db):
    owner, relay = db.create_role(), db.create_role("REPLICATION")
    db.execute(f"{captured.TABLE}; ALTER TABLE outbox OWNER TO {owner}; ALTER DATABASE {db.name} OWNER TO {owner}")
    outboxd.configure({"database": {"url": db.url_for(relay)}, "outbox legacy": {"existing_rows": "skip"}})
    outboxd.init("--url", db.url_for(owner), "--relay", relay)
    writer.write(3)
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


@pytest.mark.parametrize("sabotage, complaint", [
    ("SELECT pg_drop_replication_slot('{slot}')", "is gone"),
    ("SELECT pg_drop_replication_slot('{slot}'), pg_create_logical_replication_slot('{slot}', 'pgoutput')",
     "recreated"),
    ("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_flush_lsn())", "read by another program"),
    ("DROP PUBLICATION outboxd_legacy", "does not publish"),
    (f"DROP TABLE outbox; {captured.TABLE}", "does not publish"),
])
def test_a_gap_stops_the_relay_until_a_person_starts_afresh(outboxd, writer, db, sabotage, complaint):
    db.execute(captured.TABLE)
    outboxd.init()
    position = db.value("SELECT lsn::text FROM outboxd.capture")
    writer.write(2)
    db.execute(sabotage.format(slot=db.name))
    for command in ["run"], ["init", "--yes"], ["status", "--check"]:
        result = outboxd.run(*command, expect=1)
        assert all(part in result.stdout + result.stderr for part in (complaint, "gap", position))
    assert arrived(outboxd) == []
    outboxd.run("capture", "remove", "legacy", "--yes")
    outboxd.init()
    outboxd.drain()
    assert len(arrived(outboxd)) == db.count("outbox")


def test_remove_asks_waits_for_the_relays_and_outlives_the_section(outboxd, db):
    db.execute(captured.TABLE)
    outboxd.init()
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    assert outboxd.status()["captures"]["legacy"]["streaming"]
    assert "stop the relays" in outboxd.run("capture", "remove", "legacy", "--yes", expect=1).stderr
    assert relay.stop() == 0
    outboxd.configure({"outbox legacy": None})
    wait_for(lambda: "No relay reads the slot" in outboxd.run("status").stdout, "status to show the idle slot")
    assert "no outbox named other" in outboxd.run("capture", "remove", "other", "--yes", expect=1).stderr
    assert "--yes" in outboxd.run("capture", "remove", "legacy", expect=2).stderr
    outboxd.run("capture", "remove", "legacy", "--yes")
    assert not db.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", [db.name])
    assert (db.count("pg_publication"), outboxd.status()["captures"]) == (0, {})


@pytest.mark.parametrize("statements, settings, complaint", [
    (["CREATE PUBLICATION everything FOR ALL TABLES"], {"publication": "everything"}, "includes the tables of outboxd"),
    (["CREATE PUBLICATION other"], {"publication": "other"}, "does not publish inserts"),
    ([], {"slot": "Not-A-Slot"}, "lower-case letters"),
    (["CREATE TABLE heir () INHERITS (outbox)"], {}, "inherit"),
    (["ALTER TABLE outbox ADD key text GENERATED ALWAYS AS (type) STORED"], {}, "is generated"),
    (["SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"], {}, "newer than the position"),
    (["CREATE PUBLICATION outboxd_legacy FOR TABLE outbox", "CREATE TABLE later ()",
      "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"], {}, "existing_rows = skip"),
])
def test_what_would_lose_or_repeat_events_is_refused(outboxd, writer, db, statements, settings, complaint):
    db.execute(captured.TABLE)
    for statement in statements:
        db.execute(statement.format(slot=db.name))
    writer.write()
    outboxd.configure({"outbox legacy": settings})
    result = outboxd.run("init", "--yes", expect=None)
    assert result.returncode in (1, 2) and complaint in result.stderr


def test_a_renamed_slot_does_not_send_the_table_again(outboxd, db):
    db.execute(captured.TABLE)
    outboxd.init()
    outboxd.configure({"outbox legacy": {"slot": f"{db.name}_2"}})
    assert f"set `slot = {db.name}`" in outboxd.drain(expect=1).stderr


def test_a_table_is_not_both_polled_and_captured(outboxd, db):
    db.execute(captured.TABLE)
    outboxd.configure({"outbox polled": {"table": "public.outbox"}})
    assert "reads public.outbox already" in outboxd.run("init", "--yes", expect=2).stderr
    assert not db.count("pg_replication_slots WHERE database = current_database()")
