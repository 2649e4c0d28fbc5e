"""Writes the defaults and overload steps into docs/scheduling-performance.md, and judges each target."""

import math
from collections.abc import Callable
from statistics import median
from typing import Any

from tools.bench.report.page import GREY, fill, machines, new_figure, ratio, save_figure, verdict
from tools.bench.rounds import rates
from tools.bench.servers.launchers import DEFAULTS, TUNED
from tools.bench.steps.flood import (
    END,
    FLOOD,
    FLOOD_END,
    FLOOD_START,
    STEP_SECONDS,
    TARGET_SECONDS,
    TARGETED,
    Flood,
)
from tools.bench.steps.overload import DEADLINE_SECONDS, IDLE_SECONDS
from tools.bench.workloads import WORKLOADS
from tools.harness.measuring import duration, number, ratios, table
from tools.harness.paths import ROOT

PAGE = ROOT / "docs" / "scheduling-performance.md"
CHART = PAGE.with_suffix(".svg")

TICK_SECONDS = 0.01
Result = dict[str, Any]


def write_scheduling_report(results: Result) -> None:
    defaults = {
        it.title: results["defaults"][name] for name, it in WORKLOADS.items() if name in results["defaults"]
    }
    overload = results["overload"]
    blocks = {name.replace("-", "_"): SCENARIO_BLOCKS[name](result) for name, result in overload.items()}
    if defaults:
        blocks |= {"throughput": throughput_table(defaults), "latency": latency_table(defaults)}
    if blocks:
        blocks["machine"] = machines([*defaults.values(), *overload.values()])
    if "flood" in overload:
        draw_floods(overload["flood"]["runs"])
    fill(PAGE, blocks)


def throughput_table(defaults: dict[str, Result]) -> str:
    def line(title: str, load: Result) -> list[str]:
        ours, best = (rates(load["runs"][name]) for name in (DEFAULTS, TUNED))
        figures = [number(median(best)), number(median(ours)), ratio(ours, best)]
        return [
            title,
            str(load["connections"]),
            load["best"],
            *figures,
            verdict(median(ratios(ours, best)) >= 0.95),
        ]

    headings = [
        "Workload",
        "Connections",
        "Best point",
        "Its requests/s",
        "Defaults",
        "Ratio",
        "At least 0.95×",
    ]
    return table(headings, (line(title, load) for title, it in defaults.items() for load in it["closed"]))


def latency_table(defaults: dict[str, Result]) -> str:
    def line(title: str, half: Result) -> list[str]:
        ours, best = ([run["p99_seconds"] for run in half["runs"][name]] for name in (DEFAULTS, TUNED))
        figures = [duration(median(best)), duration(median(ours)), ratio(ours, best)]
        return [
            title,
            number(half["rate"]),
            half["best"],
            *figures,
            verdict(median(ratios(ours, best)) <= 1.2),
        ]

    headings = ["Workload", "Requests/s", "Best point", "Its p99", "Defaults", "Ratio", "At most 1.2×"]
    return table(headings, (line(title, it["half"]) for title, it in defaults.items()))


def flood_table(result: Result) -> str:
    def line(
        title: str,
        value: Callable[[Flood], float],
        show: Callable[[float], str],
        goal: str = "",
        is_met: Callable[[float], bool] | None = None,
    ) -> list[str]:
        values = {name: list(map(value, runs)) for name, runs in result["runs"].items()}
        judged = f"{goal}: {verdict(is_met(median(values[TARGETED])))}" if is_met else ""
        return [title, *(with_range(each, show) for each in values.values()), judged]

    def recovery(run: Flood) -> float:
        return math.inf if run["recovery_seconds"] is None else run["recovery_seconds"]

    def show_recovery(seconds: float) -> str:
        return f"over {END - FLOOD_END - 1} s" if math.isinf(seconds) else f"{seconds:.1f} s"

    def share(run: Flood, *outcomes: str) -> float:
        return sum(run["requests"][outcome] for outcome in outcomes) / run["requests"]["sent"]

    lines = [
        line("Peak, requests/s", lambda run: run["peak_per_second"], number),
        line("Goodput, requests/s", lambda run: run["requests_per_second"], number),
        line("Goodput against peak", share_of_peak, percent, "At least 90%", lambda it: it >= 0.9),
        line(
            "p99 of admitted requests",
            lambda run: run["p99_seconds"],
            duration,
            f"At most {duration(TARGET_SECONDS)}",
            lambda it: it <= TARGET_SECONDS,
        ),
        line("Refused", lambda run: share(run, "refused"), percent),
        line("Timed out or failed", lambda run: share(run, "timed_out", "failed"), percent),
        line("Memory before, MiB", lambda run: run["bytes_before"] / 2**20, number),
        line(
            "Its growth in the flood",
            lambda run: run["most_bytes"] / run["bytes_before"] - 1,
            percent,
            "At most 10%",
            lambda it: it <= 0.1,
        ),
        line("Back to normal after", recovery, show_recovery, "At most 2 s", lambda it: it <= 2),
        ["Settings", *(result["settings"].get(name, "") for name in result["runs"]), ""],
    ]
    chart = f"![Latency and goodput before, during and after the flood]({CHART.name})"
    return f"{chart}\n\n{table(['', *result['runs'], 'Target for Jitney'], lines)}"


def no_flags_table(result: Result) -> str:
    requests, refusals = result["requests"], result["refusal_seconds"]
    shares = {outcome: count / requests["sent"] for outcome, count in requests.items()}
    times = (
        f"median {duration(median(refusals))}, slowest {duration(max(refusals))}" if refusals else "none seen"
    )
    is_quick = max(refusals, default=math.inf) <= 0.1
    lines = [
        ["200", percent(shares["ok"]), ""],
        ["503", percent(shares["refused"]), ""],
        [
            "504, or no answer in 60 s",
            percent(shares["timed_out"]),
            f"Under 1%: {verdict(shares['timed_out'] < 0.01)}",
        ],
        ["Other failures", percent(shares["failed"]), f"None: {verdict(not requests['failed'])}"],
        [f"Time to a 503, of {len(refusals)}", times, f"At most 100 ms: {verdict(is_quick)}"],
    ]
    return table([f"At {number(result['rate'])} requests/s", "Result", "Target"], lines)


def deadline_table(result: Result) -> str:
    limit = DEADLINE_SECONDS + 0.02

    def line(title: str, answers: list[Result]) -> list[str]:
        statuses, times = {it["status"] for it in answers}, [it["seconds"] for it in answers]
        is_met = statuses <= {503, 504} and max(times) <= limit
        return [title, ", ".join(map(str, sorted(statuses))), with_range(times, duration), verdict(is_met)]

    run = f"a run of {duration(median(result['long_run_seconds']))}"
    lines = [
        line(f"One row, behind {run}", result["behind"]),
        line("That run's own request", result["running"]),
    ]
    return table(["The deadline is on", "Status", "Answered after", f"All within {duration(limit)}"], lines)


def neighbour_table(result: Result) -> str:
    runs = result["runs"]

    def line(title: str, key: str) -> list[str]:
        return [title, *(duration(median(run[key][it] for run in runs)) for it in ("p50", "p99", "max"))]

    lines = [
        line("tiny's latency", "latency_seconds"),
        line("tiny's time in the queue", "queue_seconds"),
        line("One MiniLM batch", "batch_seconds"),
    ]
    waits = [[run[key]["max"] for run in runs] for key in ("queue_seconds", "batch_seconds")]
    errors = sum(run["requests"]["sent"] - run["requests"]["ok"] for run in runs)
    return (
        f"{table(['', 'p50', 'p99', 'Max'], lines)}\n\n"
        f"tiny's longest wait is {ratio(*waits)} MiniLM's longest batch, with {errors} errors. "
        f"At most one batch: {verdict(median(ratios(*waits)) <= 1 and not errors)}."
    )


def idle_sentence(result: Result) -> str:
    used = result["cpu_seconds"]
    return (
        f"Over {IDLE_SECONDS} s it uses {used * 1000:.0f} ms of CPU time. "
        f"At most one clock tick of {TICK_SECONDS * 1000:.0f} ms: {verdict(used <= TICK_SECONDS)}."
    )


SCENARIO_BLOCKS: dict[str, Callable[[Result], str]] = {
    "flood": flood_table,
    "no-flags": no_flags_table,
    "deadline": deadline_table,
    "neighbour": neighbour_table,
    "idle": idle_sentence,
}


def share_of_peak(run: Flood) -> float:
    return run["requests_per_second"] / run["peak_per_second"]


def percent(share: float) -> str:
    return f"{share:.1%}"


def with_range(values: list[float], show: Callable[[float], str]) -> str:
    middle, least, most = map(show, (median(values), min(values), max(values)))
    return middle if least == most else f"{middle} ({least} to {most})"


def draw_floods(floods: dict[str, list[Flood]]) -> None:
    figure = new_figure(8, 4.4)
    latency, goodput = figure.subplots(2, sharex=True)
    for (name, runs), color in zip(floods.items(), ["#0072b2", "#d55e00", "#9aa4af"], strict=True):
        run = sorted(runs, key=share_of_peak)[(len(runs) - 1) // 2]
        times = [(step + 0.5) * STEP_SECONDS for step in range(len(run["goodput"]))]
        style = {"color": color, "zorder": 3 if name == TARGETED else 2}
        latency.plot(times, [1000 * (it or math.nan) for it in run["slowest_seconds"]], label=name, **style)
        goodput.plot(times, run["goodput"], **style)
    latency.axhline(1000 * TARGET_SECONDS, color=GREY, linestyle=":", label="Latency target")
    latency.set(yscale="log", ylabel="Slowest answer, ms")
    latency.yaxis.set_major_formatter("{x:,.0f}")
    goodput.set(xlim=(0, END), ylim=(0, None), ylabel="Answers per second")
    goodput.set_xlabel(f"Seconds. The shaded stretch is offered {FLOOD}× capacity.", color=GREY)
    for panel in (latency, goodput):
        panel.axvspan(FLOOD_START, FLOOD_END, color="#f0f2f4", zorder=0)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    save_figure(figure, CHART)
