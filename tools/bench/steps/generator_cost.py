"""Checks `jitney loadtest` itself: its cost against wrk's, and its throughput against perf_analyzer's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave
from tools.bench.servers.contender import Contender, serve_named
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.workloads import WORKLOADS, Settings
from tools.harness.measuring import CORES, describe_machine

SETTINGS = Settings(CORES, 1, 8, 1)


def check_harness(rounds: int) -> dict[str, Any]:
    cost = [compare_cost(connections, rounds) for connections in (64, 1)]

    print("harness: Triton's throughput on MiniLM")
    with serve_named("Triton", WORKLOADS["minilm"], SETTINGS) as triton:
        url = f"127.0.0.1:{triton.launch.grpc_port}"
        agreement = interleave(
            {
                "perf_analyzer": partial(perf_analyzer, triton),
                "jitney loadtest": partial(
                    generators.costed_loadtest, triton, url, 7, "--protocol=grpc", "--concurrency=64"
                ),
            },
            rounds,
        )
    return {"machine": describe_machine(), "cost": cost, "agreement": agreement}


def compare_cost(connections: int, rounds: int) -> dict[str, list[Run]]:
    """A request costs any generator more at a low rate, where each needs a wake-up of its own."""
    print(f"harness: CPU time per request, at the rate of {connections} connections")
    with serve_named(DEFAULTS, replace(WORKLOADS["tiny"], connections=connections), SETTINGS) as jitney:
        # With no warm-up, every request that takes CPU time is counted.
        loadtest = partial(generators.costed_loadtest, jitney, jitney.url, 2, "--warmup=0")
        # An open loop must stay below capacity.
        rate = round(0.75 * generators.wrk(jitney, 1)["requests_per_second"], -2)
        contenders: dict[str, Callable[[], Run]] = {
            f"wrk -c {connections}": partial(generators.wrk, jitney, 2)
        }
        for flag in (f"--concurrency {connections}", f"--rate {rate:.0f}"):
            contenders[f"jitney loadtest {flag}"] = partial(loadtest, *flag.split())
        return interleave(contenders, rounds)


def perf_analyzer(triton: Contender) -> Run:
    load = ["-i", "grpc", "--async", "--concurrency-range=64", "--warmup-request-count=128"]
    # Its random integers are not valid tokens. Zeros take the model just as long.
    inputs = ["--input-data=zero", *(f"--shape={name}:32" for name in triton.workload.requests[0])]
    # It reports the mean of three windows, whether or not they agree.
    windows = ["--measurement-interval=2000", "--stability-percentage=999"]
    row = generators.perf_analyzer(triton, triton.launch.grpc_port, *windows, *load, *inputs)
    return {"requests_per_second": float(row["Inferences/Second"])}
