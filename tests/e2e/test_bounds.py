"""Work and memory do not grow with the backlog. Work is counted in database pages, which no busy machine changes."""

import contextlib
import os
import subprocess

import pytest

from support import holds_for, wait_for
from support.endpoint import Endpoint, Reply
from support.scripted import Scripted

MB = 1 << 20
OUR_STATEMENTS = "pg_stat_statements JOIN pg_database d ON d.oid = dbid WHERE datname = current_database()"


@pytest.fixture
def pages(outboxd, db):
    """Returns how many pages the relay's statements have touched since the last call."""
    role = db.create_role()
    outboxd.init("--relay", role)
    outboxd.configure({"database": {"url": db.url_for(role)}})
    db.execute("CREATE EXTENSION pg_stat_statements; ALTER TABLE outboxd.outbox SET (autovacuum_enabled = off)")

    def touched(except_by=""):
        total = db.value("SELECT coalesce(sum(shared_blks_hit + shared_blks_read), 0) FROM pg_stat_statements "
                         "WHERE userid = %s::regrole AND query NOT LIKE %s", [role, except_by])
        db.execute("SELECT pg_stat_statements_reset(%s::regrole)", [role])
        return int(total)

    return touched


def load(db, count, key="'key' || n % 1000", payload="repeat('x', 300)"):
    db.execute(f"INSERT INTO outboxd.outbox (topic, key, payload) SELECT 'events', {key}, {payload} "
               f"FROM generate_series(1, {count}) n")


def table_pages(db):
    return db.value("SELECT pg_relation_size('outboxd.outbox') / 8192")


def test_an_old_snapshot_does_not_make_reads_rescan_settled_rows(outboxd, writer, db, pages):
    outboxd.transport(plugin="file", path=os.devnull)
    with contextlib.closing(db.connect()) as snapshot:
        snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        outboxd.start()
        load(db, 60_000)
        wait_for(lambda: db.count() == 0, "the backlog", 120)
        pages()

        for _ in range(20):
            writer.write()
            wait_for(lambda: db.count() == 0, "one more event")

        # The sweep does walk them, as often as time allows.
        assert pages(except_by="%WITH below AS%") < 5 * table_pages(db), "each of the twenty reads walked the dead rows"


@pytest.mark.parametrize("key", ["'one'", "'key' || n"])
@pytest.mark.parametrize("large", [100_000, pytest.param(1_000_000, marks=pytest.mark.soak)])
def test_a_backlog_behind_stale_statistics_costs_the_same_per_event(outboxd, db, pages, key, large):
    outboxd.transport(plugin="file", path=os.devnull)
    outboxd.configure({"outboxd": {"memory_limit": "2MB"}})
    per_event = []
    for count in (large // 10, large):
        db.execute("TRUNCATE outboxd.outbox; ANALYZE outboxd.outbox")
        load(db, count, key)
        outboxd.drain(timeout=200)
        per_event.append(pages() / count)
    assert per_event[1] < 1.5 * per_event[0]


def peak_memory_of(outboxd, *arguments):
    """Through time(1), because a child of ours would report the peak of the Python that it was forked from."""
    result = subprocess.run(["/usr/bin/time", "--format=%M", *outboxd.command(*arguments)], env=outboxd.env,
                            capture_output=True, text=True, check=True)
    return int(result.stderr.split()[-1]) * 1024


def test_memory_stays_bounded_under_large_events_and_their_mass_replay(outboxd, writer, db):
    destination = Scripted(outboxd)
    outboxd.configure({"outboxd": {"memory_limit": "8MB"}})
    relay = outboxd.start()
    # Small events first: reads that were sized for them then meet the large ones.
    destination.wait_for(writer.write(2000, keys=100))
    bound = relay.peak_memory + 100 * MB

    destination.answer_all("rejected")
    load(db, 250, key="'key' || n % 200", payload=f"repeat('x', {MB})")
    outboxd.wait_for_status(timeout=120, dead_letters=200, held=50)
    destination.answer_all(None)
    assert peak_memory_of(outboxd, "dlq", "list", "--json") < bound
    assert peak_memory_of(outboxd, "dlq", "replay", "--all") < bound
    wait_for(lambda: db.count() == 0, "the replay", 120)

    assert relay.peak_memory < bound
    assert len(destination.ids()) == 2250


def test_a_read_that_meets_much_larger_events_keeps_what_it_has(outboxd, db):
    """If it started over, it would meet them again for as long as the transport sends nothing."""
    outboxd.transport(plugin="file", path=os.devnull)
    outboxd.configure({"outboxd": {"memory_limit": "2MB"}})
    load(db, 400, payload="'small'")
    load(db, 90, payload=f"repeat('x', {MB})")
    assert "warning" not in outboxd.drain().stderr


def test_no_statement_walks_the_whole_backlog_of_another_transport(outboxd, writer, db, pages):
    """One that did would meet its deadline, again and again, once that backlog is large enough."""
    destination = Scripted(outboxd, topics="ours")
    db.execute("ALTER TABLE outboxd.outbox ALTER seq SET INCREMENT 100")  # A read spans a limited range of numbers.
    load(db, 30_000)
    ours = writer.write(topic="ours")
    outboxd.start()
    destination.wait_for(ours)
    assert db.value(f"SELECT max(shared_blks_hit + shared_blks_read) FROM {OUR_STATEMENTS} "
                    "AND query LIKE 'COPY (%'") < table_pages(db) / 2


def park_all(db):
    """As if each event had failed once, and were due."""
    db.execute("INSERT INTO outboxd.parked (outbox, seq, event_id, topic, key, lane, state, class, needs_token) "
               "SELECT 'outboxd.outbox', seq, id, topic, key, hashtext(key) & 63, 'waiting', 'failed', true "
               "FROM outboxd.outbox")


def test_retries_of_old_events_do_not_keep_reads_from_new_ones(outboxd, writer, db):
    """Each retry that succeeds sends the reads back to its place, from where they need many steps to the end."""
    destination = Scripted(outboxd, retry_budget_rate="200/s")
    db.execute("ALTER TABLE outboxd.outbox ALTER seq SET INCREMENT 10000")
    load(db, 4000, key="'old' || n")
    park_all(db)
    new = writer.write()
    outboxd.start()
    destination.wait_for(new)
    assert destination.ids().index(new[0]) < 2000


def test_retries_that_wait_for_the_budget_are_not_walked_by_each_review(outboxd, db, pages):
    Scripted(outboxd, retry_budget_rate="1/h", retry_budget_ratio=0, retry_budget_burst=1)
    outboxd.configure({"outboxd": {"memory_limit": "64KB"}})
    db.execute("ALTER TABLE outboxd.parked SET (autovacuum_enabled = off); ANALYZE outboxd.parked")
    load(db, 30_000, key="'old' || n", payload="''")
    park_all(db)
    outboxd.start()
    cost = wait_for(lambda: db.rows(f"SELECT (shared_blks_hit + shared_blks_read) / calls FROM {OUR_STATEMENTS} "
                                    "AND query LIKE '%(false OR NOT p.needs_token)%' AND query LIKE 'COPY%'"))
    assert max(cost)[0] < db.value("SELECT pg_relation_size('outboxd.parked') / 8192") / 10


def test_sending_waits_while_large_answers_await_their_settlement(outboxd, writer, db):
    with Endpoint(lambda _: Reply(200, b"x" * 200_000)) as endpoint, contextlib.closing(db.connect()) as blocker:
        outboxd.transport(plugin="http", url=endpoint.url, keep_delivered="1d", max_in_flight=4)
        outboxd.configure({"outboxd": {"memory_limit": "4MB"}})
        writer.write(300, keys=300)
        blocker.execute("SELECT FROM outboxd.outbox FOR UPDATE")
        outboxd.start()
        wait_for(lambda: len(endpoint.requests) >= 4, "the first sends")
        holds_for(1.5, lambda: len(endpoint.requests) <= 4 * MB / 200_000, "the limit")
        blocker.rollback()
        wait_for(lambda: db.count() == 0, "the backlog")
        writer.check(endpoint.accepted)
