"""The file `environment` beside the ini file: commands read it, and a reload takes its new values or fails."""

import signal

import pytest

from support import Outboxd, wait_for
from support.callbacks import Callbacks, stripe_body, stripe_headers


def start(callbacks):
    daemon = callbacks.start()
    daemon.wait_for_log("running as")
    return daemon


def accepts(callbacks, secret):
    body = stripe_body("evt")
    try:
        return callbacks.post(body, stripe_headers(body, secret))[0] == 200
    except ConnectionError:  # A changed inbox closes its port for a moment.
        return False


def assert_refuses_reload(outboxd, daemon, complaint):
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log(complaint)
    wait_for(lambda: complaint in outboxd.run("status", "--check", expect=None).stdout, "status says why")


@pytest.fixture
def callbacks(outboxd):
    callbacks = Callbacks(outboxd)
    callbacks.inbox(secret="${HOOK_SECRET}")
    (outboxd.directory / "environment").write_text("HOOK_SECRET=old\n")
    return callbacks


@pytest.mark.parametrize("inherited", ["old", "other", None])
def test_a_reload_takes_a_rotated_secret(callbacks, outboxd, inherited):
    """systemd hands the file's values to the process; a shell hands it none, or its own."""
    outboxd.env.update({"HOOK_SECRET": inherited} if inherited else {})
    daemon = start(callbacks)
    assert accepts(callbacks, inherited or "old")
    (outboxd.directory / "environment").write_text("HOOK_SECRET=new\n")
    daemon.send_signal(signal.SIGHUP)
    wait_for(lambda: accepts(callbacks, "new"), "the new secret is in use")
    assert not accepts(callbacks, inherited or "old")


def test_a_reload_fails_if_it_cannot_take_a_change(callbacks, outboxd):
    outboxd.env.update(HOOK_SECRET="old")
    daemon = start(callbacks)
    assert accepts(callbacks, "old")
    for content, complaint in [("", "HOOK_SECRET is not set"),
                               ("HOOK_SECRET=new\nPGPASSWORD=marker", "PGPASSWORD has")]:
        (outboxd.directory / "environment").write_text(content)
        outboxd.env.update(HOOK_SECRET="for the commands")
        assert_refuses_reload(outboxd, daemon, complaint)
    assert accepts(callbacks, "old") and "marker" not in daemon.log


def test_a_reload_fails_if_a_file_that_only_systemd_can_read_has_changed(callbacks, outboxd, monkeypatch):
    # Without these capabilities, root too is bound by a file's mode.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if outboxd.ini.stat().st_uid == 0 else []
    command = outboxd.command
    monkeypatch.setattr(outboxd, "command", lambda *arguments: [*prefix, *command(*arguments)])
    file = outboxd.directory / "environment"
    file.chmod(0o200)
    assert f"may not read {file}" in outboxd.run("check", expect=2).stderr

    outboxd.env.update(HOOK_SECRET="old")
    daemon = start(callbacks)
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log("reloaded; running")
    file.write_text("HOOK_SECRET=newer\n")
    assert_refuses_reload(outboxd, daemon, "may not read it")
    file.chmod(0o600)
    daemon.send_signal(signal.SIGHUP)
    wait_for(lambda: accepts(callbacks, "newer"), "the new secret is in use")


def test_commands_get_the_files_variables_and_so_does_libpq(outboxd, db):
    (outboxd.directory / "conf.d").mkdir()
    (outboxd.directory / "conf.d/log.ini").write_text("[transport log]\nplugin = ${PLUGIN}\n")
    outboxd.configure({"database": {"url": db.url.removesuffix(db.name)}})
    (outboxd.directory / "environment").write_text(f"PLUGIN=file\nPGDATABASE={db.name}\n")
    assert f"database {db.name}," in outboxd.run("check").stdout


@pytest.mark.parametrize("line, value", [
    ("  V = a b=c#d;e$f  \r\n", "a b=c#d;e$f"), ("V=first\n# V=x\n; V=x\nnonsense\nV=last", "last"),
    (r'V="a \"b\" \$c \d \\"', r'a "b" $c \d ' + "\\"), (r"V='a \" b'", r'a \" b'), ("V=it's", "it's"),
    ("V=a\\\nb\\ c", "ab c"), ('W="\nV=inside\n"\nexport V=ç', "ç"), ("\ufeffV=a", "a"),
])
def test_the_file_is_read_as_systemd_reads_it(tmp_path, line, value):
    outboxd = Outboxd(tmp_path, "")
    outboxd.transport(plugin="file", topics="<${V}>")
    (tmp_path / "environment").write_bytes(line.encode())
    assert f"sends <{value}> through" in outboxd.run("check", "--offline").stdout
