"""Jitney on its defaults against Triton alone: one caller, large requests and start-up. And its memory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave, rates
from tools.bench.servers.contender import Contender, serve_jitney, serve_named
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.workloads import IMAGE, WORKLOADS, Settings, Workload
from tools.harness.measuring import CORES, describe_machine

TRITON = "Triton"
ONE_CALLER = replace(
    WORKLOADS["tiny"],
    connections=1,
    candidates=(Settings(1, 1, 1, 0), Settings(1, 1, 32, 0), Settings(CORES, 1, 32, 0)),
)
DUELS: dict[str, tuple[Workload, Callable[[Contender, int], Run]]] = {
    "one caller": (ONE_CALLER, generators.wrk),
    "image, JSON": (replace(IMAGE, insists_on_json=True), generators.wrk),
    "image, binary": (IMAGE, generators.wrk),
    "image, gRPC": (IMAGE, generators.loadtest_grpc),
}


def check_duels(rounds: int) -> dict[str, Any]:
    results = {name: duel(name, workload, load, rounds) for name, (workload, load) in DUELS.items()}
    return {"machine": describe_machine(), **results, "start": starts(rounds)}


def duel(name: str, workload: Workload, load: Callable[[Contender, int], Run], rounds: int) -> dict[str, Any]:
    print(f"{name}: settings for Triton, and then both")
    with ExitStack() as stack:
        tritons = {
            str(it): stack.enter_context(serve_named(TRITON, workload, it)) for it in workload.candidates
        }
        tried = interleave({it: partial(load, server, 2) for it, server in tritons.items()}, 1)
        best = max(tried, key=lambda it: median(rates(tried[it])))
        pair = {DEFAULTS: stack.enter_context(serve_jitney(workload)), TRITON: tritons[best]}
        runs = interleave(
            {it: partial(load, server, workload.seconds) for it, server in pair.items()}, rounds
        )
    return {"settings": best, "runs": runs}


def starts(rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {DEFAULTS: [], TRITON: []}
    for _ in range(rounds):
        for name, each in seconds.items():
            with serve_named(name, ONE_CALLER, ONE_CALLER.candidates[0]) as server:
                each.append(server.start_seconds)
    return seconds


def check_memory(rounds: int) -> dict[str, Any]:
    """MiniLM's, after it has been saturated."""
    flags = {
        "1 worker": ["--num-batch-threads=1", "--intra-op-threads=1"],
        "4 workers": ["--num-batch-threads=4", "--intra-op-threads=1"],
        "defaults": [],
    }
    sizes: dict[str, list[int]] = {name: [] for name in flags}
    for _ in range(rounds):
        for name, each in sizes.items():
            with serve_jitney(WORKLOADS["minilm"], *flags[name]) as server:
                generators.wrk(server, 2)
                each.append(server.usage.proportional_bytes())
    return {"machine": describe_machine(), "bytes": sizes}
