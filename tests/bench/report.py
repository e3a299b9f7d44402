"""Saved results as Markdown tables and as a chart."""

import html
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .framework import OURS, Figures

WIDTH, LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, GAP = 860, 330, 300, 15, 12
UNITS = {"_per_s": "/s", "_ms": " ms", "_percent": " %", "_us": " µs", "_mb": " MB", "seconds": " s"}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(rounds: list[Figures], figure: str) -> tuple[float, float, float]:
    """The median, the least and the most."""
    values = [figures[figure] for figures in rounds]
    return statistics.median(values), min(values), max(values)


def table_rows(workload: Any) -> Iterator[list[str]]:
    contenders = workload["rounds"]
    yield ["median (least to most)", *contenders]
    yield ["---"] * (len(contenders) + 1)
    for figure in dict.fromkeys(name for rounds in contenders.values() for name in rounds[0]):
        row = [figure]
        for rounds in contenders.values():
            median, least, most = spread(rounds, figure) if figure in rounds[0] else (None, 0, 0)
            extent = f" ({number(least)} to {number(most)})" if least != most else ""
            row.append("" if median is None else number(median) + extent)
        yield row


def tables(results: Any) -> str:
    lines = []
    for name, workload in results["workloads"].items():
        rounds = len(next(iter(workload["rounds"].values())))
        lines += [f"### {name}: {workload['title']} (scale {workload['scale']:g}, rounds {rounds})", ""]
        lines += [f"| {' | '.join(row)} |" for row in table_rows(workload)] + [""]
    return "\n".join(lines)


def chart_group(workload: Any, top: int) -> Iterator[str]:
    """One workload's bars, on a scale of their own that starts at zero; whiskers span the rounds."""
    figure = workload["headline"]
    unit = next((unit for suffix, unit in UNITS.items() if figure.endswith(suffix)), "")
    bars = {name: spread(rounds, figure) for name, rounds in workload["rounds"].items()}
    scale = BAR_WIDTH / (max(most for _, _, most in bars.values()) or 1)
    label = f'x="{LABEL_WIDTH - 10}" text-anchor="end"'
    yield f'<text {label} y="{top + 11}">{html.escape(workload["title"])}</text>'
    better = "more" if figure.endswith("_per_s") else "less"
    yield f'<text {label} y="{top + 25}" fill="#666" font-size="10">{figure}: {better} is better</text>'
    for row, (name, (median, least, most)) in enumerate(bars.items()):
        y = top + row * BAR_HEIGHT
        colour = "#1f6feb" if name.startswith(OURS) else "#afb8c1"
        yield f'<rect x="{LABEL_WIDTH}" y="{y}" width="{median * scale:.1f}" height="13" fill="{colour}"/>'
        yield f'<path d="M{LABEL_WIDTH + least * scale:.1f} {y + 6.5}H{LABEL_WIDTH + most * scale:.1f}" stroke="#000"/>'
        yield (f'<text x="{LABEL_WIDTH + most * scale + 6:.1f}" y="{y + 11}">'
               f'{html.escape(name)} {number(median)}{unit}</text>')


def chart(results: Any) -> str:
    shapes: list[str] = []
    top = GAP
    for workload in results["workloads"].values():
        shapes += chart_group(workload, top)
        top += max(len(workload["rounds"]), 2) * BAR_HEIGHT + GAP
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
                      'font-family="sans-serif" font-size="12">',
                      '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])


def save(results: Any, directory: Path) -> None:
    (directory / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (directory / "results.md").write_text(tables(results))
    (directory / "chart.svg").write_text(chart(results))
