"""Races outboxd against its peers, checks what arrived, and reports medians with their spread."""

import argparse
import contextlib
import fnmatch
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from typing import Any

from support import ROOT

from . import report, workloads
from .framework import OURS, WORKLOADS, Bench, Contenders, Figures, Workload


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {each.name:22}{each.title}{'' if each.by_default else ' (only when named)'}"
                        for each in WORKLOADS.values())
    parser = argparse.ArgumentParser("./dev bench", description=__doc__, epilog=f"workloads:\n{listing}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="WORKLOAD", help="a name or a glob")
    parser.add_argument("--scale", type=float, default=1, help="multiplies event counts and durations (default 1)")
    parser.add_argument("--rounds", type=int, default=3, help="of each contender (default 3)")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--against", type=Path, metavar="PREFIX", help="also race the outboxd installed there")
    parser.add_argument("--perf", action="store_true", help="profile each round with perf, which slows it")
    parser.add_argument("--report", nargs="+", type=Path, metavar="JSON",
                        help="run nothing: merge saved results, later files winning, into a new table and chart")
    arguments = parser.parse_args()
    if arguments.scale <= 0 or arguments.rounds < 1:
        parser.error("--scale and --rounds must be positive")
    if arguments.against and not (arguments.against / "bin/outboxd").exists():
        parser.error(f"{arguments.against} has no bin/outboxd; name the build/release/prefix of another checkout")
    for pattern in arguments.patterns:
        if not fnmatch.filter(WORKLOADS, pattern):
            parser.error(f"no workload matches {pattern!r}; --help lists them")
    return arguments


def choose(patterns: list[str]) -> list[Workload]:
    names = [name for pattern in patterns for name in fnmatch.filter(WORKLOADS, pattern)]
    return [WORKLOADS[name] for name in dict.fromkeys(names)] or [w for w in WORKLOADS.values() if w.by_default]


def line_up(bench: Bench, offered: Contenders, arguments: argparse.Namespace) -> Contenders:
    contenders = {name: play for name, play in offered.items() if name.startswith(OURS) or not arguments.ours}
    if arguments.against:
        other = arguments.against.resolve()
        contenders.update({name.replace(OURS, "other build", 1): partial(bench.with_build, other, play)
                           for name, play in offered.items() if name.startswith(OURS)})
    return contenders


def race(bench: Bench, workload: Workload, arguments: argparse.Namespace) -> dict[str, list[Figures]]:
    bench.round_name = workload.name
    with workload.prepare(bench) as offered:
        contenders = line_up(bench, offered, arguments)
        results: dict[str, list[Figures]] = {name: [] for name in contenders}
        for number in range(1, min(arguments.rounds, workload.max_rounds or arguments.rounds) + 1):
            for name in results:
                bench.round_name = f"{workload.name}-{name}-{number}".replace(" ", "-")
                figures = contenders[name]()
                results[name].append(figures)
                print(f"  {name}:", *(f"{key}={report.number(value)}" for key, value in figures.items()), flush=True)
    return results


def describe_machine() -> dict[str, object]:
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    models = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    return {"commit": commit.stdout.strip(), "cpu": models[0] if models else platform.machine(),
            "cores": os.cpu_count(), "system": platform.freedesktop_os_release()["PRETTY_NAME"]}


def run(arguments: argparse.Namespace, directory: Path, results: dict[str, Any]) -> list[str]:
    """Fills in `results`, and returns the workloads that failed: one failure does not cost the whole run."""
    failed = []
    started = time.monotonic()
    with contextlib.closing(Bench(directory, arguments.scale, arguments.perf)) as bench:
        results["facts"] = bench.facts
        bench.facts.update(describe_machine())
        for workload in choose(arguments.patterns):
            print(f"{workload.name}: {workload.title} (at {time.monotonic() - started:.0f} s)", flush=True)
            try:
                rounds = race(bench, workload, arguments)
            except Exception:
                traceback.print_exc()
                failed.append(workload.name)
                continue
            results["workloads"][workload.name] = {"title": workload.title, "headline": workload.headline,
                                                   "scale": arguments.scale, "rounds": rounds}
            report.save(results, directory)
    return failed


def main() -> None:
    for module in pkgutil.iter_modules(workloads.__path__):
        importlib.import_module(f"{workloads.__name__}.{module.name}")
    arguments = parse_arguments()
    directory = ROOT / "build/bench" / time.strftime("%Y%m%d-%H%M%S")
    directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"facts": {}, "workloads": {}}
    for path in arguments.report or []:
        for part, content in json.loads(path.read_text()).items():
            results[part].update(content)
    failed = [] if arguments.report else run(arguments, directory, results)
    report.save(results, directory)
    print(f"\n{report.tables(results)}\nSaved in {directory}: results.json, results.md, chart.svg")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
