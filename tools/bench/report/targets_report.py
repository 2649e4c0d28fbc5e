"""Judges each speed target, and writes the tables of the duels, growth and micro steps."""

from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

from tools.bench.generators import Run
from tools.bench.report.page import PAGE, fill, machines, ratio, verdict
from tools.bench.rounds import NO_SERVER, rates
from tools.bench.servers.launchers import DEFAULTS, PEERS
from tools.bench.steps.duels import TRITON
from tools.harness.measuring import duration, number, ratios, table

Result = dict[str, Any]


class Target(NamedTuple):
    title: str
    ours: str
    rival: str
    result: str
    goal: str
    is_met: bool


def write_targets_report(results: Result) -> None:
    measured, duels, growth, micro = (results[step] for step in ("measured", "duels", "growth", "micro"))
    blocks = {}
    if steps := [step for step in (*measured.values(), results["harness"], duels, growth, micro) if step]:
        blocks["machine"] = machines(steps)
    if {"tiny", "mlp", "minilm"} <= measured.keys() and duels and micro:
        rows = ([*it[:-2], f"{it.goal}: {verdict(it.is_met)}"] for it in targets(measured, duels, micro))
        blocks["targets"] = table(["Workload", "Jitney", "Against", "Ratio", "Target"], rows)
        size = mebibytes(duels["memory"]["defaults"])
        blocks["memory"] = (
            f"With the default [session for lone callers](scheduling.md#threads), MiniLM takes {size}."
        )
    if growth:
        blocks["growth"] = growth_table(growth["series"])
    if micro:
        blocks["micro"] = micro_table(micro["seconds"])
    fill(PAGE, blocks)


def targets(measured: Result, duels: Result, micro: Result) -> Iterator[Target]:
    def best_peer(runs: Result) -> str:
        return max(PEERS, key=lambda name: median(rates(runs[name])))

    tiny, mlp, minilm = (measured[name]["rest"] for name in ("tiny", "mlp", "minilm"))
    yield faster("tiny, JSON", tiny, best_peer(tiny), 3)
    yield faster("mlp, JSON", mlp, best_peer(mlp), 2)
    yield faster("MiniLM, binary", minilm, NO_SERVER, 0.95)
    yield faster("MiniLM, binary", minilm, best_peer(minilm), 1)
    yield faster("tiny, gRPC", measured["tiny"]["grpc"], TRITON, 2)
    for name, least in [("image, JSON", 5), ("image, binary", 1.5), ("image, gRPC", 1.5)]:
        yield faster(name, duels[name]["runs"], TRITON, least)

    medians = {
        name: [run["p50_seconds"] for run in runs] for name, runs in duels["one caller"]["runs"].items()
    }
    yield quicker("tiny, one caller's median", medians, 0.5)
    yield quicker("tiny, start to first answer", duels["start"], 1)

    one, four = duels["memory"]["1 worker"], duels["memory"]["4 workers"]
    sizes = mebibytes(four), f"1 worker: {mebibytes(one)}"
    yield Target(
        "MiniLM's PSS, 4 workers", *sizes, ratio(four, one), "≤ 1.4×", median(ratios(four, one)) <= 1.4
    )
    task = micro["seconds"]["CPU per task"]["1,000 in flight"]
    yield Target("The batcher's CPU per task", duration(task), "", "", "< 1 µs", task < 1e-6)


def faster(title: str, runs: dict[str, list[Run]], rival: str, least: float) -> Target:
    def describe(each: list[Run]) -> str:
        costs = [cost for run in each if (cost := run.get("server_cpu_seconds_per_request"))]
        return f"{number(median(rates(each)))}/s" + (f" at {duration(median(costs))}" if costs else "")

    ours, theirs = rates(runs[DEFAULTS]), rates(runs[rival])
    figures = describe(runs[DEFAULTS]), f"{rival}: {describe(runs[rival])}", ratio(ours, theirs)
    return Target(title, *figures, f"≥ {least}×", median(ratios(ours, theirs)) >= least)


def quicker(title: str, seconds: dict[str, list[float]], most: float) -> Target:
    ours, theirs = seconds[DEFAULTS], seconds[TRITON]
    figures = duration(median(ours)), f"{TRITON}: {duration(median(theirs))}", ratio(ours, theirs)
    return Target(title, *figures, f"≤ {most}×", median(ratios(ours, theirs)) <= most)


def mebibytes(sizes: list[float]) -> str:
    return f"{number(median(sizes) / 2**20)} MiB"


def growth_table(series: dict[str, Result]) -> str:
    lines = []
    for title, sizes in series.items():
        usual = next(iter(sizes.values()))
        for size, runs in sizes.items():
            lines.append(
                [
                    title if runs is usual else "",
                    size,
                    number(median(rates(runs))),
                    "" if runs is usual else ratio(rates(runs), rates(usual)),
                    duration(median(run["server_cpu_seconds_per_request"] for run in runs)),
                    mebibytes([max(run["resident_bytes"] for run in runs)]),
                ]
            )
    return table(
        ["What grows", "Size", "Requests/s", "Against the first", "CPU per request", "Peak memory"], lines
    )


def micro_table(groups: dict[str, dict[str, float]]) -> str:
    lines = [
        [f"{group}: {name}", duration(seconds)]
        for group, each in groups.items()
        for name, seconds in each.items()
    ]
    most = 1 / groups["Time per task"]["every core calling"]
    return (
        f"{table(['Benchmark', 'Median'], lines)}\n\n"
        f"So with a caller and a worker on every core, one pool's lock passes {number(most)} tasks a second."
    )
