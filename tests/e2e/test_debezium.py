"""Against the real Debezium: the same records from the same inserts, and the documented cutover."""

import contextlib
import datetime
import uuid

import pytest

from support import Writer, captured, unique_name, wait_for
from support.connect import Connect
from support.shapes import adopt

pytestmark = pytest.mark.soak

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
CONVERTERS = {
    "string": {},
    "json": {"converter": JSON_CONVERTER, "converter.schemas.enable": "false"},
    "json-schema": {"converter": JSON_CONVERTER, "converter.schemas.enable": "true"},
}
KEYS = ["42", "", "Şirin", "😀/\x7f", 'q"\\\n\t\x01\x1f\b\f', "\u2028€", *(f"key{number}" for number in range(30))]
PAYLOADS = ['{"a": 1}', None, '{"b":  1.10, "a": [9007199254740993, null, []]}', '"Şirin 😀 / \\u0001 \\" \\\\"', "null"]
TABLES = {
    "standard": captured.TABLE,
    "text": "CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text, type text, "
            "payload text NOT NULL)",
    "bigint": captured.TABLE.replace("aggregateid varchar(255)", "aggregateid bigint"),
    "uuid": captured.TABLE.replace("aggregateid varchar(255)", "aggregateid uuid"),
}
OTHER_KEYS = {"bigint": [str(number) for number in range(-3, 9)], "uuid": [str(uuid.UUID(int=n)) for n in range(12)]}


@pytest.fixture(scope="module")
def connect(kafka):
    with Connect(kafka.bootstrap) as worker:
        yield worker


@pytest.fixture
def writer(db, kafka):
    with contextlib.closing(Writer(db, unique_name("Order"), captured.insert)) as events:
        kafka.create_topic(f"outbox.event.{events.topic}", partitions=7)
        yield events


def stop_debezium(connect, db):
    connect.remove(db)
    wait_for(lambda: not db.rows("SELECT FROM pg_replication_slots WHERE database = current_database() AND active"),
             "Debezium to let go")


@pytest.mark.parametrize("converter, table, capture", [
    *((converter, "standard", "logical") for converter in CONVERTERS),
    ("json-schema", "text", "logical"), ("json-schema", "text", "poll"), ("json-schema", "uuid", "logical"),
    ("json", "bigint", "logical"), ("json-schema", "bigint", "poll")])
def test_the_records_are_debeziums(bare_outboxd, writer, db, kafka, connect, converter, table, capture):
    topic = f"outbox.event.{writer.topic}"
    db.execute(TABLES[table])
    bare_outboxd.configure({f"outbox {db.name}": {"table": "outbox", "capture": capture}})
    bare_outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="debezium", key_converter=converter,
                           value_converter=converter)
    bare_outboxd.init()
    connect.route(db, {"slot.name": db.name, **{f"{side}.{name}": value for side in ("key", "value")
                                                for name, value in CONVERTERS[converter].items()}})
    payloads = [payload for payload in PAYLOADS if payload or table == "standard"]
    keys = OTHER_KEYS.get(table, KEYS)
    for key in keys:
        for payload in payloads:
            writer.write(key=key, payload=payload)
    wait_for(lambda: len(kafka.read(topic)) == len(keys) * len(payloads), "Debezium's records", 60)
    stop_debezium(connect, db)
    theirs = kafka.read(topic)

    bare_outboxd.drain()
    ours = [record for record in kafka.read(topic) if record not in theirs]
    writer.check([record.id for record in ours])

    def essence(records):
        return sorted((record.headers["id"], record.partition, record.key, record.value) for record in records)

    assert essence(ours) == essence(theirs)
    assert len({record.partition for record in ours}) > 1


TIMES = {"zoned": "timestamptz", "zoned3": "timestamptz(3)", "zoned0": "timestamptz(0)", "zoneless": "timestamp",
         "zoneless3": "timestamp(3)", "day": "date"}


@pytest.mark.parametrize("capture", ["logical", "poll"])
def test_times_in_headers_and_the_records_timestamp_are_debeziums(bare_outboxd, writer, db, kafka, connect, capture):
    topic = f"outbox.event.{writer.topic}"
    columns = {**TIMES, "live": "boolean", "ip": "inet", "price": "money"}
    db.execute(f"{captured.TABLE}; ALTER TABLE outbox " + ", ".join(f"ADD {name} {columns[name]}" for name in columns))
    db.execute(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'")
    adopt(bare_outboxd, db, capture, created_column="zoneless", time_zone="UTC",
          **{f"header.{name}": f"{{{name}}}" for name in columns})
    bare_outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="debezium", timestamp="created")
    bare_outboxd.init()
    placement = ",".join(f"{name}:header" for name in columns)
    connect.route(db, {"slot.name": db.name, "transforms.outbox.table.field.event.timestamp": "zoneless",
                       "transforms.outbox.table.fields.additional.placement": placement})
    day = datetime.date.today() - datetime.timedelta(days=1)  # Retention would delete an older record.
    moments = [f"{day} {time}+00" for time in ("10:20:30.123456", "10:20:30.12", "10:20:00")]
    for moment in moments:
        db.execute(f"INSERT INTO outbox VALUES (gen_random_uuid(), '{writer.topic}', 'k', 'Made', '1', "
                   f"""{f"'{moment}', " * len(TIMES)} true, '192.0.2.1', 1234.5)""")
    wait_for(lambda: len(kafka.read(topic)) == len(moments), "Debezium's records", 60)
    stop_debezium(connect, db)
    bare_outboxd.drain()
    found = [(record.timestamp_ms, [record.headers[name] for name in columns]) for record in kafka.read(topic)]
    assert found[len(moments):] == found[:len(moments)]


@pytest.mark.parametrize("publication_mode", ["filtered", "all_tables"])
def test_the_cutover_under_live_writes_loses_and_reorders_nothing(bare_outboxd, writer, db, kafka, connect,
                                                                  publication_mode):
    topic = f"outbox.event.{writer.topic}"
    db.execute(captured.TABLE)
    connect.route(db, {"slot.name": db.name, "publication.autocreate.mode": publication_mode})
    bare_outboxd.configure({"outbox orders": {
        "table": "public.outbox", "capture": "logical", "slot": db.name, "existing_rows": "skip",
        "publication": "dbz_publication" if publication_mode == "filtered" else None}})
    bare_outboxd.transport(plugin="kafka", brokers=kafka.bootstrap, format="debezium")

    def wait_for_more():
        count = len(writer.ledger.committed_ids)
        wait_for(lambda: len(set(kafka.ids(topic))) > count + 200, "more records", 60)

    with writer.traffic():
        wait_for_more()
        if publication_mode == "all_tables":
            assert "newer than the position" in bare_outboxd.run("init", "--yes", expect=1).stderr
            wait_for(lambda: bare_outboxd.run("init", "--yes", expect=None).returncode == 0, "the slot to move on", 120)
        bare_outboxd.init()
        relay = bare_outboxd.start()
        relay.wait_for_log("in use by another program")
        wait_for_more()
        connect.remove(db)
        relay.wait_for_log("capturing")
        wait_for_more()
    wait_for(lambda: writer.ledger.committed_ids <= set(kafka.ids(topic)), "the last records")
    duplicates = writer.check(kafka.ids(topic), max_duplicates=None)
    assert duplicates < len(writer.ledger.committed_ids) / 2
