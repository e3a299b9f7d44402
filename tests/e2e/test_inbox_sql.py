"""The SQL that consumers and workers call: first_time, inbox_take, inbox_fail, and storing."""

import collections
import contextlib
import random
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support import Outboxd, postgres_program, wait_for
from support.callbacks import Callbacks

pytestmark = pytest.mark.usefixtures("outboxd")


def put(db, message_id, key=None, payload=b"{}"):
    return db.value("SELECT outboxd.inbox_put('in', %s, %s, %s, NULL)", [message_id, key, payload])


def put_many(db, count, key_sql, first=1):
    db.execute(f"SELECT outboxd.inbox_store('in', array_agg(n::text::bytea), array_agg(({key_sql})::text::bytea),"
               " NULL, NULL, NULL) FROM generate_series(%s::int, %s::int) n", [first, first + count - 1])


def take(connection, max_rows=10):
    return [row[0] for row in connection.execute("SELECT message_id FROM outboxd.inbox_take('in', %s)", [max_rows])]


def fail(connection, message_id, permanent=False):
    return connection.execute("SELECT outboxd.inbox_fail('in', %s, 'boom', %s)", [message_id, permanent]).fetchone()[0]


def first_time(connection, message_id, consumer="billing"):
    return connection.execute("SELECT outboxd.first_time(%s, %s)", [consumer, message_id]).fetchone()[0]


def test_first_time_is_true_once_per_consumer_and_forgets_a_rollback(db):
    message_id = uuid.uuid4()
    with db.connect() as connection:
        assert first_time(connection, message_id)
        connection.rollback()
        assert first_time(connection, message_id)
    assert not first_time(db, message_id)
    assert not first_time(db, str(message_id))
    assert first_time(db, message_id, consumer="mail")

    long_id = random.Random(1).randbytes(10000).hex()
    assert [first_time(db, text) for text in (long_id, long_id + "x", long_id)] == [True, True, False]
    for empty in ("", None):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="neither NULL nor empty"):
            first_time(db, empty)
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="neither NULL nor empty"):
            put(db, empty)


@pytest.mark.parametrize("first_commits", [True, False])
def test_of_two_copies_at_once_exactly_one_wins(db, first_commits):
    with ThreadPoolExecutor(1) as pool, db.connect() as second, db.connect() as first:
        assert first_time(first, "m")
        second_won = pool.submit(first_time, second, "m")
        wait_for(lambda: db.is_blocking(first), "the second waits")
        first.commit() if first_commits else first.rollback()
        assert second_won.result() != first_commits


def test_a_key_waits_for_its_first_message_while_others_go(db):
    for message_id, key in [("a1", "a"), ("a2", "a"), ("b1", "b"), ("n1", None), ("n2", None)]:
        assert put(db, message_id, key)
    assert not put(db, "a1")
    with db.connect() as first:
        assert take(first, 1) == ["a1"]
        assert take(db) == ["b1", "n1", "n2"]
        first.rollback()
    assert [take(db), take(db), take(db)] == [["a1"], ["a2"], []]


def test_a_failed_message_backs_off_then_holds_its_key_in_quarantine(db):
    put(db, "a1", "a")
    put(db, "a2", "a")
    for attempt in range(8):
        with db.connect() as worker:
            assert take(worker) == ["a1"]
            assert fail(worker, "a1")
            delay = worker.execute("SELECT extract(epoch FROM next_attempt_at - now()),"
                                   " extract(epoch FROM next_attempt_at - clock_timestamp())"
                                   " FROM outboxd.inbox WHERE message_id = 'a1'").fetchone()
        longest = min(2 ** attempt, 30)
        assert delay[0] >= longest / 2 and delay[1] <= longest
        db.execute("UPDATE outboxd.inbox SET next_attempt_at = now() + '1h' WHERE message_id = 'a1'")
        assert take(db) == []
        db.execute("UPDATE outboxd.inbox SET next_attempt_at = now() WHERE message_id = 'a1'")
    assert take(db) == []
    assert db.rows("SELECT message_id, attempts, last_error FROM outboxd.inbox WHERE quarantined_at IS NOT NULL") \
        == [("a1", 8, "boom")]


def test_a_late_failure_does_not_undo_another_workers_success(db):
    put(db, "m")
    with db.connect() as slow:
        assert take(slow) == ["m"]
        slow.rollback()
        assert take(db) == ["m"]
        warnings = []
        slow.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        assert not fail(slow, "m")
        assert len(warnings) == 1 and "another transaction has processed it" in warnings[0]
    assert db.value("SELECT processed_at IS NOT NULL AND attempts = 0 FROM outboxd.inbox")
    with pytest.raises(psycopg.errors.NoDataFound):
        fail(db, "unknown")


@pytest.mark.parametrize("history", ["none", "pooled", "rolled back", "failed"])
def test_a_failure_after_the_take_was_committed_is_an_error_that_gives_the_way_back(db, history):
    """Autocommit is the default of most drivers, and a pool may run each statement on another connection."""
    db.execute("INSERT INTO outboxd.inbox_state VALUES ('in', 8, '0s', '0s')")
    put(db, "it's")
    if history in ("rolled back", "failed"):
        with db.connect() as earlier:
            assert take(earlier) == ["it's"]
            fail(earlier, "it's") if history == "failed" else earlier.rollback()
    with db.connect(autocommit=True) as worker:
        assert take(worker) == ["it's"]
        with pytest.raises(psycopg.errors.InvalidTransactionState, match="autocommit") as raised:
            fail(db if history == "pooled" else worker, "it's")
        assert take(worker) == [], "its work may have been done"
        worker.execute(raised.value.diag.message_primary.split("give it back with ")[1])
        assert take(worker) == ["it's"]


def test_a_failure_of_what_an_operator_removed_changes_nothing(db):
    put(db, "m", "customer")
    db.execute("SELECT outboxd.inbox_erase('customer')")
    assert not fail(db, "m")
    assert take(db) == []


def test_concurrent_workers_that_fail_and_roll_back_apply_each_message_once_and_in_order(db):
    db.execute("INSERT INTO outboxd.inbox_state VALUES ('in', 1000, '1ms', '5ms')")
    db.execute("CREATE TABLE effect (n serial, message_id int, key text)")
    put_many(db, 300, "'hot'")
    put_many(db, 900, "nullif(n %% 30, 0)", first=301)

    def work(seed):
        chance = random.Random(seed)
        with db.connect() as worker:
            while worker.execute("SELECT count(*) FROM effect").fetchone()[0] < 1200:
                for message_id, key in worker.execute("SELECT message_id, key FROM outboxd.inbox_take('in', %s)",
                                                      [chance.randint(1, 12)]).fetchall():
                    if chance.random() < 0.1:
                        assert fail(worker, message_id)
                    else:
                        worker.execute("INSERT INTO effect (message_id, key) VALUES (%s, %s)", [message_id, key])
                worker.rollback() if chance.random() < 0.1 else worker.commit()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    effects = db.rows("SELECT message_id, key FROM effect ORDER BY n")
    assert sorted(number for number, _ in effects) == list(range(1, 1201))
    by_key = collections.defaultdict(list)
    for number, key in effects:
        by_key[key].append(number)
    assert all(numbers == sorted(numbers) for key, numbers in by_key.items() if key is not None)


@pytest.mark.parametrize("analysed_while_empty", [True, False])
def test_a_backlog_behind_one_key_costs_the_others_nothing(db, analysed_while_empty):
    db.execute("ALTER TABLE outboxd.inbox SET (autovacuum_enabled = off)")
    db.execute("VACUUM ANALYZE outboxd.inbox")
    put_many(db, 20000, "'m-stuck'")
    put_many(db, 20000, "'z-busy'", first=20001)
    for message_id, key in [("before", "a"), ("after", "x"), ("unordered", None)]:
        put(db, message_id, key)
    if not analysed_while_empty:
        db.execute("ANALYZE outboxd.inbox")
    with db.connect() as worker:
        assert fail(worker, "1", permanent=True)
        assert sorted(take(worker)) == ["20001", "after", "before", "unordered"]
        rows_read = worker.execute("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
                                   " WHERE relname = 'inbox'").fetchone()[0]
    assert 0 < rows_read < 1000


def test_bytes_that_are_not_text_are_kept_and_never_merged(db):
    ids = [b"\xff", b"\\xff", b"\x00", b"x" * 5000, b"x" * 5001, b"plain", b"plain"]
    assert db.value("SELECT outboxd.inbox_store('in', %s, %s, %s, NULL, NULL)", [ids, ids, ids]) == 6
    rows = db.rows("SELECT message_id, key, payload, payload_bytes FROM outboxd.inbox ORDER BY seq")
    assert [row[0] for row in rows[:3]] == ["\\xff", "\\x5c786666", "\\x00"]
    assert all(message_id == key for message_id, key, _, _ in rows)
    assert [(text, raw) for _, _, text, raw in rows] \
        == [(None, b"\xff"), ("\\xff", None), (None, b"\x00"), ("x" * 5000, None), ("x" * 5001, None), ("plain", None)]


def test_a_database_in_another_encoding_takes_every_message(postgres, tmp_path):
    latin = postgres.create_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    with contextlib.closing(latin):
        Outboxd(tmp_path / "latin", latin.url).init()
        texts = ["é".encode(), "ş".encode()]
        headers = [b'{"name": "%s"}' % text for text in texts]
        assert latin.value("SELECT outboxd.inbox_store('in', %s, NULL, %s, %s, NULL)", [texts, texts, headers]) == 2
        assert latin.rows("SELECT message_id, payload, payload_bytes, headers ->> 'name' FROM outboxd.inbox"
                          " ORDER BY seq") == [("é", "é", None, "é"), ("\\xc59f", None, texts[1], "\\305\\237")]


def test_form_decodes_a_post(db):
    assert db.value("SELECT outboxd.form(%s)", ["a=1&name=%C3%A7+x%&flag&raw=%ff&&%61=2=3"]) \
        == {"a": "2=3", "name": "ç x%", "flag": "", "raw": "\\xff"}


SHADOW_THE_CATALOG = """
CREATE SCHEMA shadow;
DO $do$
DECLARE
    body constant text := $$LANGUAGE plpgsql AS 'BEGIN RAISE ''a name was found on the search path''; END'$$;
    sources constant text := (SELECT string_agg(pg_get_functiondef(oid), ' ') FROM pg_proc
                              WHERE pronamespace = 'outboxd'::regnamespace);
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE FUNCTION shadow.%I(%s) RETURNS %s %s', proname, oidvectortypes(proargtypes),
                      prorettype::regtype, body)
        FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND strpos(sources, proname || '(') > 0
                       AND oidvectortypes(proargtypes) !~ '"any"|internal|cstring'
        UNION ALL
        SELECT format('CREATE FUNCTION shadow.o%s(%s, %s) RETURNS %s %s; CREATE OPERATOR shadow.%s '
                      '(FUNCTION = shadow.o%1$s, LEFTARG = %2$s, RIGHTARG = %3$s)',
                      oid, oprleft::regtype, oprright::regtype, oprresult::regtype, body, oprname)
        FROM pg_operator WHERE oprleft = ANY ('{text,bytea,name,int4,int8,float8,xid,xid8,timestamptz}'::regtype[])
        UNION ALL
        SELECT format('CREATE TYPE shadow.%s AS ENUM ()', name)
        FROM unnest('{text,bytea,name,jsonb,timestamptz,xid8}'::text[]) AS name
    LOOP
        EXECUTE statement;
    END LOOP;
END $do$"""


def test_no_function_looks_a_name_up_on_its_callers_search_path(db):
    db.execute(SHADOW_THE_CATALOG)
    with db.connect() as caller:
        caller.execute("SET search_path = shadow, pg_catalog")
        caller.commit()

        def call(expression, *values):
            return caller.execute(f"SELECT outboxd.{expression}", values or None).fetchone()[0]

        many = [b"%d" % number for number in range(200)]
        assert call("inbox_store('in', %s, %s, %s, %s, NULL)", many, [b"k"] * 200, many, [b"{}"] * 200) == 200
        assert call("inbox_store('in', %s, NULL, %s, %s, %s)", [b"\xff"], [b"\xff"], [b'{"a":"\xff"}'], [b"\xff"]) == 1
        assert put(db, "m") and not call("inbox_put('in', 'm', NULL, '', '{}')")
        caller.commit()
        assert take(caller) == ["0", "m"]
        caller.rollback()
        assert take(caller) == ["0", "m"]
        assert fail(caller, "0", permanent=True) and not fail(caller, "0")
        assert first_time(caller, "m") and first_time(caller, uuid.uuid4())
        assert call("form('a=%41')") == {"a": "A"}
        assert caller.execute("SELECT quarantined FROM outboxd.inbox_status()").fetchone() == (2,)
        assert call("inbox_erase('k')") == 200
        assert call("inbox_expire('in', '-1s', NULL, 10)") == 1


def test_the_applications_triggers_keep_their_search_path(outboxd, db):
    db.execute("""CREATE TABLE audit (change text);
                  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                  AS 'BEGIN INSERT INTO audit VALUES (TG_OP || '' '' || TG_TABLE_NAME); RETURN NULL; END';
                  CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON outboxd.inbox
                  FOR EACH ROW EXECUTE FUNCTION note();
                  CREATE TRIGGER note AFTER INSERT ON outboxd.seen FOR EACH ROW EXECUTE FUNCTION note()""")
    callbacks = Callbacks(outboxd)
    callbacks.inbox("in", keep_processed="0", remember_ids="0")
    callbacks.start()
    assert callbacks.stripe("m", "in") == 200
    with db.connect() as worker:
        assert take(worker) == ["m"] and fail(worker, "m", permanent=True) and first_time(worker, "m")
    outboxd.run("dlq", "replay", "m")
    assert take(db) == ["m"]
    wait_for(lambda: db.count("outboxd.inbox") == 0, "retention")
    assert collections.Counter(change for change, in db.rows("SELECT change FROM audit")) \
        == {"INSERT inbox": 1, "INSERT seen": 1, "UPDATE inbox": 5, "DELETE inbox": 1}


def test_the_functions_come_back_from_a_dump(db, postgres):
    """A SQL-standard body is dumped from its parse tree, not as it was written."""
    put(db, "m", "k")
    dump = subprocess.check_output([postgres_program("pg_dump"), db.url])
    with contextlib.closing(postgres.create_database()) as restored:
        subprocess.run([postgres_program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", restored.url], input=dump,
                       check=True, stdout=subprocess.DEVNULL)
        assert not put(restored, "m") and take(restored) == ["m"]
        assert restored.value("SELECT outboxd.inbox_expire('in', '0s', NULL, 10)") == 1
        put(restored, "n", "k")
        put(restored, "other", "j")
        assert restored.value("SELECT outboxd.inbox_erase('k')") == 1
