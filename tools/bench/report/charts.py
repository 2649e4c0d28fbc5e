"""The two charts of the performance page."""

import math
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from tools.bench.generators import Run
from tools.bench.rounds import rates
from tools.bench.servers.launchers import LAUNCHERS, PEERS
from tools.bench.steps.flood import (
    END,
    FLOOD,
    FLOOD_END,
    FLOOD_START,
    STEP_SECONDS,
    TARGET_SECONDS,
    TARGETED,
    Flood,
    share_of_peak,
)
from tools.harness.measuring import number
from tools.harness.paths import ROOT

GREY = "#6e7781"


def draw_throughput(rows: dict[str, dict[str, list[Run]]]) -> None:
    figure = new_figure(2.0 * len(rows) + 1.2, 2.6)
    figure.supxlabel("Requests per second over REST: the median and range of the rounds", color=GREY, size=9)
    shown = [name for name in LAUNCHERS if any(name in runs for runs in rows.values())]
    panels = figure.subplots(1, len(rows), sharey=True, squeeze=False)[0]
    for panel, (title, runs) in zip(panels, rows.items(), strict=True):
        names = [name for name in shown if name in runs]
        colors = ["#b4bcc6" if name in PEERS else "#0072b2" for name in names]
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
    save_figure(figure, "performance.svg")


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
    save_figure(figure, "overload.svg")


def new_figure(width: float, height: float) -> Figure:
    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "jitney", "font.size": 9})
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, name: str) -> None:
    figure.savefig(ROOT / "docs" / name, metadata={"Date": None, "Creator": None})
