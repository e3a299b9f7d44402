"""Whatever is done to a captured table, each insert is spooled once and in order, or capture stops and says why."""

import contextlib
import os
import re
import time

import psycopg
import pytest

from support import HOST, ROOT, Writer, captured, free_port, wait_for
from support.capture_migrator import MIGRATIONS, CaptureMigrator
from support.captured import arrived, only_spool, spooled
from support.prometheus import scrape

SEED = int(os.environ.get("OUTBOXD_CHAOS_SEED", 1))
ROW = "gen_random_uuid(), 'events', 'key', 'Happened', '{}'"
PARTITIONED = f"""CREATE TABLE outbox ({captured.COLUMNS}) PARTITION BY LIST (aggregatetype);
                  CREATE TABLE outbox_rest PARTITION OF outbox DEFAULT"""
ATTACH = "ALTER TABLE outbox ATTACH PARTITION outbox_events FOR VALUES IN ('events')"
ACCEPT = "SELECT outboxd.capture_accept('legacy')"
CAUSES = {  # A relay that runs may see the middle of a migration, and give another cause.
    "swap_and_publish_later": "was replaced", "recreate_table": "was replaced",
    "unpublish_table": "left the publication", "set_other_tables": "left the publication",
    "publish_only_updates": "had its options set", "publish_as_partitions": "had its options set",
    "filter_rows": "row filter", "list_columns": "column list", "publish_another_schema": "left the publication",
    "recreate_publication": "created again", "rename_publication": "was renamed",
    "unlog_partition": "SET LOGGED", "create_unlogged_partition": "SET LOGGED",
}


@pytest.fixture
def outboxd(bare_outboxd, writer):
    captured.configure(bare_outboxd, writer)
    return bare_outboxd


def version(db):
    return int(db.value("SHOW server_version_num")) // 10000


def example(phrase):
    """The manual's block of SQL that has the phrase."""
    blocks = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/logical-capture.md").read_text(), re.DOTALL)
    [block] = [block for block in blocks if phrase in block]
    return block


def start(outboxd):
    relay = outboxd.start()
    relay.wait_for_log("capturing")
    return relay


def assert_stopped(outboxd, *phrases):
    for command in ["status", "--check"], ["run", "--drain"]:
        result = outboxd.run(*command, expect=1)
        for phrase in phrases:
            assert phrase in result.stdout + result.stderr


@pytest.mark.parametrize("runs", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize("name", CAUSES)
def test_a_migration_that_hides_inserts_stops_the_capture_at_the_gap(outboxd, writer, db, name, runs):
    migration = MIGRATIONS[name]
    if version(db) < migration.since:
        pytest.skip(f"needs PostgreSQL {migration.since}")
    migrator = CaptureMigrator(db, outboxd, writer.write, partitioned=bool(migration.partitioned))
    only_spool(outboxd)
    outboxd.init()
    relay = start(outboxd) if runs else None
    before = writer.write()
    wait_for(lambda: not runs or spooled(db), "the first event")
    last_safe = db.value("SELECT pg_current_wal_insert_lsn()")
    migration.run(migrator)
    if relay:
        assert relay.wait() == 1 and "gap" in relay.log
    assert_stopped(outboxd, "gap", "capture remove legacy", *([] if runs else [CAUSES[name]]))
    assert spooled(db) == (before if runs else [])
    named = re.search(r"after WAL position (\S+)", migrator.fault())[1]
    assert runs or db.value("SELECT %s::pg_lsn <= %s::pg_lsn", [named, last_safe])
    migrator.repair()
    writer.check(spooled(db), max_duplicates=1, excused=migrator.removed_ids)


@pytest.mark.parametrize("runs", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize("partitioned", [False, True], ids=["plain", "partitioned"])
def test_maintenance_does_not_stop_the_capture(outboxd, writer, db, partitioned, runs):
    migrator = CaptureMigrator(db, outboxd, writer.write, partitioned)
    outboxd.init()
    relay = start(outboxd) if runs else None
    for migration in migrator.migrations:
        if not migration.may_leave_gap:
            migration.run(migrator)
            assert migrator.fault() is None, migration.name
    outboxd.drain()
    assert not relay or relay.running
    writer.check(arrived(outboxd, "id"))


@pytest.mark.parametrize("runs", [False, True], ids=["stopped", "running"])
def test_a_table_and_the_one_that_it_replaced_are_both_captured(outboxd, db, runs):
    db.execute(captured.TABLE)
    outboxd.init()

    def write(table, number):
        db.execute(f"INSERT INTO {table} (id, aggregatetype, aggregateid, type, payload) "
                   f"VALUES (gen_random_uuid(), 'events', 'key', 'Happened', '{number}')")

    relay = start(outboxd) if runs else None
    write("outbox", 1)
    db.execute(f"""ALTER TABLE outbox RENAME TO archive; CREATE TABLE outbox (spare int, {captured.COLUMNS});
                   ALTER PUBLICATION outboxd_legacy ADD TABLE outbox""")
    for number, table in enumerate(["outbox", "archive", "outbox", "archive"], 2):
        write(table, number)
    outboxd.drain()
    assert not relay or relay.stop() == 0
    write("archive", 6)
    outboxd.drain()
    assert "".join(arrived(outboxd, "payload")) == "123456"


@pytest.mark.parametrize("table, steps, cause", [
    (PARTITIONED, ["CREATE TABLE outbox_events (LIKE outbox)", f"INSERT INTO outbox_events VALUES ({ROW})", ATTACH],
     "had rows when it was attached"),
    (PARTITIONED, [f"CREATE TABLE outbox_events (LIKE outbox); INSERT INTO outbox_events VALUES ({ROW}); {ATTACH}"],
     "had rows when it was attached"),
    (PARTITIONED, ["ALTER TABLE outbox DETACH PARTITION outbox_rest", f"INSERT INTO outbox_rest VALUES ({ROW})",
                   "ALTER TABLE outbox ATTACH PARTITION outbox_rest DEFAULT"], "had rows when it was attached"),
    (PARTITIONED, ["CREATE UNLOGGED TABLE outbox_events PARTITION OF outbox FOR VALUES IN ('events')"], "is unlogged"),
    (PARTITIONED, ["CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing",
                   "CREATE FOREIGN TABLE outbox_far PARTITION OF outbox FOR VALUES IN ('far') SERVER nowhere"],
     "is a foreign table"),
    (captured.TABLE, ["CREATE TABLE heir () INHERITS (outbox)"], "inherits from"),
    (captured.TABLE, [f"""ALTER TABLE outbox RENAME TO archive; CREATE TABLE outbox (LIKE archive);
                          GRANT SELECT ON outbox TO PUBLIC;
                          INSERT INTO outbox VALUES ({ROW}); ALTER PUBLICATION outboxd_legacy ADD TABLE outbox"""],
     "was replaced"),
    (captured.TABLE, [f"""ALTER PUBLICATION outboxd_legacy SET (publish = 'update'); INSERT INTO outbox VALUES ({ROW});
                          ALTER PUBLICATION outboxd_legacy SET (publish = 'insert');
                          ALTER PUBLICATION outboxd_legacy OWNER TO pg_monitor"""], "had its options set"),
], ids=["loaded", "loaded-at-once", "detached", "unlogged", "foreign", "heir", "swapped", "masked-by-owner"])
def test_rows_that_the_stream_cannot_show_stop_the_capture_even_once_they_are_gone(outboxd, db, table, steps, cause):
    role = db.create_role("REPLICATION")
    db.execute(table)
    outboxd.init("--relay", role)
    outboxd.configure({"database": {"url": db.url_for(role)}})
    relay = start(outboxd)
    for step in steps:
        db.execute(step)
    db.execute(f"INSERT INTO outbox VALUES ({ROW})")
    assert relay.wait() == 1 and cause in relay.log
    db.execute("DROP TABLE IF EXISTS outbox_events, heir; DROP SERVER IF EXISTS nowhere CASCADE; TRUNCATE outbox")
    assert_stopped(outboxd, cause, "gap")


def test_rows_that_move_between_partitions_are_sent_again_unless_they_move_as_the_manual_says(outboxd, writer, db):
    db.execute(f"""CREATE TABLE outbox ({captured.COLUMNS}, created_at date DEFAULT '2027-06-01')
                   PARTITION BY RANGE (created_at); CREATE TABLE outbox_default PARTITION OF outbox DEFAULT""")
    outboxd.init()
    moved, updated = writer.write(2), writer.write()
    db.execute(example("already sent"))
    assert db.count("outbox_2027") == 3
    db.execute("UPDATE outbox SET created_at = '2030-01-01' WHERE id = %s", updated)
    outboxd.drain()
    assert arrived(outboxd, "id") == moved + updated + updated


def test_a_new_type_and_then_a_new_name_for_a_column_are_not_taken_for_an_unlogged_partition(outboxd, writer, db):
    db.execute(PARTITIONED)
    outboxd.init()
    writer.write()
    db.execute("ALTER TABLE outbox ALTER type TYPE varchar(100)")
    db.execute("ALTER TABLE outbox RENAME type TO kind; ALTER TABLE outbox RENAME kind TO type")
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


def test_a_table_is_replaced_as_the_manual_says(outboxd, writer, db):
    role = db.create_role("REPLICATION")
    db.execute(captured.TABLE)
    outboxd.configure({"outbox legacy": {"publication": "outboxd_orders"}})
    outboxd.init("--relay", role)
    outboxd.configure({"database": {"url": db.url_for(role)}})
    writer.write(2)
    db.execute(example("outbox_archive").replace("TO relay", f"TO {role}"))
    writer.write(2)
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


@pytest.mark.parametrize("away, back", [
    ("SET SCHEMA shop", "shop.outbox SET SCHEMA public"), ("SET UNLOGGED", "outbox SET LOGGED")])
def test_a_table_that_is_published_by_its_schema_is_watched_too(outboxd, writer, db, away, back):
    if version(db) < 15:
        pytest.skip("needs PostgreSQL 15")
    db.execute(f"{captured.TABLE}; CREATE SCHEMA shop; CREATE PUBLICATION outboxd_legacy FOR TABLES IN SCHEMA public")
    outboxd.init()
    writer.write()
    db.execute("VACUUM FULL outbox")
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    db.execute(f"ALTER TABLE outbox {away}")
    db.execute(f"INSERT INTO {back.split()[0]} VALUES ({ROW})")
    db.execute(f"ALTER TABLE {back}")
    assert_stopped(outboxd, "gap")


def test_a_publication_with_a_row_filter_is_refused(outboxd, db):
    if version(db) < 15:
        pytest.skip("needs PostgreSQL 15")
    db.execute(f"{captured.TABLE}; CREATE PUBLICATION outboxd_legacy FOR TABLE outbox WHERE (type <> 'Noise')")
    assert "has a row filter" in outboxd.run("init", "--yes", expect=1).stderr


def test_a_renamed_table_waits_in_the_slot_until_the_section_names_it(outboxd, writer, db):
    db.execute(f"{captured.TABLE}; CREATE SCHEMA shop")
    outboxd.init()
    relay = start(outboxd)
    writer.write()
    db.execute("ALTER TABLE outbox RENAME TO events; ALTER TABLE events SET SCHEMA shop")
    db.execute(f"INSERT INTO shop.events VALUES ({ROW})")
    assert relay.wait() == 1
    assert "set `table = shop.events`" in outboxd.run("status", "--check", expect=1).stdout
    db.execute(captured.TABLE.replace("outbox", "mistaken"))
    outboxd.configure({"outbox legacy": {"table": "mistaken"}})
    assert "is another table" in outboxd.drain(expect=1).stderr
    outboxd.configure({"outbox legacy": {"table": "shop.events"}})
    outboxd.drain()
    assert len(set(arrived(outboxd, "id"))) == 2 and outboxd.status()["captures"]["legacy"]["fault"] is None


def test_a_renamed_publication_is_not_used_for_wal_from_before_it_had_that_name(outboxd, writer, db):
    db.execute(captured.TABLE)
    outboxd.init()
    db.execute("SELECT txid_current()")
    writer.write()
    db.execute("ALTER PUBLICATION outboxd_legacy RENAME TO renamed")
    outboxd.configure({"outbox legacy": {"publication": "renamed"}})
    assert "newer than the position" in outboxd.drain(expect=1).stderr


@pytest.mark.parametrize("change, stays", [
    ("SET (publish_via_partition_root = false)", False), ("SET TABLE unrelated", True)])
def test_remove_drops_a_broken_publication_unless_it_serves_another_table(outboxd, db, change, stays):
    db.execute(f"""{PARTITIONED}; CREATE TABLE outbox_events (LIKE outbox); {ATTACH}; CREATE TABLE unrelated ()""")
    outboxd.configure({"outbox legacy": {"publication": "shared"}})
    outboxd.init()
    db.execute(f"ALTER PUBLICATION shared {change}")
    assert_stopped(outboxd, "does not publish inserts")
    outboxd.run("capture", "remove", "legacy", "--yes")
    assert db.count("pg_publication") == stays


def test_a_person_may_accept_a_gap_which_a_metric_shows_until_then(outboxd, writer, db):
    db.execute(captured.TABLE)
    outboxd.init()
    before = writer.write()
    db.execute("ALTER PUBLICATION outboxd_legacy DROP TABLE outbox")
    writer.write()
    with pytest.raises(psycopg.errors.RaiseException, match="mend that first"):
        db.execute(ACCEPT)
    db.execute("ALTER PUBLICATION outboxd_legacy ADD TABLE outbox")
    after = writer.write()
    assert_stopped(outboxd, ACCEPT)

    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{port}"}, "outbox legacy": None})
    relay = outboxd.start()
    relay.wait_for_log("running as")
    wait_for(lambda: scrape(port).get('outboxd_capture_stopped{outbox="legacy"}') == 1, "the metric")
    assert relay.stop() == 0
    captured.configure(outboxd, writer)
    db.execute(ACCEPT)
    outboxd.drain()
    assert arrived(outboxd, "id") == before + after
    assert outboxd.status()["captures"]["legacy"]["stopped"] is False


def test_wal_without_the_publication_stops_the_capture_again_where_postgresql_cannot_pass_it(outboxd, writer, db):
    migrator = CaptureMigrator(db, outboxd, writer.write)
    outboxd.init()
    migrator.recreate_publication.run(migrator)
    db.execute(ACCEPT)
    if version(db) >= 18:
        outboxd.drain()
        assert len(arrived(outboxd)) == 1
    else:
        outboxd.drain(expect=1)
        assert_stopped(outboxd, "cannot decode", "gap", "capture remove legacy")


@pytest.mark.parametrize("partitioned", [False, True], ids=["plain", "partitioned"])
@pytest.mark.parametrize("rounds", [6, pytest.param(60, marks=[pytest.mark.soak, pytest.mark.timeout(900)])])
def test_random_migrations_under_traffic(bare_outboxd, db, partitioned, rounds):
    outboxd, relay, repairs = bare_outboxd, None, [0]
    migrator = CaptureMigrator(db, outboxd, lambda: time.sleep(0.03), partitioned, SEED + partitioned)
    outboxd.transport(plugin="file", path=outboxd.directory / "out", topics="nothing")
    outboxd.init()
    with contextlib.closing(Writer(db, insert=captured.insert)) as writer:
        with writer.traffic(threads=2, seed=SEED):
            for _ in range(rounds):
                if relay and migrator.chance.random() < 0.5:
                    assert relay.stop() == 0
                    relay = None
                elif not relay and migrator.chance.random() < 0.5:
                    relay = start(outboxd)
                migration = migrator.migrate()
                if migrator.fault():
                    assert migration.may_leave_gap, f"{migration.name}: {migrator.fault()}"
                    assert not relay or relay.wait() == 1
                    repairs.append(db.count())
                    migrator.repair()
                    relay = None
                    continue
                relay = relay or start(outboxd)
                [marker] = writer.write()
                relay.wait_until(lambda: marker in spooled(db), f"capture to go on after {migration.name}")
        relay = relay or start(outboxd)
        [marker] = writer.write()
        relay.wait_until(lambda: marker in spooled(db), "the last event")
        ids = spooled(db)
        writer.check(ids, max_duplicates=None, excused=migrator.removed_ids)
    for first, last in zip(repairs, repairs[1:] + [len(ids)]):
        assert len(set(ids[first:last])) == last - first, "only a repair may repeat events"
