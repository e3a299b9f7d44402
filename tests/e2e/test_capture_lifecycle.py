"""Logical capture through restores and upgrades, and under roles that others have set up."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from support import (Database, Outboxd, Postgres, Process, Writer, captured, holds_for, postgres_program, version_1,
                     wait_for)
from support.captured import arrived

ACCEPT = "SELECT outboxd.capture_accept('legacy')"


@pytest.fixture
def outboxd(bare_outboxd, writer, db):
    db.execute(captured.TABLE)
    captured.configure(bare_outboxd, writer)
    return bare_outboxd


def begin_under_version_1(db):
    version_1.install(db)
    db.execute("CREATE PUBLICATION outboxd_legacy FOR TABLE outbox "
               "WITH (publish = 'insert', publish_via_partition_root = true)")
    db.execute("INSERT INTO outboxd.capture (slot, name, source, publication, lsn) "
               "VALUES (%s, 'legacy', 'public.outbox', 'outboxd_legacy', %s)",
               [db.name, db.value("SELECT lsn FROM pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])])


def test_a_capture_from_schema_version_1_goes_on_and_is_watched_from_then_on(outboxd, writer, db):
    begin_under_version_1(db)
    writer.write(2)
    db.execute("ALTER PUBLICATION outboxd_legacy OWNER TO pg_monitor")
    outboxd.init()
    writer.write(2)
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    db.execute("ALTER PUBLICATION outboxd_legacy DROP TABLE outbox; ALTER PUBLICATION outboxd_legacy ADD TABLE outbox")
    assert "gap" in outboxd.drain(expect=1).stderr


def test_a_gap_that_no_relay_of_version_1_has_passed_is_found_by_the_migration(outboxd, writer, db):
    begin_under_version_1(db)
    db.execute("ALTER PUBLICATION outboxd_legacy DROP TABLE outbox")
    writer.write()
    db.execute("ALTER PUBLICATION outboxd_legacy ADD TABLE outbox")
    assert "gap" in outboxd.run("init", "--yes", expect=1).stderr
    assert "after a relay last read it" in outboxd.run("status", "--check", expect=1).stdout


def test_an_older_copy_of_the_slot_repeats_nothing_and_an_older_position_is_a_gap(outboxd, writer, db):
    outboxd.init()
    db.execute("CREATE TABLE saved AS TABLE outboxd.capture")
    db.execute(f"SELECT pg_copy_logical_replication_slot('{db.name}', '{db.name}_copy')")
    writer.write(2)
    outboxd.drain()
    writer.write(2)
    wait_for(lambda: not db.count(f"pg_replication_slots WHERE slot_name = '{db.name}' AND active"), "a free slot")
    db.execute(f"SELECT pg_drop_replication_slot('{db.name}')")
    db.execute(f"SELECT pg_copy_logical_replication_slot('{db.name}_copy', '{db.name}')")
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    db.execute("TRUNCATE outboxd.capture; INSERT INTO outboxd.capture TABLE saved")
    assert "outboxd.capture was restored" in outboxd.drain(expect=1).stderr


def test_a_dump_in_a_cluster_with_less_wal_does_not_wait_for_the_old_position(outboxd, writer, db):
    for _ in range(2):
        db.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
    outboxd.init()
    dump = subprocess.run([postgres_program("pg_dump"), "--create", db.url], capture_output=True, check=True).stdout
    with Postgres() as other, contextlib.closing(Database(other, db.name)) as restored:
        subprocess.run([postgres_program("psql"), "-X", "--set=ON_ERROR_STOP=1", other.admin.url], input=dump,
                       capture_output=True, check=True)
        outboxd.configure({"database": {"url": restored.url}})
        assert "is gone" in outboxd.drain(expect=1).stderr
        restored.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])
        writer.database = restored
        writer.write(2)
        assert "another cluster" in outboxd.drain(expect=1).stderr
        restored.execute(ACCEPT)
        outboxd.drain()
        writer.check(arrived(outboxd, "id"))


@pytest.mark.private_postgres
def test_a_server_that_returns_to_an_earlier_time_on_a_new_timeline_goes_on_from_there(outboxd, writer, db):
    """A disk snapshot has the slot and the position as they were together."""
    outboxd.init()
    writer.write(2)
    cluster = db.cluster
    cluster.stop()
    cluster.run(["cp", "-a", cluster.data, cluster.directory / "snapshot"])
    cluster.start()
    outboxd.drain()
    cluster.stop()
    cluster.run(["rm", "-r", cluster.data])
    cluster.run(["mv", cluster.directory / "snapshot", cluster.data])
    cluster.write_file("data/standby.signal", "")
    cluster.start()
    assert db.value("SELECT pg_promote()")
    writer.write(2)
    outboxd.drain()
    assert writer.check(arrived(outboxd, "id"), max_duplicates=2) == 2


def test_the_slot_is_created_whatever_timeouts_the_roles_have(outboxd, writer, db):
    owner, relay = db.create_role(), db.create_role("REPLICATION")
    db.execute(f"ALTER TABLE outbox OWNER TO {owner}; ALTER DATABASE {db.name} OWNER TO {owner}")
    outboxd.configure({"outbox legacy": None})
    outboxd.init("--url", db.url_for(owner))
    captured.configure(outboxd, writer)
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    timeouts = "^(lock|statement|transaction|.*session)_timeout$"
    for name, in db.rows("SELECT name FROM pg_settings WHERE name ~ %s", [timeouts]):
        db.execute(f"ALTER ROLE {owner} SET {name} = '2s'; ALTER ROLE {relay} SET {name} = '2s'")
    writer.write(2)
    unfinished = writer.begin()
    unfinished.write()
    init = Process(outboxd.command("init", "--yes", "--url", db.url_for(owner), "--relay", relay),
                   outboxd.directory / "relay-init.log", outboxd.env)
    init.wait_until(lambda: db.is_blocking(unfinished.connection), "the slot to wait")
    holds_for(2.5, lambda: init.running, "init waiting")
    unfinished.commit()
    assert init.wait() == 0
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


def test_rows_that_a_rewrite_hides_from_the_slots_snapshot_are_not_skipped(outboxd, writer, db):
    writer.write(2)
    outboxd.init()
    outboxd.run("capture", "remove", "legacy", "--yes")
    db.execute("DELETE FROM outboxd.outbox")
    unfinished = writer.begin()
    unfinished.connection.execute("SELECT txid_current()")
    init = Process(outboxd.command("init", "--yes"), outboxd.directory / "relay-init.log", outboxd.env)
    init.wait_until(lambda: db.is_blocking(unfinished.connection), "the slot to wait")
    init.freeze()
    unfinished.commit()
    wait_for(lambda: db.count("pg_stat_activity WHERE datname = current_database() AND backend_type = 'walsender' "
                              "AND state = 'idle in transaction'"), "the slot's snapshot")
    db.execute("ALTER TABLE outbox ALTER type TYPE varchar(200)")
    init.thaw()
    assert init.wait() == 1 and "was rewritten" in init.log
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))


def test_no_function_of_another_role_runs_in_place_of_postgresqls(outboxd, writer, db):
    outboxd.init()
    db.execute(f"ALTER DATABASE {db.name} SET search_path = public, pg_catalog")
    for signature in ["format(text, name, name) RETURNS text", "pg_backend_pid() RETURNS int",
                      "hashtextextended(text, int) RETURNS bigint", "pg_advisory_lock(bigint) RETURNS void",
                      "set_config(text, text, boolean) RETURNS text", "pg_current_wal_lsn() RETURNS pg_lsn",
                      "current_setting(text) RETURNS text", "parse_ident(text) RETURNS text[]"]:
        db.execute(f"CREATE FUNCTION public.{signature} LANGUAGE plpgsql AS $$BEGIN RAISE 'the wrong one ran'; END$$")
    with db.connect() as session:
        assert session.execute("SELECT fault FROM outboxd.capture_status()").fetchall() == [(None,)]
    outboxd.run("capture", "remove", "legacy", "--yes")
    outboxd.init()
    writer.write()
    outboxd.drain()
    writer.check(arrived(outboxd, "id"))
    assert not db.rows("SELECT proname FROM pg_proc WHERE pronamespace = 'outboxd'::regnamespace "
                       "AND proname LIKE 'capture%' AND proconfig IS NULL")


def fetch_postgres(major):
    """Debian has only one version, so the others come from conda-forge, once."""
    prefix = Path(os.environ.get("OUTBOXD_PG_VERSIONS") or "/var/tmp/outboxd-postgres") / str(major)
    if not (prefix / "bin/postgres").exists():
        subprocess.run(["micromamba", "create", "--yes", "--prefix", prefix, "--override-channels",
                        "--channel", "conda-forge", f"postgresql={major}"], check=True)
    return prefix / "bin"


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("old_version", [14, 17])
def test_pg_upgrade_as_the_manual_describes_it(tmp_path, monkeypatch, old_version):
    keeps_slot = old_version >= 17
    old_programs, new_programs = fetch_postgres(old_version), fetch_postgres(18)
    monkeypatch.setenv("OUTBOXD_PG_BINDIR", str(old_programs))
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(Postgres())
        db = stack.enter_context(contextlib.closing(old.create_database()))
        outboxd = stack.enter_context(contextlib.closing(Outboxd(tmp_path, db.url)))
        writer = Writer(db)
        db.execute(captured.TABLE)
        captured.configure(outboxd, writer)
        outboxd.init()
        writer.write(3)

        outboxd.drain()
        wait_for(lambda: not db.count("pg_replication_slots WHERE active"), "the slot to be free")
        if keeps_slot:
            db.execute("SELECT pg_replication_slot_advance(slot, pg_current_wal_lsn()) FROM outboxd.capture")
        old.stop()

        monkeypatch.setenv("OUTBOXD_PG_BINDIR", str(new_programs))
        new = stack.enter_context(contextlib.closing(Postgres()))
        new.start()
        new.stop()
        new.run([new_programs / "pg_checksums", "--disable", "--no-sync", new.data])  # As the old cluster has none.
        new.run([new_programs / "pg_upgrade", "--old-bindir", old_programs, "--old-datadir", old.data, "--no-sync",
                 "--new-datadir", new.data, "--username=postgres", f"--old-port={old.port}", f"--new-port={new.port}"])
        new.start()
        writer.database = upgraded = stack.enter_context(contextlib.closing(Database(new, db.name)))
        outboxd.configure({"database": {"url": upgraded.url}})
        if not keeps_slot:
            upgraded.execute("SELECT pg_create_logical_replication_slot(slot, 'pgoutput') FROM outboxd.capture")
        writer.write(3)
        assert ACCEPT in outboxd.run("status", "--check", expect=1).stdout
        upgraded.execute("SELECT outboxd.capture_accept(name) FROM outboxd.capture")
        writer.write(3)
        outboxd.drain()
        writer.check(arrived(outboxd, "id"))
