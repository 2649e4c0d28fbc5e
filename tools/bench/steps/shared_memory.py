"""What Triton's system shared memory gains on an image, as perf_analyzer measures it."""

from functools import partial
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave
from tools.bench.servers.contender import serve_jitney
from tools.bench.workloads import IMAGE, WORKLOADS, Workload
from tools.harness.measuring import describe_machine

SOCKET, SHARED = "none", "system"
# A workload, a protocol, and the milliseconds of each of perf_analyzer's three windows.
CASES = {
    "image, binary": (IMAGE, "http", 600),
    "image, gRPC": (IMAGE, "grpc", 600),
    "ResNet-18, gRPC": (WORKLOADS["resnet18"], "grpc", 1200),
}


def check_shared_memory(rounds: int) -> dict[str, Any]:
    runs = {title: compare(title, *case, rounds) for title, case in CASES.items()}
    return {"machine": describe_machine(), "runs": runs}


def compare(
    title: str, workload: Workload, protocol: str, window_ms: int, rounds: int
) -> dict[str, list[Run]]:
    print(f"shared memory: {title}")
    with serve_jitney(workload, "--shared-memory") as server:
        flags = ["-i", protocol, f"--concurrency-range={workload.connections}"]
        run = partial(generators.perf_analyzer, server, server.place.port, window_ms, *flags)
        return interleave(
            {kind: partial(run, f"--shared-memory={kind}") for kind in (SOCKET, SHARED)}, rounds
        )
