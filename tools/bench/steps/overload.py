"""The scenarios of the overload step, all on MiniLM."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any

import numpy as np

from tools.bench import generators
from tools.bench.servers.contender import serve_jitney
from tools.bench.steps.flood import FLOOD, MINILM, compare_floods, peak
from tools.bench.wire import Body, Format
from tools.bench.workloads import WORKLOADS

# Well past the default request_timeout of 30 s.
LONG_FLOOD_SECONDS = 50
PROBES_PER_SECOND = 4
DEADLINE_SECONDS = 0.15
LONG_RUN_MAX_ROWS = 512
NEIGHBOUR_SECONDS = 6
IDLE_SECONDS = 5


def no_flags(_rounds: int) -> dict[str, Any]:
    """`jitney loadtest` does not time refusals, so plain requests go beside it."""
    count = LONG_FLOOD_SECONDS * PROBES_PER_SECOND
    with serve_jitney(MINILM) as server:
        rate = FLOOD * peak(server)
        with server.awake(), ThreadPoolExecutor(count + 1) as background:
            flags = ["--warmup=0", "--timeout=60s", "--max-connections=50k"]
            flooding = background.submit(
                generators.open_loop, server.url, MINILM, rate, LONG_FLOOD_SECONDS, *flags
            )
            probes = []
            for _ in range(count):
                time.sleep(1 / PROBES_PER_SECOND)
                probes.append(background.submit(server.probe, server.bodies[0]))
    answers = [probe.result() for probe in probes]
    refusals = [it["seconds"] for it in answers if it["status"] == HTTPStatus.SERVICE_UNAVAILABLE]
    return {"rate": rate, "requests": flooding.result()["requests"], "refusal_seconds": refusals}


def deadline(rounds: int) -> dict[str, Any]:
    def body(rows: int, **parameters: int) -> Body:
        request = {name: np.repeat(row, rows, axis=0) for name, row in MINILM.requests[0].items()}
        return Format.OIP_BINARY.encode(request, **parameters)

    one_worker = ["--num-batch-threads=1", "--intra-op-threads=1"]
    one_batch = [f"--max-batch-size={LONG_RUN_MAX_ROWS}", f"--max-batch-tokens={LONG_RUN_MAX_ROWS * 32}"]
    timeout = round(DEADLINE_SECONDS * 1e6)
    long_runs, behind, running = [], [], []
    with (
        serve_jitney(MINILM, *one_worker, *one_batch) as server,
        server.awake(),
        ThreadPoolExecutor() as background,
    ):
        rows = min(round(64 / min(server.probe(body(64))["seconds"] for _ in range(2))), LONG_RUN_MAX_ROWS)
        for _ in range(2 * rounds):
            long_run = background.submit(server.probe, body(rows))
            time.sleep(0.1)
            behind.append(server.probe(body(1, timeout=timeout)))
            long_runs.append(long_run.result()["seconds"])

            running.append(server.probe(body(rows, timeout=timeout)))
            # The abandoned run still holds the worker, and this waits for it.
            server.infer(body(1))
    return {"long_run_seconds": long_runs, "behind": behind, "running": running}


def neighbour(rounds: int) -> dict[str, Any]:
    """A closed loop keeps the queue as full as a flood does, and leaves no long backlog."""
    tiny = WORKLOADS["tiny"]
    runs = []
    with serve_jitney(MINILM, str(tiny.path)) as server, server.awake(), ThreadPoolExecutor() as background:
        flags = [generators.rest_flag(MINILM), "--concurrency=256", "--warmup=0"]
        flood = partial(generators.level, server.url, MINILM, NEIGHBOUR_SECONDS + 1, *flags)
        for seed in range(rounds):
            flooding = background.submit(flood)
            time.sleep(0.5)
            quiet = generators.open_loop(
                server.url, tiny, 50, NEIGHBOUR_SECONDS, "--warmup=0", f"--seed={seed}"
            )
            kept = {key: quiet[key] for key in ("requests", "latency_seconds", "queue_seconds")}
            runs.append(kept | {"batch_seconds": flooding.result()["compute_seconds"]})
    return {"runs": runs}


def idle(_rounds: int) -> dict[str, Any]:
    with serve_jitney(MINILM) as server:
        peak(server)
        with server.awake():
            # ONNX Runtime's threads may spin for a moment after a run.
            time.sleep(1)
            return {"cpu_seconds": server.usage.cpu_seconds_over(IDLE_SECONDS)}


SCENARIOS: dict[str, Callable[[int], dict[str, Any]]] = {
    "flood": compare_floods,
    "no-flags": no_flags,
    "deadline": deadline,
    "neighbour": neighbour,
    "idle": idle,
}
