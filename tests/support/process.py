"""Child processes and throwaway servers that never outlive the test run."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Optional, TypeVar, Union

from .waiting import wait_for

HOST = "127.0.0.1"
Command = Sequence[Union[str, Path]]

# A child gets its parent-death signal when the thread that forked it ends, so one lasting thread forks them all.
_spawner = ThreadPoolExecutor(1, "spawner")
_port_claims: list[socket.socket] = []


def unique_name(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def free_port() -> int:
    """A port below the kernel's ephemeral range that no other test run takes, even while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0outboxd-test-port-{port}")
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port


def write_atomically(path: Path, text: str) -> None:
    """For a file that another process may read at any moment."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.rename(path)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def unprivileged_user() -> Optional[pwd.struct_passwd]:
    """Who runs the servers that refuse root; None if we are not root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


class Process:
    """A child in a process group of its own, with its output appended to a file."""

    def __init__(self, command: Command, log_path: Path, env: Optional[Mapping[str, str]] = None,
                 user: Optional[pwd.struct_passwd] = None) -> None:
        self.name = Path(command[0]).name
        self.log_path = log_path
        identity = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
        with open(log_path, "ab") as log:
            self._log_start = log.tell()
            self._child = _spawner.submit(lambda: subprocess.Popen(
                ["setpriv", *identity, "--pdeathsig=KILL", *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                cwd=log_path.parent, env={**os.environ, **(env or {})}, start_new_session=True)).result()
        self.pid = self._child.pid
        self._frozen = False

    @property
    def log(self) -> str:
        return self.log_path.read_bytes()[self._log_start:].decode(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def peak_memory(self) -> int:
        """The most bytes that were ever resident."""
        return int(self._status("VmHWM")) * 1024

    def _status(self, field: str) -> str:
        return Path(f"/proc/{self.pid}/status").read_text().partition(f"{field}:")[2].split()[0]

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Like wait_for, but fails at once, and with the log, if the process ends first."""
        wait_for(lambda: not self.running or condition(), f"{what} ({self.log_path})", timeout)
        assert self.running or condition(), f"{self.name} ended before {what}:\n{self.log[-4000:]}"

    def wait_for_log(self, text: str, timeout: float = 30) -> None:
        self.wait_until(lambda: text in self.log, f"{text!r} in the log", timeout)

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)
        self._frozen = True

    def thaw(self) -> None:
        # A needless SIGCONT can cancel the stop that LeakSanitizer waits for at exit, which then never ends.
        if self._frozen:
            self._child.send_signal(signal.SIGCONT)
        self._frozen = False

    def wait(self, timeout: float = 30) -> int:
        """Returns the exit status."""
        return self._child.wait(timeout)

    def stop(self, number: int = signal.SIGTERM, timeout: float = 30) -> int:
        """Asks the process to end, and returns its exit status."""
        self.thaw()
        self.send_signal(number)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()


AnyServer = TypeVar("AnyServer", bound="Server")


class Server:
    """Owns a temporary directory and processes. `with` starts it, and in the end removes both."""

    def __init__(self, user: Optional[pwd.struct_passwd] = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=f"outboxd-{type(self).__name__.lower()}-"))
        self._user = user
        self._processes: list[Process] = []
        self._hand_over(self.directory)

    def start(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        for process in reversed(self._processes):
            process.kill()
        shutil.rmtree(self.directory)

    def write_file(self, name: str, text: str) -> Path:
        """Writes a file that only the server's user can read, as servers demand of keys."""
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o600)
        self._hand_over(path)
        return path

    def spawn(self, command: Command, log_name: str = "server.log", env: Optional[Mapping[str, str]] = None) -> Process:
        process = Process(command, self.directory / log_name, env, self._user)
        self._processes.append(process)
        return process

    def run(self, command: Command, env: Optional[Mapping[str, str]] = None) -> str:
        """Runs one of the server's tools to its end, and returns the output."""
        tool = self.spawn(command, unique_name("tool") + ".log", env)
        assert tool.wait(120) == 0, f"{tool.name} failed:\n{tool.log}"
        return tool.log

    def _hand_over(self, path: Path) -> None:
        if self._user:
            os.chown(path, self._user.pw_uid, self._user.pw_gid)

    def __enter__(self: AnyServer) -> AnyServer:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def key_value_lines(settings: Mapping[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in settings.items())
