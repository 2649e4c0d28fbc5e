"""Fills each block of docs/performance.md, between its markers, from the results."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from tools.bench.pictures import PICTURE_WORKLOADS
from tools.bench.report.charts import draw_floods, draw_throughput
from tools.bench.report.python_models import python_models
from tools.bench.report.targets import PICTURES_TARGET, targets, verdict
from tools.bench.report.wording import mebibytes, percent, ranged, rate_ratio, ratio, typical_rate
from tools.bench.rounds import NO_SERVER, rates
from tools.bench.servers.launchers import DEFAULTS, PEERS, TUNED
from tools.bench.steps.duels import TRITON
from tools.bench.steps.flood import END, FLOOD_END, Flood, share_of_peak
from tools.bench.steps.saturation import SHARES, TOLERANCE
from tools.bench.steps.shared_memory import SHARED, SOCKET
from tools.bench.steps.targets import RACES
from tools.bench.texts import TEXT_WORKLOADS
from tools.bench.workloads import WORKLOADS
from tools.harness.measuring import duration, table
from tools.harness.paths import ROOT

PAGE = ROOT / "docs/performance.md"
BLOCK = re.compile(r"<!-- (\w+) -->.*?<!-- /\1 -->", re.DOTALL)
CHARTED = ["resnet18", "cross-encoder", "minilm-int8", "tiny", "mlp"]

Result = dict[str, Any]


def write_report(results: Result) -> None:
    PAGE.write_text(filled(PAGE.read_text(), results))
    draw_throughput({RACES[name].workload.title: results["targets"][name]["saturated"] for name in CHARTED})
    draw_floods(results["overload"]["flood"]["runs"])


def filled(page: str, results: Result) -> str:
    return BLOCK.sub(lambda it: f"<!-- {it[1]} -->\n{BLOCKS[it[1]](results)}\n<!-- /{it[1]} -->", page)


def column(runs: list[Result], key: str) -> list[Any]:
    return [run[key] for run in runs]


def machines(result: Result) -> Iterator[str]:
    if "machine" in result:
        yield result["machine"]
    for part in result.values():
        if isinstance(part, dict):
            yield from machines(part)


def machine(results: Result) -> str:
    parts = {
        "the targets": results["targets"],
        **{f"{it.title} against other servers": results["measured"][name] for name, it in WORKLOADS.items()},
        "images, tiny's lone caller and start-up": results["duels"],
        "Python models and pipelines": results["python"],
        "shared memory": results["shared-memory"],
        "memory": results["memory"],
        "the batcher's CPU time": results["micro"],
        "embeddings": results["embeddings"],
        "pictures": results["pictures"],
        "the saturation gauge": results["saturation"],
        "defaults against tuning": results["defaults"],
        "overload": results["overload"],
        "growth": results["growth"],
        "the load generator": results["harness"],
    }
    titles = defaultdict(list)
    for title, part in parts.items():
        for found in set(machines(part)):
            titles[found].append(title)
    # The setting that most parts share needs no list.
    usual = max(sorted(titles), key=lambda it: len(titles[it]))
    others = (f"- {it}: {'; '.join(titles[it])}." for it in sorted(titles) if it != usual)
    return "\n".join([*others, f"- {usual}: {'the rest' if len(titles) > 1 else 'all'}."])


def peers(results: Result) -> str:
    measured, duels = results["measured"], results["duels"]
    rows = {}
    for name, workload in WORKLOADS.items():
        # The table of targets has the peers that it raced, so only the others are shown here.
        raced = results["targets"].get(name, {}).get("saturated", {})
        if TRITON not in raced:
            runs = measured[name]["rest"]
            rows[workload.title] = {it: runs[it] for it in (DEFAULTS, TRITON)} if "mosec" in raced else runs
    rows |= {f"{name}, gRPC": measured[name]["grpc"] for name in ("tiny", "mlp")}
    rows |= {name: duel["runs"] for name, duel in duels.items() if name.startswith("image")}

    def line(title: str, runs: Result) -> list[str]:
        ours, against_other = runs[DEFAULTS], ""
        if others := [name for name in PEERS if name in runs and name != TRITON]:
            best = max(others, key=lambda name: median(rates(runs[name])))
            against_other = f"{best}: {rate_ratio(ours, runs[best])}"
        return [title, typical_rate(ours), rate_ratio(ours, runs[TRITON]), against_other]

    headings = ["Workload", "Requests/s", "Against Triton", "Against the fastest other peer"]
    return table(headings, (line(*row) for row in rows.items()))


def costs(results: Result) -> str:
    duels, minilm = results["duels"], results["measured"]["minilm"]["rest"]
    tiny, memory = results["measured"]["tiny"]["rest"], results["memory"]["bytes"]
    cpu = {name: column(tiny[name], "server_cpu_seconds_per_request") for name in (DEFAULTS, TRITON)}
    lone = {name: column(runs, "p50_seconds") for name, runs in duels["one caller"]["runs"].items()}
    times = {
        "tiny, CPU time per request": cpu,
        "tiny, a lone caller's median latency": lone,
        "tiny, from start to first answer": duels["start"],
    }
    lines = [
        [title, ranged(it[DEFAULTS], duration), f"Triton: {ratio(it[DEFAULTS], it[TRITON])}"]
        for title, it in times.items()
    ]
    alone = rate_ratio(minilm[DEFAULTS], minilm[NO_SERVER])
    workers = ratio(memory["4 workers"], memory["1 worker"])
    task = results["micro"]["seconds"]["CPU per task"]["1,000 in flight"]
    lines += [
        ["MiniLM, requests/s", typical_rate(minilm[DEFAULTS]), f"No server: {alone}"],
        ["MiniLM, memory (PSS)", ranged(memory["defaults"], mebibytes), ""],
        [
            "The same with 4 workers of one thread",
            ranged(memory["4 workers"], mebibytes),
            f"1 worker: {workers}",
        ],
        ["The batcher's CPU time per task, from Criterion", duration(task), ""],
    ]
    return table(["Figure", "Jitney", "Against"], lines)


def shared_memory(results: Result) -> str:
    def line(title: str, seconds: Result) -> list[str]:
        return [title, ranged(seconds[SHARED], duration), ratio(seconds[SHARED], seconds[SOCKET])]

    lines = (line(*it) for it in results["shared-memory"]["p50_seconds"].items())
    return table(["Workload", "Median latency", "Against the socket"], lines)


def growth(results: Result) -> str:
    def line(title: str, sizes: Result) -> list[str]:
        least, *_, most = sizes
        peak = max(column(sizes[most], "resident_bytes"))
        return [title, f"{least} to {most}", rate_ratio(sizes[most], sizes[least]), mebibytes(peak)]

    lines = (line(*series) for series in results["growth"]["series"].items())
    return table(["What grows", "Size", "Requests/s", "Peak memory"], lines)


def embeddings(results: Result) -> str:
    rivals = ["Infinity", "mosec", NO_SERVER]

    def line(title: str, runs: Result) -> list[str]:
        ours = runs[DEFAULTS]
        return [title, typical_rate(ours), *(rate_ratio(ours, runs[name]) for name in rivals)]

    lines = (line(it.title, results["embeddings"]["workloads"][it.name]["runs"]) for it in TEXT_WORKLOADS)
    return table(["Workload", "Texts/s", "Against Infinity", "Against mosec", "Against no server"], lines)


def pictures(results: Result) -> str:
    def line(title: str, runs: Result) -> list[str]:
        ours, target = runs[DEFAULTS], verdict(PICTURES_TARGET, runs, DEFAULTS, ["mosec"])
        return [title, typical_rate(ours), rate_ratio(ours, runs["mosec"]), target]

    lines = (line(it.title, results["pictures"]["workloads"][it.name]["runs"]) for it in PICTURE_WORKLOADS)
    return table(["Model", "Pictures/s", "Against mosec", "Target"], lines)


def saturation(results: Result) -> str:
    def cell(it: Result) -> str:
        is_near = abs(it["gauge"] - it["truth"]) <= TOLERANCE
        return f"{it['gauge']:.0%} at {it['truth']:.0%}{'' if is_near else ', missed'}"

    readings = results["saturation"]["readings"]
    lines = ([WORKLOADS[name].title, *map(cell, each)] for name, each in readings.items())
    return table(["Model", *(f"Aiming at {share:.0%}" for share in SHARES)], lines)


def interference(results: Result) -> str:
    titles = {
        "nothing": "Nothing",
        "bulk": "2,000 texts in one request",
        "prose": "10 MB of prose, repeatedly",
        "word": "One word of 10 MB, repeatedly",
    }

    def line(name: str) -> list[str]:
        latencies = column(results["embeddings"]["interference"][name], "latency_seconds")
        typical, longest = column(latencies, "median"), column(latencies, "longest")
        return [titles[name], ranged(typical, duration), duration(max(longest))]

    return table(["The other caller sends", "Median latency", "Longest"], map(line, titles))


def defaults(results: Result) -> str:
    def line(name: str, result: Result) -> list[str]:
        closed = (rate_ratio(it["runs"][DEFAULTS], it["runs"][TUNED]) for it in result["closed"])
        ours, best = (column(result["half"]["runs"][side], "p99_seconds") for side in (DEFAULTS, TUNED))
        return [WORKLOADS[name].title, *closed, ratio(ours, best)]

    headings = ["Workload", "Rate, 1 connection", "8 connections", "64 connections", "p99 at half load"]
    return table(headings, (line(*it) for it in results["defaults"].items()))


def flood(results: Result) -> str:
    floods = results["overload"]["flood"]["runs"]

    def line(title: str, value: Callable[[Flood], float], show: Callable[[float], str]) -> list[str]:
        return [title, *(ranged(list(map(value, runs)), show) for runs in floods.values())]

    def recovery(run: Flood) -> float:
        return math.inf if run["recovery_seconds"] is None else run["recovery_seconds"]

    def show_recovery(seconds: float) -> str:
        return f"over {END - FLOOD_END - 1} s" if math.isinf(seconds) else f"{seconds:.1f} s"

    lines = [
        line("Goodput, of its own peak", share_of_peak, percent),
        line("p99 of admitted requests", lambda run: run["p99_seconds"], duration),
        line("Refused", lambda run: run["requests"]["refused"] / run["requests"]["sent"], percent),
        line("Growth in memory", lambda run: run["most_bytes"] / run["bytes_before"] - 1, percent),
        line("Back to normal after", recovery, show_recovery),
    ]
    return table(["", *floods], lines)


def overload(results: Result) -> str:
    long_flood, deadline, neighbour, idle = (
        results["overload"][name] for name in ("no-flags", "deadline", "neighbour", "idle")
    )
    requests = long_flood["requests"]
    share = {outcome: percent(count / requests["sent"]) for outcome, count in requests.items()}

    def answered(answers: list[Result]) -> str:
        statuses = " or ".join(map(str, sorted(set(column(answers, "status")))))
        return f"{statuses} after {ranged(column(answers, 'seconds'), duration)}"

    def longest(key: str) -> list[float]:
        return column(column(neighbour["runs"], key), "max")

    long_run = duration(median(deadline["long_run_seconds"]))
    lines = [
        f"With no flags, in one flood of 50 s, {share['ok']} of requests were answered,"
        f" {share['refused']} were refused, {share['timed_out']} timed out and {share['failed']} failed."
        f" A refusal took {ranged(long_flood['refusal_seconds'], duration)}.",
        f"With a deadline of 150 ms, a request behind a run of {long_run} got {answered(deadline['behind'])}."
        f" The long request itself got {answered(deadline['running'])}.",
        "While 256 connections kept MiniLM's queue full, tiny's longest wait in the same pool was"
        f" {ratio(longest('queue_seconds'), longest('batch_seconds'))} MiniLM's longest batch.",
        f"An idle server used {idle['cpu_seconds'] * 1000:.0f} ms of CPU time in 5 s.",
    ]
    return "\n".join(f"- {line}" for line in lines)


def generator(results: Result) -> str:
    lines = []
    for runs in results["harness"]["cost"]:
        (wrk_command, wrk), *ours = (
            (name, column(it, "cpu_seconds_per_request")) for name, it in runs.items()
        )
        lines += [
            [
                f"CPU per request, `{name.removeprefix('jitney loadtest ')}`",
                ranged(it, duration),
                f"`{wrk_command}`: {ratio(it, wrk)}",
            ]
            for name, it in ours
        ]
    agreement = results["harness"]["agreement"]
    found, expected = agreement["jitney loadtest"], agreement["perf_analyzer"]
    lines.append(
        [
            "Triton's requests/s on MiniLM",
            typical_rate(found),
            f"`perf_analyzer`: {rate_ratio(found, expected)}",
        ]
    )
    return table(["Figure", "`jitney loadtest`", "Against"], lines)


BLOCKS: dict[str, Callable[[Result], str]] = {
    block.__name__: block
    for block in (
        machine,
        targets,
        python_models,
        peers,
        costs,
        shared_memory,
        growth,
        embeddings,
        interference,
        pictures,
        saturation,
        defaults,
        flood,
        overload,
        generator,
    )
}
