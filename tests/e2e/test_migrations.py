"""Migrations of a polled table, under a running relay and under none. Either it goes on rightly, or it says why not."""

import pytest

from support import free_port, holds_for, wait_for
from support.endpoint import Reply
from support.held import HeldEndpoint
from support.prometheus import scrape

COLUMNS = "topic text NOT NULL DEFAULT 'orders', key text DEFAULT 'k', payload text, sent boolean"
RUNNING_OR_NOT = pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])


@pytest.fixture
def endpoint(outboxd):
    with HeldEndpoint(outboxd) as server:
        yield server


def create(outboxd, db, id_column="id bigserial PRIMARY KEY", rest=""):
    db.execute(f"CREATE TABLE t ({id_column}, {COLUMNS}) {rest}")
    outboxd.configure({"outbox legacy": {"table": "t"}})
    outboxd.init()


def insert(db, *payloads):
    for payload in payloads:
        db.execute("INSERT INTO t (payload) VALUES (%s)", [payload])


def deliver_first(outboxd, db, is_running):
    insert(db, "0")
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    return relay if is_running or relay.stop() != 0 else None


def wait_until_stopped(outboxd, relay, *words):
    def says_why():
        result = outboxd.run("status", "--check", expect=None)
        return result.returncode != 0 and all(word in result.stdout + result.stderr for word in words)

    wait_for(says_why, f"status to say {words}")
    wait_for(lambda: all(word in relay.log for word in words), f"the log to say {words}")


HARMLESS = {
    "the payload becomes bytea": "ALTER TABLE t ALTER payload TYPE bytea USING convert_to(payload, 'UTF8')",
    "the id and its sequence change type": "ALTER TABLE t ALTER id TYPE integer; ALTER SEQUENCE t_id_seq AS integer",
    "the payload moves to a new column": """ALTER TABLE t ADD fresh bytea; UPDATE t SET fresh = payload::bytea;
        ALTER TABLE t DROP payload; ALTER TABLE t RENAME fresh TO payload""",
    "the sequence is renamed": "ALTER SEQUENCE t_id_seq RENAME TO numbers",
    "another sequence takes over": "CREATE SEQUENCE s START 1000; ALTER TABLE t ALTER id SET DEFAULT nextval('s')",
    "a copy takes the table's place": """CREATE TABLE new (LIKE t INCLUDING ALL); INSERT INTO new SELECT * FROM t;
        ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t""",
    "it becomes a partition": """ALTER TABLE t RENAME TO old;
        CREATE TABLE t (LIKE old INCLUDING ALL) PARTITION BY RANGE (id); ALTER TABLE t ATTACH PARTITION old DEFAULT""",
}


@RUNNING_OR_NOT
@pytest.mark.parametrize("migration", HARMLESS)
def test_a_relay_goes_on_after_a_harmless_migration(outboxd, db, endpoint, migration, is_running):
    create(outboxd, db)
    relay = deliver_first(outboxd, db, is_running)
    db.execute("INSERT INTO t (payload) VALUES ('1');" + HARMLESS[migration])
    insert(db, "2", "3")
    relay = relay or outboxd.start()

    endpoint.wait_for("3")
    outboxd.wait_for_status(pending=0, needs_person=False)
    assert endpoint.bodies() == ["0", "1", "2", "3"] and relay.running


def test_a_column_that_is_added_under_a_running_relay_is_used(outboxd, db, endpoint):
    create(outboxd, db)
    relay = deliver_first(outboxd, db, True)
    db.execute("ALTER TABLE t ADD next_attempt_at timestamptz")
    relay.wait_for_log("the tables have changed")
    db.execute("INSERT INTO t (key, payload, next_attempt_at) "
               "VALUES ('a', 'later', now() + '1 day'), ('b', 'now', NULL)")
    wait_for(lambda: db.count("outboxd.parked") == 1, "the event to be put off")
    endpoint.wait_for("now")
    assert endpoint.bodies() == ["0", "now"]


def test_events_in_flight_are_not_lost_when_their_mark_is_renamed(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.hold()
    insert(db, "1", "2")
    outboxd.start()
    endpoint.wait_for("1")
    db.execute("ALTER TABLE t RENAME sent TO published")
    endpoint.release()
    wait_for(lambda: db.count("t WHERE published") == 2, "both events")
    assert list(dict.fromkeys(endpoint.bodies())) == ["1", "2"]


@RUNNING_OR_NOT
def test_events_that_a_swap_left_behind_stop_the_outbox_until_they_are_delivered(outboxd, db, endpoint, is_running):
    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"127.0.0.1:{port}"}})
    create(outboxd, db)
    relay = deliver_first(outboxd, db, is_running)
    db.execute("""INSERT INTO t (payload) VALUES ('left behind'); ALTER TABLE t RENAME TO archive;
                  CREATE TABLE t (LIKE archive INCLUDING ALL); INSERT INTO t (payload) VALUES ('new')""")
    relay = relay or outboxd.start()

    wait_until_stopped(outboxd, relay, "public.archive was replaced by public.t", "[outbox] section")
    assert scrape(port)['outboxd_outbox_stopped{outbox="legacy"}'] == 1
    db.execute("SELECT outboxd.publish('t', 'k', 'another outbox')")
    endpoint.wait_for("another outbox")
    assert relay.stop() == 0
    assert "public.archive" in outboxd.drain(expect=1).stderr
    assert "public.archive was replaced" in outboxd.run("check", expect=1).stdout

    outboxd.configure({"outbox archive": {"table": "archive"}})
    outboxd.start()
    endpoint.wait_for("new")
    outboxd.wait_for_status(pending=0, needs_person=False)
    assert endpoint.bodies() == ["0", "another outbox", "left behind", "new"]


def test_a_new_table_whose_ids_start_again_does_not_hide_what_was_left_behind(outboxd, db, endpoint):
    create(outboxd, db, "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY")
    deliver_first(outboxd, db, False)
    db.execute("""INSERT INTO t (payload) VALUES ('left behind'); ALTER TABLE t RENAME TO archive;
                  CREATE TABLE t (LIKE archive INCLUDING ALL); INSERT INTO t (payload) VALUES ('1'), ('2')""")
    relay = outboxd.start()
    wait_until_stopped(outboxd, relay, "public.archive", "outboxd.forget_former_tables('public.t')")

    db.execute("SELECT outboxd.forget_former_tables('public.t')")
    outboxd.wait_for_status(pending=0, needs_person=False)
    assert endpoint.bodies() == ["0", "1", "2"]


def test_init_prepares_a_table_that_has_replaced_a_prepared_one(outboxd, db, endpoint):
    create(outboxd, db, "id uuid DEFAULT gen_random_uuid()")
    relay = deliver_first(outboxd, db, True)
    db.execute(f"ALTER TABLE t RENAME TO archive; CREATE TABLE t (id uuid DEFAULT gen_random_uuid(), {COLUMNS})")
    insert(db, "1", "2")
    wait_until_stopped(outboxd, relay, "has no column outboxd_seq", "outboxd init")

    outboxd.init()
    endpoint.wait_for("2")
    assert endpoint.bodies() == ["0", "1", "2"]


@RUNNING_OR_NOT
def test_a_partition_that_is_detached_with_pending_events_stops_the_outbox(outboxd, db, endpoint, is_running):
    create(outboxd, db, "id bigserial", """PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF t FOR VALUES FROM (1) TO (3); CREATE TABLE late PARTITION OF t DEFAULT""")
    relay = deliver_first(outboxd, db, is_running)
    db.execute("INSERT INTO t (payload) VALUES ('1'), ('2'); ALTER TABLE t DETACH PARTITION early")
    relay = relay or outboxd.start()
    wait_until_stopped(outboxd, relay, "public.early was detached from public.t")

    db.execute("ALTER TABLE t ATTACH PARTITION early FOR VALUES FROM (1) TO (3)")
    endpoint.wait_for("2")
    outboxd.wait_for_status(pending=0)
    db.execute("ALTER TABLE t DETACH PARTITION early")
    insert(db, "3")
    endpoint.wait_for("3")
    assert endpoint.bodies() == ["0", "1", "2", "3"]


def test_dead_letters_follow_a_renamed_table(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    insert(db, "bad", "held")
    outboxd.drain(expect=1)
    db.execute("CREATE SCHEMA app; ALTER TABLE t SET SCHEMA app; ALTER TABLE app.t RENAME TO events")
    outboxd.configure({"outbox legacy": {"table": "app.events"}})

    outboxd.drain(expect=1)

    assert endpoint.bodies() == ["bad"] and [letter["held"] for letter in outboxd.dead_letters()] == [1]


@pytest.mark.parametrize("newer", [1, 4], ids=["below the old rows", "past the old rows"])
def test_a_sequence_that_is_set_back_under_pending_events_stops_the_outbox(outboxd, db, endpoint, newer):
    create(outboxd, db, "id uuid DEFAULT gen_random_uuid()")
    payloads = [str(number) for number in range(3 + newer)]
    insert(db, *payloads[:3])
    db.execute("ALTER SEQUENCE t_outboxd_seq RESTART")
    insert(db, *payloads[3:])
    relay = outboxd.start()
    wait_until_stopped(outboxd, relay, "public.t_outboxd_seq was set back")
    assert endpoint.bodies() == []

    db.execute("ALTER TABLE t DROP outboxd_seq")
    outboxd.init()
    endpoint.wait_for(*payloads)
    assert endpoint.bodies() == payloads


def test_a_sequence_that_is_set_back_is_watched_while_older_rows_wait(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.reply = lambda request: Reply(422 if request.body == b"old" else 200)
    db.execute("SELECT setval('t_id_seq', 100)")
    insert(db, "old")
    relay = outboxd.start()
    outboxd.wait_for_status(dead_letters=1)
    db.execute("SELECT setval('t_id_seq', 1); INSERT INTO t (key, payload) VALUES ('other', 'other key')")
    endpoint.wait_for("other key")
    insert(db, "newer")
    wait_until_stopped(outboxd, relay, "public.t_id_seq was set back")

    db.execute("""SELECT setval('t_id_seq', (SELECT max(id) FROM t));
                  UPDATE t SET id = DEFAULT WHERE id < 100 AND sent IS NOT TRUE""")
    outboxd.wait_for_status(held=1)
    holds_for(0.3, lambda: endpoint.bodies() == ["old", "other key"])


def test_a_cached_sequence_stops_the_native_outbox(outboxd, db, endpoint):
    relay = outboxd.start()
    db.execute("ALTER TABLE outboxd.outbox ALTER seq SET CACHE 100; SELECT outboxd.publish('t', 'k', '1')")
    wait_until_stopped(outboxd, relay, "CACHE 1")
    db.execute("ALTER SEQUENCE outboxd.outbox_seq_seq INCREMENT 1 CACHE 1 NO CYCLE")
    endpoint.wait_for("1")


def test_a_table_that_was_swapped_out_keeps_its_dead_letters(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    insert(db, "bad")
    outboxd.drain(expect=1)
    db.execute("""INSERT INTO t (key, payload) VALUES ('other', 'left behind'); ALTER TABLE t RENAME TO archive;
                  CREATE TABLE t (LIKE archive INCLUDING ALL); INSERT INTO t (payload) VALUES ('new')""")

    outboxd.configure({"outbox archive": {"table": "archive"}})
    outboxd.start()
    endpoint.wait_for("new")
    outboxd.wait_for_status(pending=0, dead_letters=1)
    assert endpoint.bodies() == ["bad", "left behind", "new"]


def test_a_new_created_column_revives_no_dead_letter(outboxd, db, endpoint):
    create(outboxd, db)
    endpoint.reply = lambda request: Reply(422 if request.body == b"bad" else 200)
    insert(db, "bad")
    outboxd.drain(expect=1)

    db.execute("ALTER TABLE t ADD created_at timestamptz DEFAULT now()")
    outboxd.drain(expect=1)
    assert endpoint.bodies() == ["bad"] and len(outboxd.dead_letters()) == 1
