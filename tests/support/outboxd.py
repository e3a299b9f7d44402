"""Drives the installed tree that OUTBOXD_PREFIX names, as a user would."""

import json
import os
import re
import signal
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Optional, Union

from .process import Process, key_value_lines
from .waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OUTBOXD_BUILD") or ROOT / "build/release").resolve()  # Holds the test tools.
PREFIX = Path(os.environ.get("OUTBOXD_PREFIX") or BUILD / "prefix").resolve()

SANITIZER_ENV = {
    "ASAN_OPTIONS": "detect_stack_use_after_return=1:quarantine_size_mb=16",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": f"suppressions={Path(__file__).with_name('tsan.supp')}",
    "G_DEBUG": "fatal-criticals",
    "G_SLICE": "always-malloc",
}
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: |-CRITICAL \*\*")
CRASH_SIGNALS = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE, signal.SIGSEGV}
Sections = Mapping[str, Optional[Mapping[str, object]]]


def assert_no_sanitizer_report(output: str) -> None:
    report = SANITIZER_REPORT.search(output)
    assert not report, f"sanitizer report:\n{output[max(report.start() - 200, 0):][:12000]}"


def read_json_lines(path: Path) -> list[Any]:
    """The whole lines of a file that may be growing, or not there yet."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Relay(Process):
    def send_signal(self, number: int) -> None:
        """Waits for the handlers, since a relay that was only just started would die of any signal."""
        wait_for(lambda: not self.running or int(self._status("SigCgt"), 16) & 1 << (signal.SIGHUP - 1),
                 "the relay to handle signals")
        super().send_signal(number)


class Outboxd:
    """One ini file, and the commands and relays that run on it."""

    def __init__(self, directory: Path, database_url: str, prefix: Path = PREFIX) -> None:
        directory.mkdir(exist_ok=True)
        self.prefix = prefix
        self.directory = directory
        self.ini = directory / "outboxd.ini"
        self.env = dict(SANITIZER_ENV)
        self.relays: list[Process] = []
        self._sections: dict[str, dict[str, object]] = {}
        self.configure({"database": {"url": database_url}})

    def configure(self, sections: Sections) -> None:
        """Merges into the ini file, by section title: {"transport a": {"plugin": "file"}}. None removes."""
        for title, settings in sections.items():
            if settings is None:
                del self._sections[title]
            else:
                merged = {**self._sections.get(title, {}), **settings}
                self._sections[title] = {name: value for name, value in merged.items() if value is not None}
        self.ini.write_text("".join(f"[{title}]\n{key_value_lines(keys)}\n" for title, keys in self._sections.items()))

    def transport(self, name: str = "main", **settings: object) -> None:
        self.configure({f"transport {name}": settings})

    def command(self, *arguments: Union[str, Path]) -> list[Union[str, Path]]:
        return [self.prefix / "bin/outboxd", "-c", self.ini, *arguments]

    def run(self, *arguments: Union[str, Path], expect: Optional[int] = 0, timeout: float = 60,
            stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, and asserts its exit status unless `expect` is None."""
        result = subprocess.run(self.command(*arguments), input=stdin, capture_output=True, encoding="utf-8",
                                errors="replace", timeout=timeout, cwd=self.directory, env={**os.environ, **self.env})
        assert_no_sanitizer_report(result.stderr)
        assert expect in (None, result.returncode), \
            f"outboxd {arguments} exited {result.returncode}, not {expect}:\n{result.stdout}{result.stderr}"
        return result

    def init(self, *arguments: str) -> None:
        self.run("init", "--yes", *arguments)

    def drain(self, expect: int = 0, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        return self.run("run", "--drain", expect=expect, timeout=timeout)

    def status(self) -> Any:
        return json.loads(self.run("status", "--json").stdout)

    def wait_for_status(self, timeout: float = 30, **expected: object) -> None:
        """Waits until `status --json` has these fields: wait_for_status(pending=0, dead_letters=1)."""
        wait_for(lambda: bool(expected.items() <= self.status().items()), f"status {expected}", timeout)

    def dead_letters(self) -> Any:
        return json.loads(self.run("dlq", "list", "--json").stdout)

    def start(self, *arguments: str) -> Process:
        """Starts `outboxd run`, and does not wait for it."""
        relay = Relay(self.command("run", *arguments), self.directory / f"relay{len(self.relays)}.log", self.env)
        self.relays.append(relay)
        return relay

    def start_with_clock(self, offset: Path) -> Process:
        """Likewise, with a wall clock that is off by what the file says at the time, such as "+1h"."""
        preload = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/faketime/libfaketimeMT.so.1"
        if BUILD.name == "release":  # jemalloc reads the clock as it starts, and libfaketime allocates as it does.
            preload += " libc.so.6"
        plain_env = self.env
        self.env = {**plain_env, "LD_PRELOAD": preload, "FAKETIME_TIMESTAMP_FILE": str(offset),
                    "FAKETIME_CACHE_DURATION": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                    "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
        relay = self.start()
        self.env = plain_env
        return relay

    def close(self) -> None:
        """Stops the relays still running, which must exit cleanly, and fails on any crash or sanitizer report."""
        try:
            statuses = [relay.stop() for relay in self.relays if relay.running]
        finally:
            for relay in self.relays:
                relay.kill()
        for relay in self.relays:
            assert_no_sanitizer_report(relay.log)
            assert -relay.wait() not in CRASH_SIGNALS, f"a relay crashed:\n{relay.log[-4000:]}"
        assert not any(statuses), f"relays answered SIGTERM with {statuses}"
