"""What each role of `init` may do: in a new database, in a hardened one, and after an upgrade from schema version 1."""

import psycopg
import pytest

from support import version_1, wait_for
from support.callbacks import ADYEN_SECRET, Callbacks, adyen_body

NO_PUBLIC_EXECUTE = "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
REWRITES = [f"UPDATE outboxd.inbox SET {change}" for change in (
    "payload = 'forged'", "payload_bytes = ''", "headers = '{}'", "key = 'other'", "message_id = 'other'",
    "inbox = 'other'", "received_at = now()", "seq = DEFAULT", "emptied = true")] + [
    "DELETE FROM outboxd.inbox", "TRUNCATE outboxd.inbox", "SELECT outboxd.inbox_put('in', 'forged', NULL, '', NULL)",
    "SELECT outboxd.inbox_erase('k')", "SELECT outboxd.inbox_expire('in', '0s', '0s', 1)", "DELETE FROM outboxd.seen"]


def assert_refused(db, role, statements):
    with db.connect(role, autocommit=True) as connection:
        for statement in statements:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def assert_writes(db, role):
    with db.connect(role) as connection:
        for payload in ("'p'::text", "'{}'::jsonb", "'{}'::json"):
            connection.execute(f"SELECT outboxd.publish('t', 'k', {payload})")
        connection.execute("INSERT INTO outboxd.outbox (topic) VALUES ('t')")
        assert connection.execute("SELECT outboxd.first_time('c', gen_random_uuid())").fetchone() == (True,)


def assert_works(db, role):
    db.execute("SELECT outboxd.inbox_put(%s, 'm', 'k', 'a=%%41', NULL)", [role])
    with db.connect(role) as connection:
        assert connection.execute("SELECT outboxd.form(payload) FROM outboxd.inbox_take(%s)", [role]).fetchall() \
            == [({"a": "A"},)]
        assert [connection.execute("SELECT outboxd.inbox_fail(%s, 'm', 'why', true)", [role]).fetchone()[0]
                for _ in range(2)] == [True, False]
        assert connection.execute("SELECT outboxd.first_time('c', gen_random_uuid())").fetchone() == (True,)


def assert_relays(outboxd, db, role):
    """Receives a callback, delivers what is pending, keeps the replies, and runs an operator's commands."""
    outboxd.configure({"database": {"url": db.url_for(role)}})
    outboxd.transport(plugin="file", path=outboxd.directory / "events", reply_inbox="replies", keep_delivered="1d")
    callbacks = Callbacks(outboxd)
    callbacks.inbox(verify="adyen", secret=ADYEN_SECRET)
    outboxd.run("check")
    daemon = callbacks.start()
    assert callbacks.post(adyen_body("AUTHORISATION", "P1"), {})[0] == 200
    outboxd.wait_for_status(pending=0)
    outboxd.run("dlq", "replay", "--all")
    outboxd.run("erase", "--key", "nobody", "--yes")
    assert daemon.stop() == 0 and "permission denied" not in daemon.log


def test_a_writer_has_no_business_in_the_inbox(outboxd, db):
    writer = db.create_role()
    outboxd.init("--writer", writer)
    assert_writes(db, writer)
    assert_refused(db, writer, [*REWRITES, "SELECT payload FROM outboxd.inbox", "SELECT outboxd.inbox_take('in')",
                                "SELECT outboxd.inbox_fail('in', 'm', '')", "SELECT payload FROM outboxd.outbox"])


def test_a_worker_takes_and_fails_but_rewrites_and_publishes_nothing(outboxd, db):
    worker = db.create_role()
    outboxd.init("--worker", worker)
    assert_works(db, worker)
    assert_refused(db, worker, [*REWRITES, "SELECT outboxd.publish('t', 'k', 'p')", "SELECT * FROM outboxd.delivered"])
    assert db.rows("SELECT proname FROM pg_proc WHERE pronamespace = 'outboxd'::regnamespace AND prosecdef"
                   " AND has_function_privilege('public', oid, 'EXECUTE')") == []


@pytest.mark.parametrize("printed", [False, True])
def test_init_grants_the_functions_that_public_may_not_call(bare_outboxd, db, printed):
    writer, worker, relay = db.create_role(), db.create_role(), db.create_role()
    db.execute(NO_PUBLIC_EXECUTE)
    output = bare_outboxd.run("init", "--writer", writer, "--worker", worker, "--relay", relay, *["--print"] * printed)
    if printed:
        db.execute(output.stdout)
    assert_writes(db, writer)
    assert_works(db, worker)
    assert_relays(bare_outboxd, db, relay)
    assert not db.value("SELECT has_function_privilege(%s, 'outboxd.fence(uuid)', 'EXECUTE')", [writer])


def test_check_names_a_function_that_the_relay_may_not_call_and_init_mends_it(outboxd, db):
    relay = db.create_role()
    outboxd.init("--relay", relay)
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    outboxd.transport(plugin="file")
    db.execute(f"REVOKE EXECUTE ON FUNCTION outboxd.fence FROM PUBLIC, {relay}")
    said = outboxd.run("check", expect=1).stdout
    assert "lacks EXECUTE on outboxd.fence" in said and f"--relay {relay}" in said
    db.execute(f"REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA outboxd FROM PUBLIC, {relay}")
    assert f"--relay {relay}" in outboxd.run("check", expect=1).stdout
    outboxd.init("--url", db.url, "--relay", relay)
    outboxd.run("check")


@pytest.mark.parametrize("table", ["outboxd.outbox", "outboxd.inbox", "outboxd.schema_version", "public.events"])
def test_row_security_is_met_with_its_true_remedy(bare_outboxd, db, table):
    outboxd, relay = bare_outboxd, db.create_role()
    db.execute("CREATE TABLE events (id bigserial PRIMARY KEY, topic text NOT NULL, payload text)")
    outboxd.configure({"outbox events": {"table": "events"}})
    outboxd.transport(plugin="file")
    outboxd.init()
    db.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY everything ON {table} USING (true)")
    assert "BYPASSRLS" in outboxd.run("init", "--relay", relay).stderr
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    for command in (["check"], ["run"], ["status", "--check"]):
        result = outboxd.run(*command, expect=1)
        assert "BYPASSRLS" in result.stdout + result.stderr and "--relay" not in result.stdout + result.stderr

    db.execute(f"ALTER ROLE {relay} BYPASSRLS")
    db.execute("INSERT INTO events (topic, payload) VALUES ('t', 'arrived')")
    assert "arrived" in outboxd.drain().stdout


def test_row_security_that_begins_under_a_running_relay_is_named(outboxd, db):
    relay = db.create_role()
    outboxd.init("--relay", relay)
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    callbacks = Callbacks(outboxd)
    callbacks.inbox()
    daemon = callbacks.start()
    assert callbacks.stripe("before") == 200
    db.execute("ALTER TABLE outboxd.inbox ENABLE ROW LEVEL SECURITY")
    assert callbacks.stripe("after") == 503
    assert any("cannot store" in line and "BYPASSRLS" in line for line in daemon.log.splitlines())
    db.execute(f"ALTER ROLE {relay} BYPASSRLS")
    wait_for(lambda: callbacks.stripe("after") == 200, "it stores again")


@pytest.mark.private_postgres(wal_level="logical")
def test_init_fails_if_it_could_not_let_the_relay_read_a_captured_table(bare_outboxd, db):
    owner, relay = db.create_role("REPLICATION"), db.create_role("REPLICATION")
    db.execute(f"""GRANT CREATE ON DATABASE {db.name} TO {owner};
                   CREATE SCHEMA shop; GRANT USAGE ON SCHEMA shop TO {owner};
                   CREATE TABLE shop.events (id uuid PRIMARY KEY, topic text NOT NULL, payload text);
                   ALTER TABLE shop.events OWNER TO {owner}""")
    bare_outboxd.configure({"database": {"url": db.url_for(owner)},
                            "outbox events": {"table": "shop.events", "capture": "logical"}})
    assert "lacks USAGE on schema shop" in bare_outboxd.run("init", "--yes", "--relay", relay, expect=1).stderr
    db.execute(f"GRANT USAGE ON SCHEMA shop TO {relay}")
    bare_outboxd.init("--relay", relay)


@pytest.mark.parametrize("hardened", [False, True])
def test_a_plain_init_upgrades_the_roles_of_version_1(bare_outboxd, db, hardened):
    writer, group, member, admin, delegate, relay = (db.create_role() for _ in range(6))
    if hardened:
        db.execute(NO_PUBLIC_EXECUTE)
    version_1.install(db)
    db.execute(f"GRANT {group} TO {member}")
    for role in (writer, group, relay):
        db.execute(version_1.WRITER.format(role=role))
    db.execute(f"GRANT USAGE ON SCHEMA outboxd TO {admin} WITH GRANT OPTION;"
               f"GRANT ALL ON ALL TABLES IN SCHEMA outboxd TO {admin} WITH GRANT OPTION;"
               f"GRANT ALL ON ALL SEQUENCES IN SCHEMA outboxd TO {admin} WITH GRANT OPTION")
    with db.connect(admin) as connection:
        connection.execute(version_1.WRITER.format(role=delegate))
        connection.execute(version_1.RELAY.format(role=relay))

    bare_outboxd.init()

    for role in (writer, member, delegate):
        assert_refused(db, role, REWRITES)
        assert_writes(db, role)
        assert_works(db, role)
    assert db.value("SELECT has_table_privilege(%s, 'outboxd.inbox', 'UPDATE WITH GRANT OPTION')", [admin])
    assert_relays(bare_outboxd, db, relay)


def test_the_messages_of_version_1_go_on_as_they_were(bare_outboxd, db):
    version_1.install(db)
    for message_id, key in [("done", "a"), ("next", "a"), ("stuck", "b"), ("held", "b"), ("raw", None)]:
        db.execute("SELECT outboxd.inbox_put('in', %s, %s, %s, '{}')", [message_id, key, b"text" if key else b"\xff"])
    db.execute("SELECT outboxd.inbox_take('in'), outboxd.inbox_fail('in', 'stuck', 'why', true),"
               " outboxd.first_time('c', 'm')")
    before = db.rows("SELECT * FROM outboxd.inbox ORDER BY seq")

    bare_outboxd.init()

    assert db.value("SELECT version FROM outboxd.schema_version") > 1
    assert db.rows("SELECT * FROM outboxd.inbox ORDER BY seq") == before
    assert not db.value("SELECT outboxd.inbox_put('in', 'done', NULL, '', NULL) OR outboxd.first_time('c', 'm')")
    assert db.rows("SELECT message_id FROM outboxd.inbox_take('in', 10)") == [("next",), ("raw",)]
    bare_outboxd.run("dlq", "replay", "stuck")
    assert db.rows("SELECT message_id FROM outboxd.inbox_take('in', 10)") == [("stuck",)]
