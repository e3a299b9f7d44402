"""A wrong file, plugin, schema or grant ends the command with its cause and its remedy."""

import pytest

from support import read_json_lines

FILE_TRANSPORT = "[transport main]\nplugin = file\npath = -\n"


@pytest.mark.parametrize("text, complaints", [
    (FILE_TRANSPORT + "max_atempts = 3\n", ["outboxd.ini:4", "max_atempts", "max_attempts"]),
    (FILE_TRANSPORT + "pth = x\n", ["outboxd.ini:4", "pth", "path"]),
    ("[transprot main]\nplugin = file\n", ["outboxd.ini:1", "transport"]),
    (FILE_TRANSPORT + "timeout = soon\n", ["outboxd.ini:4", "timeout"]),
    (FILE_TRANSPORT + "timeout = 1s\ntimeout = 2s\n", ["outboxd.ini:5", "timeout"]),
    (FILE_TRANSPORT + "just some words\n", ["outboxd.ini:4"]),
    (FILE_TRANSPORT + "topics = ${OUTBOXD_TEST_UNSET}\n", ["outboxd.ini:4", "OUTBOXD_TEST_UNSET"]),
    (FILE_TRANSPORT + "topics = ${file:absent.txt}\n", ["outboxd.ini:4", "absent.txt"]),
    (FILE_TRANSPORT + "topics = a.*\n[transport late]\nplugin = file\npath = -\ntopics = a.b\n", ["late", "shadow"]),
    (FILE_TRANSPORT + "[transport other]\nplugin = file\npath = -\ntopics = a\n", ["main", "topics"]),
    ("[transport main]\npath = -\n", ["outboxd.ini:1", "plugin"]),
    ("[transport main]\nplugin = absent\n", ["outboxd.ini:2", "absent"]),
    ("[transport main]\nplugin = ./outboxd.ini\n", ["outboxd.ini:2"]),
])
def test_a_bad_file_exits_2(bare_outboxd, db, text, complaints):
    bare_outboxd.ini.write_text(f"{text}[database]\nurl = {db.url}\n")
    stderr = bare_outboxd.run("run", expect=2).stderr
    assert all(complaint in stderr for complaint in complaints), stderr


def test_a_missing_file_or_command_exits_2(bare_outboxd):
    assert "frobnicate" in bare_outboxd.run("frobnicate", expect=2).stderr
    bare_outboxd.ini.unlink()
    assert str(bare_outboxd.ini) in bare_outboxd.run("run", expect=2).stderr


def test_substitution_quotes_long_lines_and_conf_d(outboxd, writer, db):
    directory = outboxd.directory
    (directory / "url").write_text(db.url + "\n")
    (directory / "conf.d").mkdir()
    topics = ", ".join(f"filler.{number}" for number in range(1000))
    (directory / "conf.d/main.ini").write_text(
        f'[transport main]\nplugin = ${{PLUGIN}}  ; a comment\npath = "{directory}/a ;b"\ntopics = {topics}, events\n')
    outboxd.configure({"database": {"url": f"${{file:{directory}/url}}"}})
    outboxd.env["PLUGIN"] = "file"
    writer.write()
    outboxd.drain()
    writer.check([line["id"] for line in read_json_lines(directory / "a ;b")])


@pytest.mark.parametrize("command", [["run"], ["status"], ["dlq", "list"]])
def test_a_missing_schema_points_at_init(bare_outboxd, command):
    bare_outboxd.transport(plugin="file", path="-")
    assert "outboxd init" in bare_outboxd.run(*command, expect=1).stderr


def test_a_relay_uses_a_newer_schema_only_if_that_allows_it(outboxd, writer, db):
    outboxd.transport(plugin="file", path="-")
    db.execute("UPDATE outboxd.schema_version SET version = version + 1")
    [event_id] = writer.write()
    assert event_id in outboxd.drain().stdout

    db.execute("UPDATE outboxd.schema_version SET usable_from = version")
    writer.write()
    assert "upgrade" in outboxd.run("run", expect=1).stderr.lower()
    assert db.count() == 1


def test_init_can_be_repeated(outboxd, writer, db):
    writer.write(3)
    outboxd.init()
    assert db.count() == 3


def test_init_print_changes_nothing_and_gives_working_sql(bare_outboxd, writer, db):
    bare_outboxd.transport(plugin="file", path="-")
    sql = bare_outboxd.run("init", "--print").stdout
    assert db.value("SELECT to_regnamespace('outboxd')") is None
    db.execute(sql)
    [event_id] = writer.write()
    assert event_id in bare_outboxd.drain().stdout


def test_a_missing_grant_is_named_and_init_gives_the_least(outboxd, db):
    relay, application = db.create_role(), db.create_role()
    outboxd.transport(plugin="file", path="-")
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    assert "--relay" in outboxd.run("run", expect=1).stderr

    outboxd.init("--url", db.url, "--relay", relay, "--writer", application)

    with db.connect(application) as connection:
        [(event_id,)] = connection.execute("SELECT outboxd.publish('t', 'k', 'p')")
        connection.execute("INSERT INTO outboxd.outbox (topic) VALUES ('t')")
    assert not db.value("SELECT has_table_privilege(%s, 'outboxd.outbox', 'DELETE, UPDATE')", [application])
    assert str(event_id) in outboxd.drain().stdout
    assert outboxd.status()["pending"] == 0

    db.execute(f"REVOKE DELETE ON outboxd.outbox FROM {relay}")
    assert "--relay" in outboxd.run("run", expect=1).stderr


@pytest.mark.parametrize("option, lack", [("--relay", "DELETE on outboxd.outbox"), ("--writer", "schema outboxd")])
def test_init_fails_if_its_role_could_not_grant(outboxd, db, option, lack):
    """PostgreSQL only warns of that."""
    relay, other = db.create_role(), db.create_role()
    outboxd.init("--relay", relay)
    db.execute(f"GRANT SELECT ON outboxd.seen TO {relay}")
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    outboxd.init("--relay", relay)
    said = outboxd.run("init", option, other, expect=1).stderr
    assert lack in said and "--url" in said
