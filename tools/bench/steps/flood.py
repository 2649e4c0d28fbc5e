"""Calm, a flood and calm again, on MiniLM: Jitney with a latency target, and Triton.

A level of `jitney loadtest` waits for its last reply, so phases in a row would hide a slow recovery.
Instead one generator keeps the calm rate throughout, and a second adds the rest of the flood.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave
from tools.bench.servers.contender import Contender, serve_jitney, serve_named
from tools.bench.wire import Array
from tools.bench.workloads import WORKLOADS, Settings
from tools.harness.loadtest import Level
from tools.harness.measuring import CORES

MINILM = WORKLOADS["minilm"]
TARGET_SECONDS = 0.25
# Shares of capacity.
CALM, FLOOD = 0.5, 3
# Seconds.
FLOOD_START, FLOOD_END, END = 3, 13, 19
TRIAL_SECONDS = 3
STEP_SECONDS = 0.5

TARGETED, BOUNDED, UNBOUNDED = "Jitney", "Triton, bounded queue", "Triton, default queue"
TRITON = Settings(CORES, 1, 8, 1)
# Triton holds some batches outside its queue, so smaller batches shorten the wait too.
TRITON_BOUNDED = [
    replace(TRITON, max_batch_size=batch, max_queue_size=queue * CORES)
    for batch, queue in [(2, 4), (4, 2), (4, 4), (4, 8), (8, 4), (8, 8)]
]


class Flood(Run):
    """The rate is goodput during the flood."""

    peak_per_second: float
    requests: dict[str, int]
    bytes_before: int
    most_bytes: int
    # None if latency was not yet normal when the run ended.
    recovery_seconds: float | None
    # For each step of time.
    goodput: list[float]
    slowest_seconds: list[float | None]


def share_of_peak(run: Flood) -> float:
    return run["requests_per_second"] / run["peak_per_second"]


def compare_floods(rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        # A server that sheds load would refuse part of a closed loop, so an unlimited twin gives its peak.
        jitney = stack.enter_context(serve_jitney(MINILM))
        triton = stack.enter_context(serve_named("Triton", MINILM, TRITON))
        settings = best_bound(FLOOD * peak(triton))
        bounded = stack.enter_context(serve_named("Triton", MINILM, settings))
        targeted = stack.enter_context(
            serve_jitney(MINILM, f"--latency-target={TARGET_SECONDS * 1000:.0f}ms")
        )
        contenders: dict[str, Callable[[], Flood]] = {
            TARGETED: partial(flood, targeted, jitney),
            BOUNDED: partial(flood, bounded, triton),
        }
        runs = interleave(contenders, rounds)
        # What the first flood added to memory must not become the next one's baseline.
        for each in runs.values():
            for run in each:
                run["bytes_before"] = each[0]["bytes_before"]
        # Once is enough to show it, and its backlog is slow to drain.
        runs[UNBOUNDED] = [flood(triton, triton)]
    return {"settings": {BOUNDED: str(settings), UNBOUNDED: str(TRITON)}, "runs": runs}


def peak(server: Contender) -> float:
    return generators.closed_loop(server, server.workload.connections, 2)["requests_per_second"]


def best_bound(rate: float) -> Settings:
    """The most goodput among those that meet the target, or else the nearest miss."""

    def score(settings: Settings) -> tuple[float, float]:
        with serve_named("Triton", MINILM, settings) as server, server.awake():
            run = generators.open_loop(server.url, MINILM, rate, TRIAL_SECONDS, "--warmup=500ms")
        goodput, p99 = run["goodput_per_second"], run["latency_seconds"]["p99"]
        print(f"  Triton, {settings!s:<28}{goodput:>12,.1f} requests/s, p99 {p99 * 1000:.0f} ms")
        return -max(p99, TARGET_SECONDS), goodput

    return max(TRITON_BOUNDED, key=score)


def flood(server: Contender, twin: Contender) -> Flood:
    capacity = peak(twin)
    send = partial(generators.open_loop, server.url, MINILM)
    flags = ["--warmup=0", "--timeout=60s"]
    with server.awake(), ThreadPoolExecutor() as background:
        calming = background.submit(send, CALM * capacity, END, *flags)
        time.sleep(FLOOD_START)
        seconds = FLOOD_END - FLOOD_START
        flooding = background.submit(send, (FLOOD - CALM) * capacity, seconds, "--seed=1", *flags)
        memory = [server.usage.proportional_bytes()]
        while not flooding.done():
            time.sleep(STEP_SECONDS)
            memory.append(server.usage.proportional_bytes())
        calm, extra = calming.result(), flooding.result()

    steps = np.arange(0, END + STEP_SECONDS, STEP_SECONDS)
    [calm_answers] = np.diff(answered_by(calm, np.array([FLOOD_START, FLOOD_END])))
    answers = answered_by(calm, steps) + answered_by(extra, steps - FLOOD_START)
    return {
        "requests_per_second": extra["goodput_per_second"] + float(calm_answers) / seconds,
        "p99_seconds": extra["latency_seconds"]["p99"],
        "peak_per_second": (capacity + peak(twin)) / 2,
        "requests": extra["requests"],
        "bytes_before": memory[0],
        "most_bytes": max(memory),
        "recovery_seconds": recovery_seconds(calm),
        "goodput": (np.diff(answers) / STEP_SECONDS).tolist(),
        "slowest_seconds": slowest_in_each_step({0: calm, FLOOD_START: extra}),
    }


def answered_by(run: Level, times: Array) -> Array:
    """Good answers up to each time. The timeline goes by sending, so each slice moves by its latency."""
    width = run["timeline"][1]["start_seconds"]
    parts = [part for part in run["timeline"] if part["requests"]["ok"]]
    ends = [part["start_seconds"] + width + part["latency_seconds"]["mean"] for part in parts]
    counts = np.cumsum([0, *(part["requests"]["ok"] for part in parts)])
    answered: Array = np.interp(times, np.maximum.accumulate([ends[0] - width, *ends]), counts)
    return answered


def slowest_in_each_step(runs_by_start: dict[int, Level]) -> list[float | None]:
    steps: list[list[float]] = [[] for _ in range(math.ceil(END / STEP_SECONDS))]
    for start, run in runs_by_start.items():
        for part in run["timeline"]:
            if latency := part["latency_seconds"]:
                steps[int((start + part["start_seconds"]) / STEP_SECONDS)].append(latency["max"])
    return [max(step, default=None) for step in steps]


def recovery_seconds(calm: Level) -> float | None:
    """Until a whole second begins with no error, and no slice's median above twice the earlier p90."""
    parts = [part for part in calm["timeline"] if part["requests"]["sent"]]
    earlier = [part["latency_seconds"] for part in parts if part["start_seconds"] < FLOOD_START]
    limit = 2 * median(latency["p90"] for latency in earlier if latency)

    def is_normal(part: dict[str, Any]) -> bool:
        requests = part["requests"]
        return bool(requests["ok"] == requests["sent"] and part["latency_seconds"]["p50"] <= limit)

    for start in (part["start_seconds"] for part in parts):
        second = (part for part in parts if start <= part["start_seconds"] < start + 1)
        if FLOOD_END <= start <= END - 1 and all(map(is_normal, second)):
            return float(start - FLOOD_END)
    return None
