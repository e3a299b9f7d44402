"""What a workload is, and what it may ask of the run.

A workload sets up, yields its contenders, and cleans up. A contender runs one round, checks what arrived, and returns
its figures. The framework alternates the contenders and summarises the rounds.

    @workload("name", "What it does", headline="events_per_s")
    def example(bench: Bench) -> Iterator[Contenders]:
        yield {"outboxd": our_round, "bare loop": their_round}
"""

import contextlib
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ContextManager, Optional, TypeVar

from support import PREFIX, Outboxd, Postgres, Process, unique_name
from support.postgres import Database

from .meter import Meter

T = TypeVar("T")
Figures = dict[str, float]
Contenders = Mapping[str, Callable[[], Figures]]

OURS = "outboxd"  # Our contenders' names start with this; the others are peers.

# Durable, with room enough that no checkpoint falls into a round.
POSTGRES_SETTINGS = {"shared_buffers": "1GB", "min_wal_size": "2GB", "max_wal_size": "16GB", "checkpoint_timeout": "1h"}
WARM_WAL_SEGMENTS = 96


class Bench:
    def __init__(self, directory: Path, scale: float, profile: bool) -> None:
        self.directory = directory
        self.scale = scale
        self.round_name = ""
        self.facts: dict[str, object] = {}  # Versions and settings, saved with the results.
        self._profile = profile
        self._prefix = PREFIX
        self._prefixes_used: set[Path] = set()
        self._shared: dict[object, Any] = {}
        self._cleanup = contextlib.ExitStack()

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def warm_up(self, amount: int) -> int:
        """Only a run that is too small to be reported skimps on warming up."""
        return amount if self.scale >= 0.25 else self.scaled(amount)

    def shared(self, create: Callable[["Bench"], ContextManager[T]]) -> T:
        """Enters `create(bench)` at its first use, and keeps it for the whole run."""
        if create not in self._shared:
            self._shared[create] = self._cleanup.enter_context(create(self))
        resource: T = self._shared[create]
        return resource

    @contextlib.contextmanager
    def outboxd(self, cluster: Optional[Postgres] = None) -> Iterator[tuple[Outboxd, Database]]:
        """A fresh, initialised database in our side's cluster, and an ini file for it."""
        database = (cluster or self.shared(our_postgres)).create_database()
        directory = self.directory / unique_name(self.round_name)
        self._prefixes_used.add(self._prefix)
        with contextlib.closing(Outboxd(directory, database.url, self._prefix)) as outboxd:
            outboxd.env.clear()
            outboxd.init()
            yield outboxd, database
        database.drop()

    def with_build(self, prefix: Path, one_round: Callable[[], Figures]) -> Figures:
        """Plays one of our rounds with the outboxd that is installed under `prefix`."""
        self._prefix, self._prefixes_used = prefix, set()
        try:
            figures = one_round()
        finally:
            self._prefix = PREFIX
        assert self._prefixes_used, "this workload keeps one outboxd for all rounds, so it cannot compare builds"
        return figures

    @contextlib.contextmanager
    def measure(self, **processes: Process) -> Iterator[Meter]:
        """Counts the CPU time of each process with its children, and under --perf profiles the machine meanwhile."""
        with self._profiling():
            meter = Meter(processes)
            yield meter
            meter.stop()

    @contextlib.contextmanager
    def _profiling(self) -> Iterator[None]:
        if not self._profile:
            yield
            return
        data = self.directory / f"{self.round_name}.perf"
        perf = Process(["perf", "record", "--all-cpus", "--freq=2000", "--output", data], self.directory / "perf.log")
        perf.wait_until(lambda: data.exists() and data.stat().st_size, "perf is recording")
        yield
        perf.stop(signal.SIGINT)
        with open(data.with_suffix(".txt"), "w") as report:
            for fields in ("comm", "comm,dso", "comm,dso,symbol"):
                subprocess.run(["perf", "report", "--stdio", "--quiet", "--percent-limit=0.15", "--input", data,
                                "--sort", fields], stdout=report, stderr=subprocess.DEVNULL, check=True)
        print(f"  profile: {report.name}")

    def close(self) -> None:
        self._cleanup.close()


@contextlib.contextmanager
def warm_postgres(bench: Bench, settings: Optional[Mapping[str, object]] = None) -> Iterator[Postgres]:
    """With WAL files to reuse, as a cluster in use has. In a new one, commits wait while each file is created."""
    with Postgres(settings, defaults=POSTGRES_SETTINGS) as cluster:
        for _ in range(bench.warm_up(WARM_WAL_SEGMENTS)):
            cluster.admin.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
        cluster.admin.execute("CHECKPOINT")
        yield cluster


@contextlib.contextmanager
def our_postgres(bench: Bench) -> Iterator[Postgres]:
    with warm_postgres(bench) as cluster:
        bench.facts["postgresql"] = {"version": cluster.admin.value("SHOW server_version"), **POSTGRES_SETTINGS}
        yield cluster


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    headline: str
    max_rounds: Optional[int]
    by_default: bool
    prepare: Callable[[Bench], ContextManager[Contenders]]


WORKLOADS: dict[str, Workload] = {}
Setup = Callable[[Bench], Iterator[Contenders]]


def workload(name: str, title: str, headline: str = "events_per_s", max_rounds: Optional[int] = None,
             by_default: bool = True) -> Callable[[Setup], Setup]:
    """Registers a workload. `headline` is the figure to chart: more is better if its name ends in _per_s, else less."""
    def register(setup: Setup) -> Setup:
        WORKLOADS[name] = Workload(name, title, headline, max_rounds, by_default, contextlib.contextmanager(setup))
        return setup
    return register
