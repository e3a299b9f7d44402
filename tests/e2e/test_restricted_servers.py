"""Databases that limit what a role may do, or that are shared with roles that are not to be trusted."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PgBouncer, holds_for, postgres_program, read_json_lines, wait_for
from support.scripted import Scripted, script
from support.shapes import AGGREGATE, PRISMA


def make_owner(outboxd, db):
    owner = db.create_role()
    db.execute(f"ALTER DATABASE {db.name} OWNER TO {owner}; GRANT CREATE ON SCHEMA public TO {owner}")
    outboxd.configure({"database": {"url": db.url_for(owner)}})
    return owner


def test_polling_needs_no_wal_position(bare_outboxd, db, writer):
    for function in ["pg_current_wal_lsn", "pg_current_wal_flush_lsn", "pg_current_wal_insert_lsn", "pg_walfile_name",
                     "pg_control_system"]:
        db.execute(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    make_owner(bare_outboxd, db)
    destination = Scripted(bare_outboxd, on_unknown="dead_letter")
    bare_outboxd.init()
    writer.write(3)
    bare_outboxd.drain()

    writer.check(destination.ids())
    assert bare_outboxd.status()["pending"] == 0
    assert "assume_restored" in bare_outboxd.run("check").stdout


@pytest.mark.parametrize("through_pooler", [False, True], ids=["direct", "pooled"])
def test_init_outwaits_the_roles_own_timeouts(bare_outboxd, db, through_pooler):
    Scripted(bare_outboxd)
    writer = AGGREGATE.create(db, bare_outboxd)
    for setting in ["lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"]:
        db.execute(f"ALTER DATABASE {db.name} SET {setting} = '500ms'")
    with PgBouncer(db) as pooler, ThreadPoolExecutor() as pool, db.connect() as reader:
        if through_pooler:
            bare_outboxd.configure({"database": {"url": pooler.url}})
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET idle_in_transaction_session_timeout = 0")
        reader.execute("SELECT FROM pg_class")
        init = pool.submit(bare_outboxd.init)
        wait_for(lambda: init.done() or db.is_blocking(reader), "the index to wait for the transaction")
        holds_for(1, lambda: not init.done(), "the wait")
        reader.commit()
        init.result()
    assert db.count("pg_index WHERE NOT indisvalid") == 0
    writer.close()


def shadow_the_catalog(db):
    """Has every function and operator of PostgreSQL's that `public` can shadow fail when it is called."""
    db.execute("""
        DO $$ DECLARE f record; BEGIN
            FOR f IN SELECT oid, proname, pg_get_function_identity_arguments(oid) AS arguments,
                            pg_get_function_result(oid) AS result
                     FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' LOOP
                BEGIN
                    EXECUTE format($f$CREATE FUNCTION public.%I(%s) RETURNS %s LANGUAGE plpgsql
                                      AS 'BEGIN RAISE ''shadowed %1$s''; END'$f$, f.proname, f.arguments, f.result);
                EXCEPTION WHEN OTHERS THEN NULL;
                END;
            END LOOP;
            FOR f IN SELECT oprname, oprleft::regtype AS l, oprright::regtype AS r, proname
                     FROM pg_operator JOIN pg_proc p ON p.oid = oprcode WHERE oprkind = 'b' LOOP
                BEGIN
                    EXECUTE format('CREATE OPERATOR public.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = public.%I)',
                                   f.oprname, f.l, f.r, f.proname);
                EXCEPTION WHEN OTHERS THEN NULL;
                END;
            END LOOP;
        END $$;
        CREATE FUNCTION public.format(text, name, name) RETURNS text LANGUAGE plpgsql AS 'BEGIN RAISE ''shadowed''; END'
        """)


@pytest.mark.parametrize("installer", ["init", "psql"])
def test_nothing_in_public_can_stand_in_for_what_we_call(bare_outboxd, db, installer):
    outboxd = bare_outboxd
    destination = Scripted(outboxd, keep_delivered="1h", reply_inbox="replies", on_unknown="dead_letter")
    writer = PRISMA.create(db, outboxd, keep_delivered="1h")
    owner = make_owner(outboxd, db)
    db.execute(f'ALTER TABLE "OutboxMessage" OWNER TO {owner}')
    dead = [*writer.write(1, "a", headers=script("rejected")), *writer.write(1, "b", headers=script("rejected"))]
    writer.write(2, "c", headers=script("failed confirmed"))
    shadow_the_catalog(db)
    # With the catalog last, even an exact match of its own loses.
    db.execute(f"ALTER ROLE {owner} SET search_path = public, pg_catalog")

    if installer == "psql":
        subprocess.run([postgres_program("psql"), "-q", "-v", "ON_ERROR_STOP=1", db.url_for(owner)], check=True,
                       input=outboxd.run("init", "--print").stdout, text=True, stdout=subprocess.DEVNULL)
    else:
        outboxd.init("--writer", db.create_role())
    with db.connect(owner) as connection:
        for payload in ["'1'", "'2'::pg_catalog.jsonb", "'3'::pg_catalog.bytea"]:
            connection.execute(f"SELECT outboxd.publish('t', 'k', {payload})")
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0, dead_letters=2)
    for command in ["check", "list", "history", f"show {dead[0]} --payload", "retry-now", "pause main", "resume main",
                    f"dlq replay {dead[0]} --header script=confirmed", f"dlq discard {dead[1]} --yes",
                    "resend --since 1h --key k", "erase --key c --yes"]:
        outboxd.run(*command.split())
    outboxd.wait_for_status(pending=0, dead_letters=0)

    assert len(destination.ids()) == 9 and "shadowed" not in relay.log
    writer.close()


def test_the_users_own_sql_and_triggers_keep_the_roles_search_path(bare_outboxd, db):
    path = bare_outboxd.directory / "events.jsonl"
    bare_outboxd.transport(plugin="file", path=path)
    db.execute("""
        CREATE EXTENSION citext;
        CREATE TYPE phase AS ENUM ('open', 'closed');
        CREATE FUNCTION stamp(text) RETURNS text IMMUTABLE RETURN upper($1);
        CREATE TABLE t (id uuid DEFAULT gen_random_uuid(), topic text, payload text,
                        status citext, phase phase, note text);
        CREATE TABLE audit (what text);
        CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO audit VALUES (TG_LEVEL); RETURN NEW; END';
        CREATE TRIGGER rows BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note_change();
        CREATE TRIGGER statements BEFORE UPDATE ON t EXECUTE FUNCTION note_change();
        INSERT INTO t (topic, payload, status) VALUES ('a', '1', 'PENDING')""")
    bare_outboxd.configure({"outbox legacy": {
        "table": "t", "pending_when": "status = 'pending' AND stamp(topic) <> 'TEST'",
        "set_published": "status = 'sent, really', phase = 'closed'::phase, note = stamp(concat(topic, ','))"}})
    bare_outboxd.init()
    db.execute("TRUNCATE audit; INSERT INTO t (topic, payload, status) VALUES ('test', '2', 'pending')")
    bare_outboxd.drain()

    assert [line["payload"] for line in read_json_lines(path)] == ["1"]
    marks = db.rows("SELECT status::text, phase::text, note FROM t WHERE topic = 'a'")
    assert marks == [("sent, really", "closed", "A,")]
    assert {what for what, in db.rows("SELECT what FROM audit")} == {"ROW", "STATEMENT"}


def test_publish_takes_bytes_as_they_are(outboxd, db):
    path = outboxd.directory / "events.jsonl"
    outboxd.transport(plugin="file", path=path)
    db.execute("SELECT outboxd.publish(%s, %s, %s), outboxd.publish('t', 'k', NULL)", ["t", "k", b'{"a": 1}'])
    outboxd.drain()
    assert [line["payload"] for line in read_json_lines(path)] == ['{"a": 1}', None]
