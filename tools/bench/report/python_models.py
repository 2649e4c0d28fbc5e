"""The table of Python functions and pipelines against their targets."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from tools.bench.python_models.contests import CONTESTS, Contest
from tools.bench.report.wording import central, ranged, ratio
from tools.bench.servers.launchers import DEFAULTS
from tools.harness.measuring import duration, ratios, table

Result = dict[str, Any]


def lines(contest: Contest, result: Result) -> Iterator[list[str]]:
    key = "p50_seconds" if contest.is_of_latency else "requests_per_second"
    figures = {name: [run[key] for run in runs] for name, runs in result["runs"].items()}
    ours = figures[DEFAULTS]
    shown = (
        ranged(central(ours), duration) if contest.is_of_latency else f"{ranged(central(ours))} requests/s"
    )
    for rival, target in contest.targets.items():
        found = round(median(ratios(ours, figures[rival])), 2)
        bound, is_met = (
            ("At most", found <= target) if contest.is_of_latency else ("At least", found >= target)
        )
        verdict = f"{bound} {target:g}×, {'met' if is_met else 'missed'}"
        yield [contest.workload.title, shown, f"{rival}: {ratio(ours, figures[rival])}", verdict]


def python_models(results: Result) -> str:
    measured = results["python"]
    rows = [line for name, it in CONTESTS.items() if name in measured for line in lines(it, measured[name])]
    return table(["Workload", "Jitney", "Against", "Target"], rows)
