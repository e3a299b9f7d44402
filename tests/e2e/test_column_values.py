"""A column's value reads the same whether its row was polled, streamed, or found when capture began."""

import contextlib
import os
import subprocess
import tempfile

import pytest

from support import Postgres
from support.captured import arrived
from support.shapes import adopt

TYPES = """
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('fine');
    CREATE TYPE pair AS (a integer, b timestamptz);
    CREATE DOMAIN flag AS boolean;
    CREATE DOMAIN code AS char(5);
    CREATE DOMAIN blob AS bytea;
    CREATE DOMAIN moment AS timestamptz(3);
    CREATE DOMAIN deadline AS moment"""
AWKWARD_SETTINGS = {"DateStyle": "German", "TimeZone": "Asia/Kathmandu", "IntervalStyle": "sql_standard",
                    "extra_float_digits": "-3", "bytea_output": "escape"}
# The type, a value, its spelling, and its spelling in a header for Debezium's consumers where that is another.
VALUES = [
    ("boolean", "yes", "true"),
    ("flag", "no", "false"),
    ("inet", "192.0.2.1", "192.0.2.1"),
    ("inet", "2001:db8::1/64", "2001:db8::1/64"),
    ("cidr", "192.0.2.1/32", "192.0.2.1/32"),
    ("char(5)", "ab", "ab"),
    ("bpchar", "ab ", "ab"),
    ("code", "ab", "ab"),
    ("varchar(5)", "ab ", "ab "),
    ("citext", "MiXed", "MiXed"),
    ("mood", "fine", "fine"),
    ("timestamptz", "2026-03-01 13:20:30.123456+03", "2026-03-01 10:20:30.123456+00", "2026-03-01T10:20:30.123456Z"),
    ("timestamptz", "2026-03-01 10:20:00+00", "2026-03-01 10:20:00+00", "2026-03-01T10:20:00.000000Z"),
    ("timestamptz(0)", "2026-03-01 10:20:00+00", "2026-03-01 10:20:00+00", "2026-03-01T10:20:00Z"),
    ("deadline", "1969-12-31 23:59:59.12+00", "1969-12-31 23:59:59.12+00", "1969-12-31T23:59:59.120Z"),
    ("timestamptz", "infinity", "infinity"),
    ("timestamptz", "0044-03-15 10:00+00 BC", "0044-03-15 10:00:00+00 BC"),
    ("timestamp", "2026-03-01 10:20:30.5", "2026-03-01 10:20:30.5", "1772360430500000"),
    ("timestamp(3)", "1969-12-31 23:59:59.12", "1969-12-31 23:59:59.12", "-880"),
    ("timestamp", "12026-03-01 10:20", "12026-03-01 10:20:00"),
    ("date", "2026-03-01", "2026-03-01", "20513"),
    ("date", "5000000-01-01", "5000000-01-01"),
    ("timetz", "10:20:30.5+03", "10:20:30.5+03"),
    ("interval", "1 year 3 days 04:05:06.5", "1 year 3 days 04:05:06.5"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("real", "1.2345678e20", "1.2345678e+20"),
    ("numeric(10, 2)", "12.5", "12.50"),
    ("bigint", "-9007199254740993", "-9007199254740993"),
    ("money", "-1234.5", "-1234.50"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("bytea", r"\x00ff", r"\x00ff"),
    ("blob", r"\xff", r"\xff"),
    ("xml", '<?xml version="1.0"?><a/>', "<a/>"),
    ("jsonb", '{"a":1}', '{"a": 1}'),
    ("boolean[]", "{true,NULL}", "{t,NULL}"),
    ("timestamptz[]", '{"2026-03-01 13:20+03"}', '{"2026-03-01 10:20:00+00"}'),
    ("bytea[]", '{"a"}', r'{"\\x61"}'),
    ("daterange", "[2026-03-01,2026-04-01)", "[2026-03-01,2026-04-01)"),
    ("pair", "(,)", "(,)"),
]
PATHS = ["polled", "existing", "streamed"]


@pytest.fixture
def outboxd(bare_outboxd, db):
    db.execute(TYPES)
    for name, value in AWKWARD_SETTINGS.items():
        db.execute(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
    bare_outboxd.transport(plugin="file", path=bare_outboxd.directory / "out")
    return bare_outboxd


def relay_on_each_path(outboxd, db, columns, rows, **settings):
    """Writes each row, which is a list of SQL values, once for each path, with the path as its payload."""
    def write(table, path):
        for row in rows:
            db.execute(f"INSERT INTO {table} VALUES ('{path}', {', '.join(row)})")

    for table, capture, path in [("polled", "poll", "polled"), ("captured", "logical", "existing")]:
        db.execute(f"CREATE TABLE {table} (payload text, {', '.join(columns)})")
        adopt(outboxd, db, capture, table, **{"published_column": "", **settings})
        write(table, path)
    outboxd.init()
    write("captured", "streamed")
    outboxd.drain()


def by_path(outboxd):
    return {path: [event for event in arrived(outboxd) if event["payload"] == path] for path in PATHS}


def test_every_type_has_one_spelling_in_headers_and_debeziums_consumers_get_theirs(outboxd, db):
    outboxd.transport("theirs", plugin="file", path=outboxd.directory / "out", format="debezium", topics="dbz.?")
    outboxd.transport("main", topics="plain")
    columns = ["id text", "topic text", *(f"c{n} {value[0]}" for n, value in enumerate(VALUES))]
    given = [f"'{value[1]}'" for value in VALUES]
    relay_on_each_path(outboxd, db, columns,
                       [["'a'", "'plain'", *given], ["'b'", "'dbz.x'", *given], ["'c'", "'dbz.x'"], ["'d'", "'plain'"]],
                       **{f"header.c{n}": f"<{{c{n}}}>" for n in range(len(VALUES))})
    expected = {"a": {f"c{n}": f"<{value[2]}>" for n, value in enumerate(VALUES)},
                "b": {f"c{n}": f"<{value[-1]}>" for n, value in enumerate(VALUES)}, "c": {}, "d": {}}
    for path, events in by_path(outboxd).items():
        assert {event["id"]: event["headers"] for event in events} == expected, path


@pytest.mark.parametrize("values", [VALUES[at:at + 8] for at in range(0, len(VALUES), 8)])
def test_ids_keys_types_and_topics_are_spelled_as_headers_are(outboxd, db, values):
    tables = {f"{capture}{n}": (capture, value) for n, value in enumerate(values) for capture in ("poll", "logical")}
    for table, (capture, value) in tables.items():
        db.execute(f"CREATE TABLE {table} (c {value[0]}, payload text)")
        db.execute(f"INSERT INTO {table} VALUES ('{value[1]}', '{table}')")
        adopt(outboxd, db, capture, table, id_column="c", key_column="c", type_column="c", topic="{c}")
    outboxd.init()
    for table, (_, value) in tables.items():
        db.execute(f"INSERT INTO {table} VALUES ('{value[1]}', '{table}')")
    outboxd.drain()
    for table, (_, value) in tables.items():
        found = [[event[part] for part in ("id", "key", "type", "topic")]
                 for event in arrived(outboxd) if event["payload"] == table]
        assert found == [[value[2]] * 4] * 2, table


def test_a_bytea_key_is_its_bytes(outboxd, db):
    relay_on_each_path(outboxd, db, ["id text", "key bytea"], [["'a'", "'ord_ü'"], ["'b'", "''"], ["'c'", "NULL"]],
                       topic="t")
    for path, events in by_path(outboxd).items():
        assert {event["id"]: event["key"] for event in events} == {"a": "ord_ü", "b": "", "c": None}, path


@pytest.mark.parametrize("column_type, moments", [
    ("timestamptz", {"2026-03-01 13:20:30.123456+03": "2026-03-01T10:20:30.123456Z"}),
    ("timestamp", {"2026-07-01 12:20:30.123456": "2026-07-01T10:20:30.123456Z",
                   "2026-03-29 02:30:00.000001": "2026-03-29T01:30:00.000001Z",  # The clocks skip this time,
                   "2026-10-25 02:30:00.000001": "2026-10-25T01:30:00.000001Z",  # and repeat this one.
                   "2026-10-25 01:30:00.000001": "2026-10-24T23:30:00.000001Z"}),
    ("bigint", {"1772360430": "2026-03-01T10:20:30", "1772360430123": "2026-03-01T10:20:30.123",
                "1772360430123456": "2026-03-01T10:20:30.123456Z",
                "1772360430123456789": "2026-03-01T10:20:30.123456Z"}),
])
def test_a_named_created_column_is_the_events_time(outboxd, db, column_type, moments):
    outboxd.transport(format="cloudevents")
    relay_on_each_path(outboxd, db, ["id text", f"at {column_type}"], [[f"'{given}'"] * 2 for given in moments],
                       topic="t", created_column="at",
                       time_zone="Europe/Berlin" if column_type == "timestamp" else None)
    for path, events in by_path(outboxd).items():
        times = {event["id"]: value[:len(moments[event["id"]])] for event in events
                 for name, value in event["headers"].items() if name.endswith("time")}
        assert times == moments, path


def test_spelling_leaves_the_sessions_settings_to_the_triggers(outboxd, db):
    db.execute("""CREATE TABLE outbox (id interval, topic text, payload text, sent_at timestamptz, seen text);
                  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
                      $$ BEGIN NEW.seen := current_setting('TimeZone'); RETURN NEW; END $$;
                  CREATE TRIGGER note BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION note()""")
    adopt(outboxd, db, "poll")
    outboxd.transport(keep_delivered="1h")
    outboxd.init()
    db.execute("INSERT INTO outbox VALUES ('1 day', 't', 'p')")
    outboxd.drain()
    assert arrived(outboxd, "id") == ["1 day"]
    assert db.value("SELECT seen FROM outbox") == AWKWARD_SETTINGS["TimeZone"]


def test_money_is_an_amount_in_any_locale(bare_outboxd, tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory() as locales:
        os.chmod(locales, 0o755)
        for name in "de_DE", "ja_JP", "C":
            subprocess.run(["localedef", "-i", name, "-f", "UTF-8", f"{locales}/{name}.UTF-8"], check=True)
        monkeypatch.setenv("LOCPATH", locales)
        with Postgres({"lc_monetary": "de_DE.UTF-8"}) as cluster, contextlib.closing(cluster.create_database()) as db:
            monkeypatch.delenv("LOCPATH")
            bare_outboxd.configure({"database": {"url": db.url}})
            bare_outboxd.transport(plugin="file", path=tmp_path / "out")
            relay_on_each_path(bare_outboxd, db, ["id money"], [["1234.5"]], topic="t")
            assert arrived(bare_outboxd, "id") == ["1234.50"] * len(PATHS)
            db.execute(f"ALTER DATABASE {db.name} SET lc_monetary = 'ja_JP.UTF-8'")
            assert "use a numeric column" in bare_outboxd.drain(expect=2).stderr
