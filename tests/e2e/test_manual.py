"""The man pages, the completion and the sample ini file agree with the program."""

import re
import subprocess

import pytest

from support import PREFIX, ROOT

PROGRAM = PREFIX / "bin/outboxd"


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def man_page(path):
    return re.sub(r"\\f[BIR]", "", (PREFIX / "share/man" / path).read_text()).replace("\\-", "-")


def complete(*words):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _outboxd "$1" "${@: -1}" "${@: -2:1}"; ' \
             'echo "${COMPREPLY[@]}"'
    return output("bash", "-c", script, PREFIX / "share/bash-completion/completions/outboxd", PROGRAM, *words).split()


@pytest.fixture(scope="module")
def commands():
    """Each command's words, with its long options."""
    names = re.findall(r"^  ([a-z][a-z-]*(?: [a-z]+)?)", output(PROGRAM, "--help"), re.M)
    assert {"run", "dlq list", "plugin-test"} <= set(names)
    return {name: set(re.findall(r"--[a-z][a-z-]*", output(PROGRAM, *name.split(), "--help"))) for name in names}


def test_the_man_page_has_every_command_and_option(commands):
    page = man_page("man1/outboxd.1")
    entries = re.findall(r"^\.TP\n(.*)", page.split(".SH COMMANDS")[1].split(".SH ")[0], re.M)
    assert {re.match(r"[a-z-]+( [a-z]+)?", entry)[0] for entry in entries} == commands.keys()
    assert set(re.findall(r"--[a-z][a-z-]*", page)) - {"--version", "--config"} == \
        set().union(*commands.values()) - {"--version", "--config"}


def test_the_ini_page_has_every_key():
    keys = re.findall(r'^ +[A-Z]+\("([a-z_.]+)', (ROOT / "src/config/options.c").read_text(), re.M)
    assert sorted(re.findall(r"^\.TP\n([a-z_.]+)", man_page("man5/outboxd.ini.5"), re.M)) == sorted(keys)


def test_completion_offers_commands_and_options(commands):
    assert set(complete("")) == {name.split()[0] for name in commands}
    assert complete("-c", "some.ini", "plu") == ["plugin-test"]
    assert complete("dlq", "") == ["discard", "list", "replay"]
    assert complete("run", "--dr") == ["--drain"]
    assert complete("dlq", "replay", "17", "--dr") == ["--dry-run"]
    assert complete("-c", "") == []


def test_the_sample_ini_file_is_valid_once_uncommented(bare_outboxd, tmp_path):
    sample = (ROOT / "etc/outboxd.ini").read_text()
    bare_outboxd.ini.write_text(sample)
    bare_outboxd.run("run", expect=2)

    (tmp_path / "rabbit.password").write_text("secret\n")
    uncommented = re.sub(r"^;(?=\S)", "", sample, flags=re.M)
    bare_outboxd.ini.write_text(uncommented.replace("/etc/outboxd/conf.d", str(tmp_path)))
    bare_outboxd.run("check", "--offline")
