"""Writes the results into docs/performance.md, between its markers, and draws the chart."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tools.bench.generators import Run
from tools.bench.rounds import NO_SERVER, rates
from tools.bench.servers.launchers import DEFAULTS, LAUNCHERS, PEERS, TUNED
from tools.bench.steps.peers import EMPTY_HANDLER, SEARCHED
from tools.bench.workloads import WORKLOADS
from tools.harness.measuring import duration, number, ratios, table
from tools.harness.paths import ROOT

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"
GREY = "#6e7781"

# For each workload's title, each contender's runs.
Rows = dict[str, dict[str, list[Run]]]


def write_report(results: dict[str, Any]) -> None:
    measured = {
        load.title: results["measured"][name]
        for name, load in WORKLOADS.items()
        if name in results["measured"]
    }
    harness = results["harness"]
    blocks: dict[str, str] = {}
    if measured:
        rest, grpc = (
            {title: it[protocol] for title, it in measured.items()} for protocol in ("rest", "grpc")
        )
        settings = [[title, *(it["settings"][name] for name in SEARCHED)] for title, it in measured.items()]
        blocks |= {
            "rest": throughput_table(rest, [*LAUNCHERS, NO_SERVER, EMPTY_HANDLER]),
            "grpc": throughput_table(grpc, list(next(iter(grpc.values())))),
            "cpu": cpu_table({"REST": rest, "gRPC": grpc}),
            "ratios": ratio_table({"REST": rest, "gRPC": grpc}),
            "settings": table(["Workload", *SEARCHED], settings),
        }
        draw_chart(rest)
    if harness:
        blocks |= {"cost": cost_table(harness["cost"]), "agreement": agreement_table(harness["agreement"])}
    fill(PAGE, blocks)


def fill(page: Path, blocks: dict[str, str]) -> None:
    def replace(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n{blocks[name]}\n<!-- /{name} -->" if name in blocks else match[0]

    page.write_text(re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", replace, page.read_text(), flags=re.DOTALL))


def machines(results: Iterable[dict[str, Any]]) -> str:
    return f"Measured with {'; '.join(sorted({result['machine'] for result in results}))}."


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def throughput_table(rows: Rows, names: list[str]) -> str:
    def cells(runs: dict[str, list[Run]]) -> list[str]:
        return [number(median(rates(runs[name]))) if name in runs else "" for name in names]

    return table(["Requests/s", *names], ([title, *cells(runs)] for title, runs in rows.items()))


def cpu_table(protocols: dict[str, Rows]) -> str:
    def cell(runs: list[Run]) -> str:
        costs = [cost for run in runs if (cost := run.get("server_cpu_seconds_per_request"))]
        return duration(median(costs)) if costs else ""

    lines = [
        [f"{title}, {protocol}", *(cell(runs.get(name, [])) for name in LAUNCHERS)]
        for protocol, rows in protocols.items()
        for title, runs in rows.items()
    ]
    return table(["CPU per request", *LAUNCHERS], lines)


def ratio_table(protocols: dict[str, Rows]) -> str:
    lines = []
    for protocol, rows in protocols.items():
        for title, runs in rows.items():
            _, peer = max((median(rates(runs[name])), name) for name in PEERS if name in runs)
            cells = [ratio(rates(runs[name]), rates(runs[peer])) for name in (DEFAULTS, TUNED)]
            lines.append([f"{title}, {protocol}", peer, *cells])
    return table(["Workload", "Best peer", DEFAULTS, TUNED], lines)


def cost_table(groups: list[dict[str, list[Run]]]) -> str:
    lines = []
    for runs in groups:
        costs = {name: [run["cpu_seconds_per_request"] * 1e6 for run in each] for name, each in runs.items()}
        wrk = next(iter(costs.values()))
        for name, cost in costs.items():
            against_wrk = "" if cost is wrk else ratio(cost, wrk)
            lines.append(
                [f"`{name}`", number(median(rates(runs[name]))), f"{number(median(cost))} µs", against_wrk]
            )
    return table(["Generator", "Requests/s", "CPU per request", "Against wrk"], lines)


def agreement_table(runs: dict[str, list[Run]]) -> str:
    theirs = runs["perf_analyzer"]
    lines = [
        [
            f"`{name}`",
            ", ".join(map(number, rates(each))),
            "" if each is theirs else ratio(rates(each), rates(theirs)),
        ]
        for name, each in runs.items()
    ]
    return table(["Generator", "Requests/s in each round", "Against perf_analyzer"], lines)


def ratio(ours: list[float], theirs: list[float]) -> str:
    each = ratios(ours, theirs)
    return f"{median(each):.2f}× ({min(each):.2f} to {max(each):.2f})"


def draw_chart(rows: Rows) -> None:
    figure = new_figure(2.0 * len(rows) + 1.2, 2.6)
    figure.supxlabel("Requests per second over REST: the median and range of the rounds", color=GREY, size=9)
    names = list(LAUNCHERS)
    colors = ["#b4bcc6" if name in PEERS else "#0072b2" for name in names]
    panels = figure.subplots(1, len(rows), sharey=True, squeeze=False)[0]
    for panel, (title, runs) in zip(panels, rows.items(), strict=True):
        each = [rates(runs[name]) for name in names]
        panel.barh(names, list(map(median, each)), color=colors)
        panel.hlines(names, list(map(min, each)), list(map(max, each)), color="#1c2127", linewidth=1)
        for name, values in zip(names, each, strict=True):
            panel.annotate(
                number(median(values)), (max(values), name), (3, 0), textcoords="offset points", va="center"
            )
        panel.set(xticks=[], xlim=(0, 1.4 * max(map(max, each))))
        panel.set_title(title, loc="left", weight="bold", size=9)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    save_figure(figure, CHART)


def new_figure(width: float, height: float) -> Figure:
    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "jitney", "font.size": 9})
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})
