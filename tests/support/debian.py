"""A clean Debian system in a directory, for installing the packages. Needs root."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Optional, Union

import psutil

from .process import Process, Server


def run(*command: Union[str, Path], cwd: Optional[Path] = None) -> str:
    """Returns the output, which a failure shows."""
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, encoding="utf-8", errors="replace")
    assert result.returncode == 0, f"{command} exited {result.returncode}:\n{result.stdout[-8000:]}"
    return result.stdout


class DebianRoot(Server):
    """It shares the host's network. Commands run in a chroot, or after `boot` beside its systemd."""

    def __init__(self, suite: str, *packages: str) -> None:
        assert os.geteuid() == 0, "debootstrap needs root"
        super().__init__()
        self._root = self.directory / "root"
        self._suite = suite
        self._packages = packages
        self._container: Optional[Process] = None
        self._enter = ["chroot", str(self._root)]

    def start(self) -> None:
        included = [f"--include={','.join(self._packages)}"] if self._packages else []
        run("debootstrap", "--variant=minbase", *included, self._suite, self._root)
        self.path("/etc/apt/apt.conf.d/quick").write_text(
            'APT::Install-Recommends "false";\nDPkg::Options:: "--force-unsafe-io";\n')
        self.shell("apt-get update")

    def path(self, inside: str) -> Path:
        return self._root / inside.lstrip("/")

    def shell(self, script: str) -> str:
        return run(*self._enter, "env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin",
                   "DEBIAN_FRONTEND=noninteractive", "sh", "-c", script)

    def install(self, *packages: Path) -> None:
        for package in packages:
            shutil.copy(package, self.path("/var/tmp"))
        self.shell("apt-get --yes install /var/tmp/*.deb && rm /var/tmp/*.deb")

    def boot(self) -> None:
        container = self.spawn(["systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--console=pipe",
                                "--resolv-conf=off", "--directory", self._root])
        self._container = container

        def inits() -> list[int]:
            return [child.pid for child in psutil.Process(container.pid).children() if child.name() == "systemd"]

        container.wait_until(lambda: any(os.path.exists(f"/proc/{pid}/root/run/systemd/private") for pid in inits()),
                             "systemd is up")
        self._enter = ["nsenter", "--all", f"--target={inits()[0]}"]
        self.shell("systemctl is-system-running --wait || true")

    def close(self) -> None:
        if self._container:
            self._container.stop()
        super().close()
