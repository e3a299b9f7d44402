"""CPU time and memory of the processes in a round."""

import contextlib
import time
from collections.abc import Mapping

import psutil

from support import Process


def own_cpu_seconds(member: psutil.Process) -> float:
    times = member.cpu_times()
    return float(times.user + times.system + times.children_user + times.children_system)


def cpu_seconds(process: Process) -> float:
    """With its children, living and ended."""
    parent = psutil.Process(process.pid)
    total = 0.0
    for member in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += own_cpu_seconds(member)
    return total


class Meter:
    def __init__(self, processes: Mapping[str, Process]) -> None:
        self._watched = {name: (process, cpu_seconds(process)) for name, process in processes.items()}
        self._started = time.monotonic()
        self.seconds = 0.0
        self.cpu: dict[str, float] = {}
        self._peak_mb: dict[str, float] = {}

    def add(self, name: str, process: Process) -> None:
        """Watches a process that was started or thawed just now."""
        self._watched[name] = (process, own_cpu_seconds(psutil.Process(process.pid)))

    def stop(self) -> None:
        self.seconds = time.monotonic() - self._started
        for name, (process, before) in self._watched.items():
            assert process.running, f"{name} ended during the measurement:\n{process.log[-4000:]}"
            self.cpu[name] = cpu_seconds(process) - before
            self._peak_mb[name] = process.peak_memory / 2**20

    def costs(self, events: int) -> dict[str, float]:
        """CPU microseconds an event for each process, and the peak memory of the one named `relay`."""
        costs = {f"{name}_cpu_us": seconds * 1e6 / events for name, seconds in self.cpu.items()}
        return {**costs, "peak_mb": self._peak_mb["relay"]} if "relay" in self.cpu else costs
