"""Writes the embeddings step into docs/embeddings-performance.md, and judges each target."""

from statistics import median
from typing import Any

from tools.bench.report.page import fill, machines, ratio, verdict
from tools.bench.rounds import NO_SERVER, rates
from tools.bench.servers.embedding_launchers import CANDIDATES
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.steps.interference import BULK_TEXTS, HUGE_BYTES
from tools.bench.texts import SENTENCES, TEXT_WORKLOADS
from tools.harness.measuring import duration, number, ratios, table
from tools.harness.paths import ROOT

PAGE = ROOT / "docs" / "embeddings-performance.md"
CONTENDERS = [DEFAULTS, *CANDIDATES, NO_SERVER]
OTHER_CALLERS = {
    "nothing": "Nothing",
    "bulk": f"{BULK_TEXTS:,} texts in one request",
    "prose": f"{HUGE_BYTES // 10**6} MB of prose, repeatedly",
    "word": f"One word of {HUGE_BYTES // 10**6} MB, repeatedly",
}
LEAST_OF_NO_SERVER = 0.85
MOST_BATCHES = 2

Result = dict[str, Any]


def write_embeddings_report(result: Result) -> None:
    if not result:
        return
    measured = {it.title: result["workloads"][it.name] for it in TEXT_WORKLOADS}
    throughput = (
        [title, *(number(median(rates(it["runs"][name]))) for name in CONTENDERS)]
        for title, it in measured.items()
    )
    settings = ([title, *(it["settings"][name] for name in CONTENDERS[1:])] for title, it in measured.items())
    difference = max(value for it in measured.values() for value in it["differences"].values())
    tokens = result["tokens"]
    blocks = {
        "machine": machines([result]),
        "throughput": table(["Texts/s", *CONTENDERS], throughput),
        "targets": targets_table(measured),
        "interference": interference_table(result["interference"]),
        "batches": batches_sentence(result["interference"]["bulk"]),
        "texts": (
            f"The {SENTENCES:,} sentences from Python {result['python']} have {tokens['least']} to "
            f"{tokens['most']} tokens, with a median of {tokens['median']}.\n"
            f"No element of a peer's vectors differed from Jitney's by more than {difference:.1e}."
        ),
        "settings": table(["Workload", *CONTENDERS[1:]], settings),
    }
    fill(PAGE, blocks)


def targets_table(measured: dict[str, Result]) -> str:
    lines = []
    for title, it in measured.items():
        each = {name: rates(runs) for name, runs in it["runs"].items()}
        for rival in CONTENDERS[1:]:
            share = median(ratios(each[DEFAULTS], each[rival]))
            is_limit = rival == NO_SERVER
            goal = f"≥ {LEAST_OF_NO_SERVER}×" if is_limit else "> 1×"
            is_met = share >= LEAST_OF_NO_SERVER if is_limit else share > 1
            lines.append([title, rival, ratio(each[DEFAULTS], each[rival]), f"{goal}: {verdict(is_met)}"])
    return table(["Workload", "Against", "Ratio", "Target"], lines)


def interference_table(others: dict[str, list[Result]]) -> str:
    def cells(runs: list[Result], key: str) -> list[str]:
        typical, longest = median(it[key]["median"] for it in runs), max(it[key]["longest"] for it in runs)
        return [duration(typical), duration(longest)]

    lines = (
        [title, *cells(others[name], "latency_seconds"), *cells(others[name], "queue_seconds")]
        for name, title in OTHER_CALLERS.items()
    )
    headings = ["Median latency", "Longest latency", "Median queue time", "Longest queue time"]
    return table(["The other caller sends", *headings], lines)


def batches_sentence(runs: list[Result]) -> str:
    typical = median(run["queue_seconds"]["median"] / run["mean_batch_seconds"] for run in runs)
    longest = max(run["queue_seconds"]["longest"] / run["mean_batch_seconds"] for run in runs)
    batch = duration(median(run["mean_batch_seconds"] for run in runs))
    return (
        f"Beside the {BULK_TEXTS:,} texts, a batch took {batch} on average. Of "
        f"{sum(run['texts'] for run in runs)} single texts, the median queued for {typical:.2f} of that,\n"
        f"and the slowest for {longest:.2f}. "
        f"The target is at most {MOST_BATCHES}: {verdict(longest <= MOST_BATCHES)}."
    )
