"""From schema version 1 to version 2. test_roles.py has the roles' side, and test_capture_lifecycle.py a capture's."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import holds_for, postgres_program, version_1, wait_for
from support.scripted import Scripted, script

RELEASED_SHA256 = "ab25ea4d4995a416f36a73e52172e2333931306f4216708d1ebb575ba5c37a19"


@pytest.fixture
def outboxd(bare_outboxd, db):
    version_1.install(db)
    return bare_outboxd


def dump_schema(db):
    dump = subprocess.run([postgres_program("pg_dump"), "--schema-only", "--no-privileges", db.url], check=True,
                          capture_output=True, text=True).stdout
    return [line for line in dump.splitlines() if "restrict " not in line]  # That line has a random key.


def park(db, event_id, state, failure_class, outbox="outboxd.outbox", seq="seq", **columns):
    """As a relay of version 1 did."""
    names, values = "".join(f", {name}" for name in columns), "".join(f", {value}" for value in columns.values())
    db.execute(f"""INSERT INTO outboxd.parked (outbox, seq, event_id, topic, key, lane, state, class, error{names})
                   SELECT %s, {seq}, id, topic, key, hashtext(key) & 63, %s, %s, 'as before'{values}
                   FROM {outbox} WHERE id::text = %s""", [outbox, state, failure_class, event_id])


def test_the_steps_of_version_1_are_those_that_were_released():
    assert hashlib.sha256(version_1.schema().encode()).hexdigest() == RELEASED_SHA256


@pytest.mark.parametrize("by", ["init", "psql"])
def test_an_upgraded_schema_is_the_same_as_a_new_one(outboxd, db, by):
    Scripted(outboxd)
    assert "version 1 and this program needs version 2; run `outboxd init`" in outboxd.drain(expect=1).stderr
    if by == "init":
        outboxd.init()
    else:
        subprocess.run([postgres_program("psql"), "-q1", "-v", "ON_ERROR_STOP=1", db.url], check=True, text=True,
                       input=outboxd.run("init", "--print").stdout, stdout=subprocess.DEVNULL)
    outboxd.drain()
    upgraded = dump_schema(db)
    assert db.rows("SELECT version, usable_from FROM outboxd.schema_version") == [(2, 2)]

    db.execute("DROP SCHEMA outboxd CASCADE")
    outboxd.init()
    assert dump_schema(db) == upgraded


def test_everything_that_version_1_stored_goes_on(outboxd, db, writer):
    destination = Scripted(outboxd, keep_delivered="1h", on_unknown="dead_letter")
    relay_role = db.create_role()
    db.execute(version_1.RELAY.format(role=relay_role))
    db.execute(f"""CREATE TABLE legacy (id serial PRIMARY KEY, topic text, key text, payload text);
                   GRANT SELECT, UPDATE, DELETE ON legacy TO {relay_role};
                   GRANT SELECT ON legacy_id_seq TO {relay_role};
                   INSERT INTO legacy (topic, key, payload) VALUES ('events', 'k', 'dead'), ('events', 'k', 'held')""")
    outboxd.configure({"outbox legacy": {"table": "legacy"}})
    pending = writer.write(2, "pending")
    retrying, behind_retry = writer.write(2, "retrying", headers=script("failed failed confirmed"))
    dead, held = writer.write(2, "dead")
    [doubted] = writer.write(1, "doubted")
    park(db, retrying, "waiting", "failed", attempts=2, first_attempt_us=1, failed_before=True, needs_token=True)
    park(db, dead, "dead", "rejected", attempts=1)
    park(db, "1", "dead", "rejected", "public.legacy", "id")
    db.execute("""INSERT INTO outboxd.doubt (outbox, seqs, since)
                  SELECT 'outboxd.outbox', int8multirange(int8range(seq, seq + 1)), now() - interval '1h'
                  FROM outboxd.outbox WHERE key = 'doubted';
                  INSERT INTO outboxd.delivered (outbox, transport, id, topic, key, payload)
                  VALUES ('outboxd.outbox', 'main', 'kept', 'events', 'kept', '{}');
                  INSERT INTO outboxd.transport (name, paused_at, last_confirm_us) VALUES ('main', now(), 1);
                  SELECT outboxd.inbox_put('in', 'm', 'k', 'received', NULL)""")

    outboxd.init()
    outboxd.configure({"database": {"url": db.url_for(relay_role)}})
    status = outboxd.status()
    assert status.items() >= {"pending": 5, "retrying": 1, "held": 2, "dead_letters": 2}.items()
    assert status["transports"]["main"]["paused"]
    outboxd.run("resume", "main")
    outboxd.drain(expect=1)
    assert sorted(destination.ids()) == sorted([*pending, retrying, behind_retry])
    assert [send.attempts for send in destination.sends(retrying)] == [2]
    assert {letter["id"]: letter["class"] for letter in outboxd.dead_letters()} == {
        dead: "rejected", "1": "rejected", doubted: "unknown"}

    outboxd.run("resend", "--since", "1h", "--key", "kept")
    outboxd.run("dlq", "replay", "--all")
    outboxd.drain()
    assert [id for id in destination.ids() if id in ("1", "2")] == ["1", "2"] and "kept" in destination.ids()
    writer.check([id for id in destination.ids() if id not in ("1", "2", "kept")])
    assert db.rows("SELECT payload FROM outboxd.inbox_take('in')") == [("received",)]


def test_the_upgrade_waits_for_an_open_transaction_without_stopping_writers(outboxd, db, writer):
    destination = Scripted(outboxd)
    slow = writer.begin()
    slow.write(1, "slow")
    with ThreadPoolExecutor() as pool:
        init = pool.submit(outboxd.init)
        wait_for(lambda: db.count("pg_locks WHERE relation = 'outboxd.outbox'::regclass "
                                  "AND mode = 'ShareUpdateExclusiveLock'"), "init to wait")
        holds_for(1, lambda: writer.write() and not init.done(), "writers passing a waiting init")
        slow.commit()
        init.result()
    outboxd.drain()
    writer.check(destination.ids())
