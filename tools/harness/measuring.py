"""How every benchmark takes turns, and how it states a figure."""

import datetime
import os
import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

from tools.harness.paths import JITNEY
from tools.harness.processes import output_of

CORES = len(os.sched_getaffinity(0))

T = TypeVar("T")


def take_turns(sides: Mapping[str, Callable[[], T]], rounds: Iterable[int]) -> dict[str, list[T]]:
    """Runs each side once a round, and odd rounds backwards, so that a drift in speed favours nobody."""
    results: dict[str, list[T]] = {name: [] for name in sides}
    for number in rounds:
        for name in reversed(list(sides)) if number % 2 else sides:
            results[name].append(sides[name]())
    return results


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Taken within each round, since the machine's speed drifts between rounds."""
    return [mine / other for mine, other in zip(ours, theirs, strict=True)]


def spread(values: Sequence[float], digits: int, unit: str = "") -> str:
    """The median, with the range."""
    middle, least, most = (f"{it:,.{digits}f}" for it in (median(values), min(values), max(values)))
    return f"{middle}{unit} ({least} to {most})"


def duration(seconds: float) -> str:
    units = [(1, "s"), (1e3, "ms"), (1e6, "µs")]
    scale, unit = next((unit for unit in units if seconds * unit[0] >= 1), (1e9, "ns"))
    return f"{number(seconds * scale)} {unit}"


def number(value: float) -> str:
    """Three significant digits, which is more than the noise leaves."""
    return f"{float(f'{value:.3g}'):,.{0 if value >= 99.95 else 1}f}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def vector_instructions() -> list[str]:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    kinds = {"AVX2": {"avx2"}, "AVX-512": {"avx512f"}, "VNNI": {"avx512_vnni", "avx_vnni"}}
    return [name for name, any_of in kinds.items() if any_of & flags]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    today = datetime.datetime.now(datetime.UTC).date()
    return f"{output_of(JITNEY, '--version')} on {CORES} cores of {processor}, {today}"
