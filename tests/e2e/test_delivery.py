"""From the table to the destination, when nothing fails."""

import uuid

import psycopg
import pytest

from support import Outboxd, Writer, read_json_lines, wait_for
from support.scripted import Scripted


def add_file_transport(outboxd, name="main", **settings):
    path = outboxd.directory / f"{name}.jsonl"
    outboxd.transport(name, plugin="file", path=path, **settings)
    return path


def ids_in(path):
    return [line["id"] for line in read_json_lines(path)]


def test_committed_events_arrive_whole_and_are_deleted(outboxd, writer, db):
    path = add_file_transport(outboxd)
    payload = '{"z": 9007199254740993,  "a":1.10, "n": 123456789012345678901234567890.5, "s": "ğ😀\\"\n"}'
    [full] = writer.write(key="ord_1", topic="orders", type="Paid", payload=payload, headers={"correlation-id": "c'1"})
    undone = writer.begin()
    undone.write()
    undone.rollback()
    [bare] = writer.write(key=None, payload=None)

    outboxd.drain()

    lines = {line["id"]: line for line in read_json_lines(path)}
    assert lines[full].items() >= {"topic": "orders", "key": "ord_1", "type": "Paid", "payload": payload,
                                   "headers": {"correlation-id": "c'1"}}.items()
    assert lines[bare]["key"] is None and not lines[bare]["payload"]
    writer.check(ids_in(path))
    assert db.count() == 0


def test_a_delivered_event_costs_one_write(outboxd, writer, db):
    add_file_transport(outboxd)
    writer.write(1000, keys=10)
    outboxd.drain()
    writes = ("SELECT relname, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_user_tables "
              "WHERE n_tup_ins + n_tup_upd + n_tup_del >= 1000")
    wait_for(lambda: db.rows(writes) == [("outbox", 1000, 0, 1000)], "the statistics to show only the deletes")


def test_publish_takes_text_or_jsonb(outboxd, db):
    path = add_file_transport(outboxd)
    chosen = uuid.uuid4()
    assert db.value("SELECT outboxd.publish('t', 'k', 'plain', type => 'T', id => %s)", [chosen]) == chosen
    generated = db.value("""SELECT outboxd.publish('t', 'k', '{"a":1}'::jsonb, headers => '{"h": "v"}')""")
    outboxd.drain()
    assert [(line["id"], line["payload"]) for line in read_json_lines(path)] == [
        (str(chosen), "plain"), (str(generated), '{"a": 1}')]


@pytest.mark.parametrize("columns, values", [("payload, payload_bytes", "'a', 'b'"), ("headers", "'[1]'")])
def test_the_table_refuses_malformed_events(outboxd, db, columns, values):
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute(f"INSERT INTO outboxd.outbox (topic, {columns}) VALUES ('t', {values})")


def test_text_leaves_as_utf8_whatever_the_database_encoding(postgres, tmp_path):
    db = postgres.create_database("ENCODING 'LATIN5' LOCALE 'C' TEMPLATE template0")
    outboxd = Outboxd(tmp_path, db.url)
    outboxd.init()
    path = add_file_transport(outboxd)
    Writer(db).write(key="ış", payload="ğüşiöç")
    outboxd.drain()
    assert [(line["key"], line["payload"]) for line in read_json_lines(path)] == [("ış", "ğüşiöç")]
    db.drop()


def test_stray_bytes_in_an_sql_ascii_database_fail_no_statement(postgres, tmp_path):
    db = postgres.create_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    outboxd = Outboxd(tmp_path, db.url)
    outboxd.init()
    outboxd.transport(plugin="file", path="/dev/null", reply_inbox="replies", keep_delivered="1d")
    db.execute(r"INSERT INTO outboxd.outbox (topic, key, type, payload) "
               r"SELECT s, s, s, s FROM convert_from('\x61fe', 'SQL_ASCII') s")
    outboxd.drain(timeout=20)
    assert db.count("outboxd.inbox") == 1
    outboxd.run("resend", "--since", "1h", "--yes")
    assert db.count() == 1
    db.drop()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("meanwhile", [1, 10_000])
def test_an_open_transaction_stalls_nothing_and_loses_nothing(outboxd, writer, db, ending, meanwhile):
    path = add_file_transport(outboxd)
    outboxd.start()
    slow = writer.begin()
    slow.write(key="slow")
    for count in (meanwhile, 1, 1):
        writer.write(count, keys=20)
        wait_for(lambda: db.count() == 0, "the events behind the gap")

    getattr(slow, ending)()
    writer.write(key="slow")

    wait_for(lambda: db.count() == 0, "the late event")
    writer.check(ids_in(path))


@pytest.mark.private_postgres(max_prepared_transactions=2)
def test_a_prepared_transaction_arrives_however_late(outboxd, writer, db):
    destination = Scripted(outboxd)
    outboxd.start()
    destination.wait_for(writer.write())
    prepared = writer.begin()
    late = prepared.write(key="slow")
    prepared.connection.execute("PREPARE TRANSACTION 'slow'")
    for _ in range(3):
        destination.wait_for(writer.write(10, keys=5))

    db.execute("COMMIT PREPARED 'slow'")

    destination.wait_for(late)
    writer.check(destination.ids())


def test_a_restarted_sequence_loses_nothing(outboxd, writer, db):
    destination = Scripted(outboxd)
    outboxd.start()
    writer.write(50, keys=5)
    wait_for(lambda: db.count() == 0, "the first events")
    db.execute("TRUNCATE outboxd.outbox RESTART IDENTITY")
    destination.wait_for(writer.write(80, keys=5))
    writer.check(destination.ids())


def test_a_commit_wakes_a_sleeping_relay(outboxd, writer, db):
    destination = Scripted(outboxd)
    outboxd.configure({"database": {"poll_interval": "10min"}})
    outboxd.start()
    for _ in range(3):
        wait_for(lambda: db.rows("SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE datname = %s "
                                 "AND locktype = 'advisory' AND mode = 'ExclusiveLock'", [db.name]), "it to sleep")
        destination.wait_for(writer.write())


def test_the_first_matching_transport_wins_and_unrouted_events_wait(outboxd, writer):
    urgent = add_file_transport(outboxd, "urgent", topics="orders.urgent, alarm?")
    orders = add_file_transport(outboxd, "orders", topics="orders.*, 100%_sure")
    ids = {topic: writer.write(topic=topic)[0]
           for topic in ["orders.urgent", "ordersXurgent", "alarm1", "orders.new", "100%_sure", "100 is sure"]}

    outboxd.drain(expect=1)

    assert ids_in(urgent) == [ids["orders.urgent"], ids["alarm1"]]
    assert ids_in(orders) == [ids["orders.new"], ids["100%_sure"]]
    assert outboxd.status().items() >= {"pending": 0, "unrouted": 2, "held": 0, "dead_letters": 0}.items()
    assert "ordersXurgent" in outboxd.run("status").stdout

    rest = add_file_transport(outboxd, "rest", topics="*")
    outboxd.drain()
    assert ids_in(rest) == [ids["ordersXurgent"], ids["100 is sure"]]


@pytest.mark.parametrize("trouble", ["unavailable", "block"])
def test_a_bad_transport_holds_up_only_its_own_events(outboxd, writer, db, trouble):
    bad = Scripted(outboxd, "bad", topics="bad")
    good = Scripted(outboxd, "good", topics="good")
    outboxd.configure({"outboxd": {"memory_limit": "256KB", "shutdown_timeout": "200ms"}})
    bad.answer_all(trouble)
    writer.write(3000, keys=100, topic="bad", payload="x" * 300)
    outboxd.start()
    wait_for(bad.sends, "the first send")

    good.wait_for(writer.write(200, keys=100, topic="good"))

    wait_for(lambda: not db.rows("SELECT FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid() "
                                 "AND backend_xmin IS NOT NULL", [db.name]), "a moment with no transaction open", 10)
    assert bad.ids() == []
