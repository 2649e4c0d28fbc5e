"""Checks `jitney_saturation_ratio` against the truth: the rate that is served, over the most that can be."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median
from typing import Any, TypedDict

from tools.bench import generators
from tools.bench.servers.contender import Contender, serve_jitney
from tools.bench.workloads import WORKLOADS
from tools.harness.measuring import describe_machine, table
from tools.harness.processes import Failure, get

MODELS = ["tiny", "mlp", "minilm"]
SHARES = [0.25, 0.5, 0.9]
TOLERANCE = 0.15
# The gauge covers five seconds, and is updated each second.
SETTLE_SECONDS = 6.3


class Reading(TypedDict):
    share: float
    capacity_per_second: float
    truth: float
    gauge: float
    # The signal that the gauge replaces, for comparison.
    worker_utilization: float


def check_saturation(_rounds: int) -> dict[str, Any]:
    readings = {name: read_model(name) for name in MODELS}
    rows = [row(name, reading) for name in MODELS for reading in readings[name]]
    print(table(["Model", "Capacity/s", "Load", "Gauge", "Workers busy", "Within 15 points"], rows))
    return {"machine": describe_machine(), "readings": readings}


def row(name: str, it: Reading) -> list[str]:
    shares = [f"{share:.0%}" for share in (it["truth"], it["gauge"], it["worker_utilization"])]
    verdict = "yes" if abs(it["gauge"] - it["truth"]) <= TOLERANCE else "NO"
    return [WORKLOADS[name].title, f"{it['capacity_per_second']:,.0f}", *shares, verdict]


def read_model(name: str) -> list[Reading]:
    """The machine's speed drifts, so capacity is measured before and after each load."""
    print(f"saturation: {name}")
    readings: list[Reading] = []
    with serve_jitney(WORKLOADS[name]) as server:
        capacities = [capacity(server)]
        for share in SHARES:
            rate, gauge, busy = read_at(server, share * median(capacities))
            capacities.append(capacity(server))
            most = mean(capacities[-2:])
            readings.append(
                Reading(
                    share=share,
                    capacity_per_second=most,
                    truth=min(rate / most, 1),
                    gauge=gauge,
                    worker_utilization=busy,
                )
            )
    return readings


def capacity(server: Contender) -> float:
    """More callers fill a light model's batches, but cost more to serve, so the better of two counts."""
    callers, seconds = ([64], 3) if server.workload.is_heavy else ([64, 256], 2)
    return max(generators.closed_loop(server, count, seconds)["requests_per_second"] for count in callers)


def read_at(server: Contender, rate: float) -> tuple[float, float, float]:
    """The rate that was served, the gauge, and the workers' utilisation."""
    workload = server.workload
    # A generator that falls behind would otherwise open connections until it did nothing else.
    flags = [generators.rest_flag(workload), f"--rate={rate:.1f}", "--warmup=0", "--max-connections=128"]
    with server.awake(), ThreadPoolExecutor() as background:
        loading = background.submit(generators.level, server.url, workload, SETTLE_SECONDS + 0.3, *flags)
        time.sleep(SETTLE_SECONDS - 5)
        before, started = scrape(server), time.monotonic()
        time.sleep(5)
        after, seconds = scrape(server), time.monotonic() - started
        loading.result()
    served, busy = (
        (after[name] - before[name]) / seconds for name in ("batch_rows_sum", "worker_busy_seconds_total")
    )
    if not served:
        raise Failure(f"no request was served; see {server.place.folder}/log")
    return served, after["saturation_ratio"], busy / after["workers"]


def scrape(server: Contender) -> dict[str, float]:
    """The server has one model and one pool, so labels can be left out."""
    series = re.findall(r"^jitney_(\w+)\S* (\S+)$", get(f"{server.url}/metrics").decode(), re.MULTILINE)
    return {name: float(value) for name, value in series}
