"""The ini file as people save it, its reference, and the secrets in it."""

import re
import subprocess

import pytest

from support import HOST, PREFIX, ROOT, Outboxd, Postgres, TcpProxy, Writer, free_port
from support.outboxd import BUILD
from support.prometheus import get
from support.scripted import Scripted

MARKER = "s3cr3tMARK"
INI = "[outboxd]\nlease = 5s ; short\n\n[transport şube]\nplugin = file\ntopics = sipariş.*, b\n"
PAGES = {"file": ["configuration"], "kafka": ["kafka", "inbox"], "amqp": ["amqp", "inbox"],
         "http": ["http", "callbacks", "inbox"]}


def options(*plugin):
    """(section, key, default) of the daemon's tables, or of a plugin's."""
    listed = subprocess.run([BUILD / "tests/support/list_options", *plugin], capture_output=True, text=True, check=True)
    return [tuple(line.split("\t")) for line in listed.stdout.splitlines()]


def test_the_reference_has_exactly_the_daemon_s_keys_and_defaults():
    documented = set()
    for part in (ROOT / "docs/configuration.md").read_text().split("\n## `[")[1:]:
        rows = re.findall(r"^\| `([^`]+)` \| (?:`([^`]+)`)?", part.split("\n#")[0], re.MULTILINE)
        documented |= {(re.match(r"\w+", part)[0], key.replace("NAME", "*"), default) for key, default in rows}
    # The default of plugin_dir depends on the build.
    assert documented == {(section, key, "" if key == "plugin_dir" else default) for section, key, default in options()}


@pytest.mark.parametrize("plugin", PAGES)
def test_every_key_of_a_plugin_is_in_the_manual(plugin):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in PAGES[plugin])
    keys = {key.rstrip("*") for _, key, _ in options(next(PREFIX.rglob(f"{plugin}.so")))}
    assert keys
    assert [key for key in keys if not re.search(rf"`{re.escape(key)}((?<=\.)|[` ])", text)] == []


def test_the_manual_names_every_command_and_option(bare_outboxd):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"^  ([a-z-]+(?: [a-z]+)?) +[A-Z]", bare_outboxd.run("--help").stdout, re.MULTILINE)
    assert "dlq replay" in commands
    for command in commands:
        flags = re.findall(r"--[a-z-]+", bare_outboxd.run(*command.split(), "--help").stdout)
        assert [word for word in [command, *flags] if word not in manual] == []


@pytest.mark.parametrize("saved", [
    INI.replace("\n", "\r\n"), INI.replace("\n", "\r"), "\ufeff" + INI, INI.replace(" = ", "\t=\t"), INI.rstrip(),
    INI.replace("\n", " \n\t  "), INI.replace("transport", "Transport").replace("plugin", "PLUGIN"),
], ids=["crlf", "cr", "bom", "tabs", "no-last-newline", "indented", "letter-case"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    outboxd = Outboxd(tmp_path, "")
    outboxd.ini.write_bytes(saved.encode())
    assert "[transport şube] sends sipariş.*, b through the file plugin" in outboxd.run("check", "--offline").stdout


@pytest.mark.parametrize("encoding, line", [("cp1254", 4), ("utf-16", 1)])
def test_another_encoding_is_refused_with_its_line(tmp_path, encoding, line):
    outboxd = Outboxd(tmp_path, "")
    outboxd.ini.write_bytes(INI.encode(encoding))
    assert re.search(f"outboxd.ini:{line}: .*UTF-8", outboxd.run("check", "--offline", expect=2).stderr)


@pytest.mark.parametrize("topics, complaint", [("a,\u00a0b", "no-break space"), ("a  # not *", "only ; starts")])
def test_what_would_pass_for_part_of_a_value_needs_quotes(tmp_path, topics, complaint):
    outboxd = Outboxd(tmp_path, "")
    outboxd.transport(plugin="file", topics=topics)
    assert re.search(f"outboxd.ini:6: .*{complaint}", outboxd.run("check", "--offline", expect=2).stderr)
    outboxd.transport(topics=f'"{topics}"')
    assert f"sends {topics} through" in outboxd.run("check", "--offline").stdout


def test_a_rotated_password_is_picked_up_on_reconnect_and_never_shown(tmp_path):
    cluster = Postgres()
    cluster.write_file("data/pg_hba.conf", f"host all postgres {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n")
    with cluster:
        db, port, secret = cluster.create_database(), free_port(), tmp_path / "password"
        role = db.create_role(f"PASSWORD '{MARKER}-old'")
        outboxd = Outboxd(tmp_path, db.url)
        outboxd.init("--relay", role)
        secret.write_text(f"{MARKER}-old\n")
        outboxd.configure({"database": {"url": db.url_for(role), "password": "${file:password}"},
                           "outboxd": {"listen": f"{HOST}:{port}", "log_level": "debug"}})
        destination = Scripted(outboxd)
        relay = outboxd.start()
        destination.wait_for(Writer(db).write())

        db.execute(f"ALTER ROLE {role} PASSWORD '{MARKER}-new'")
        db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
        relay.wait_for_log("authentication failed")
        refused = [outboxd.run(command, expect=1) for command in ("status", "check")]
        shown = get(port, "/metrics")[1] + "".join(result.stdout + result.stderr for result in refused)
        secret.write_text(f"{MARKER}-new\n")

        destination.wait_for(Writer(db).write())
        shown += outboxd.run("status", "--json").stdout
        outboxd.close()
        db.close()
    assert "authentication failed" in shown and MARKER not in shown + relay.log


@pytest.mark.parametrize("url", [
    "postgresql://me:{secret}@{address}/shop", "postgresql://me:a@{secret}@{address}/shop",
    "postgresql://me:%zz{secret}@{address}/shop", "host=127.0.0.1 port={port} password=a {secret}",
])
def test_a_refused_or_malformed_url_does_not_show_its_password(tmp_path, db, url):
    with TcpProxy(db.cluster.port) as proxy:
        proxy.refuse()
        outboxd = Outboxd(tmp_path, url.format(secret=MARKER, address=f"{HOST}:{proxy.port}", port=proxy.port))
        outboxd.transport(plugin="file")
        for command in (["check"], ["status"], ["dlq", "list"]):
            result = outboxd.run(*command, expect=None)
            assert result.returncode in (1, 2) and "url" in result.stdout + result.stderr
            assert MARKER not in result.stdout + result.stderr
