"""What Triton's system shared memory gains on an image, as perf_analyzer measures it.

perf_analyzer keeps a copy of every input that it sends, and a timed run of images can fill the machine's
memory. So the requests are counted. It then times the whole run in steps of a second, which spoils its rate
but not its latencies.
"""

from functools import partial
from typing import Any

from tools.bench import generators
from tools.bench.servers.contender import Contender, serve_jitney
from tools.bench.workloads import IMAGE, WORKLOADS, Workload
from tools.harness.measuring import describe_machine, take_turns

SOCKET, SHARED = "none", "system"
# A workload, a protocol, and the requests of each run.
CASES = {
    "image, binary": (IMAGE, "http", 1000),
    "image, gRPC": (IMAGE, "grpc", 1000),
    "ResNet-18, gRPC": (WORKLOADS["resnet18"], "grpc", 160),
}


def check_shared_memory(rounds: int) -> dict[str, Any]:
    seconds = {title: compare(title, *case, rounds) for title, case in CASES.items()}
    return {"machine": describe_machine(), "p50_seconds": seconds}


def compare(title: str, workload: Workload, protocol: str, count: int, rounds: int) -> dict[str, list[float]]:
    print(f"shared memory: {title}")
    callers = workload.connections
    flags = [
        f"--concurrency-range={callers}",
        f"--request-count={count}",
        f"--warmup-request-count={callers}",
    ]
    with serve_jitney(workload, "--shared-memory") as server:
        run = partial(median_latency, server, "-i", protocol, *flags)
        each = {kind: partial(run, f"--shared-memory={kind}") for kind in (SOCKET, SHARED)}
        return take_turns(each, range(rounds))


def median_latency(server: Contender, *flags: str) -> float:
    return float(generators.perf_analyzer(server, server.place.port, *flags)["p50 latency"]) / 1e6
