"""What a single text waits for while another caller sends Jitney many texts, or a huge one."""

import itertools
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from tools.bench.servers.contender import Contender
from tools.bench.servers.embedding_launchers import serve_texts
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.texts import ONE_TEXT, body_for, sentences
from tools.bench.wire import Body
from tools.harness.processes import Failure, get

BULK_TEXTS = 2000
HUGE_BYTES = 10_000_000
SECONDS = 3
PAUSE_SECONDS = 0.1


def check_interference(rounds: int) -> dict[str, list[dict[str, Any]]]:
    print("embeddings: a single text beside another caller")
    bulk = body_for(list(itertools.islice(itertools.cycle(sentences()), BULK_TEXTS)))
    prose = " ".join(sentences()).encode("ascii", "ignore").decode()
    prose = (prose * (1 + HUGE_BYTES // len(prose)))[:HUGE_BYTES]
    with serve_texts(DEFAULTS, ONE_TEXT) as server, server.awake():
        others: dict[str, Callable[[], object]] = {
            "nothing": partial(time.sleep, SECONDS),
            "bulk": partial(server.post, bulk),
            "prose": partial(repeat, server, body_for([prose])),
            # A server cannot cut this one short at a space.
            "word": partial(repeat, server, body_for(["x" * HUGE_BYTES])),
        }
        return {name: [beside(server, other) for _ in range(rounds)] for name, other in others.items()}


def repeat(server: Contender, body: Body) -> None:
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        server.post(body)


def beside(server: Contender, other: Callable[[], object]) -> dict[str, Any]:
    """Sends single texts, one at a time, for as long as `other` runs."""
    latencies, queued = [], []
    seconds_before, batches_before = batches_so_far(server)
    with ThreadPoolExecutor() as background:
        running = background.submit(other)
        for body in itertools.cycle(server.bodies):
            start = time.perf_counter()
            headers, _ = server.post(body)
            latencies.append(time.perf_counter() - start)
            queued.append(find(r"queue;dur=([\d.]+)", headers["server-timing"]) / 1000)
            time.sleep(PAUSE_SECONDS)
            if running.done():
                break
        running.result()
    seconds, batches = batches_so_far(server)
    return {
        "texts": len(latencies),
        "latency_seconds": {"median": median(latencies), "longest": max(latencies)},
        "queue_seconds": {"median": median(queued), "longest": max(queued)},
        "mean_batch_seconds": (seconds - seconds_before) / (batches - batches_before),
    }


def batches_so_far(server: Contender) -> tuple[float, float]:
    """Their total time, and their number."""
    metrics = get(f"{server.url}/metrics").decode()
    seconds = find(r"jitney_worker_busy_seconds_total{.*} (\S+)", metrics)
    return seconds, find(r"jitney_batch_rows_count{.*} (\S+)", metrics)


def find(pattern: str, text: str) -> float:
    if not (match := re.search(pattern, text)):
        raise Failure(f"Jitney's reply has nothing like {pattern}")
    return float(match[1])
