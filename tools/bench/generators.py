"""One run each, with wrk, `jitney loadtest`, perf_analyzer, or no server at all."""

import csv
import itertools
import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from pathlib import Path
from statistics import linear_regression
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

import numpy as np
from onnxruntime import InferenceSession

from tools.bench.servers.contender import Contender
from tools.bench.wire import Format, Request
from tools.bench.workloads import Settings, Workload, shape_of
from tools.harness.install import perf_analyzer_command
from tools.harness.loadtest import Level, loadtest
from tools.harness.paths import WORK
from tools.harness.processes import Failure, output_of

WRK_SCRIPT = Path(__file__).with_name("wrk.lua")

Output = TypeVar("Output")


class Run(TypedDict):
    requests_per_second: float
    p50_seconds: NotRequired[float]
    p99_seconds: NotRequired[float]
    # The generator's own, from the start of its process to the end.
    cpu_seconds_per_request: NotRequired[float]
    # Of all the server's processes.
    server_cpu_seconds_per_request: NotRequired[float]


class Cost(NamedTuple):
    generator_seconds: float
    server_cores: float


def wrk(server: Contender, seconds: int, connections: int | None = None) -> Run:
    bodies = server.bodies if server.workload.has_mixed_shapes else server.bodies[:1]
    requests = [http_request(f"POST {server.launch.route}", body.headers, body.data) for body in bodies]
    return wrk_with(server, seconds, requests, connections)


def empty_handler(jitney: Contender, seconds: int) -> Run:
    """Jitney's HTTP stack with nothing to do."""
    return wrk_with(jitney, seconds, [http_request("GET /v2/health/live", {}, b"")])


def http_request(line: str, headers: dict[str, str], body: bytes) -> bytes:
    headers = {"Host": "127.0.0.1", "Content-Length": str(len(body)), **headers}
    head = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*head, "", ""]).encode() + body


def wrk_with(server: Contender, seconds: int, requests: list[bytes], connections: int | None = None) -> Run:
    paths = [server.place.folder / f"request-{index}" for index in range(len(requests))]
    for path, request in zip(paths, requests, strict=True):
        path.write_bytes(request)
    flags = [
        "--threads=1",
        f"--connections={connections or server.workload.connections}",
        f"--duration={seconds}s",
        "--timeout=30s",
    ]
    mode = "timed" if server.workload.is_heavy else "untimed"
    command = partial(output_of, "wrk", *flags, f"--script={WRK_SCRIPT}", server.url, "--", mode, *paths)
    output, cost = timed(server, seconds, command)
    summary = json.loads(output.splitlines()[-1])
    if summary["errors"]:
        raise Failure(f"{server.name} failed {summary['errors']} requests; see {server.place.folder}/log")
    rate = summary["requests"] / summary["seconds"]
    if times := summary["reply_times"]:
        # A count leaves out the batches that were running at the end, which would penalize large, slow ones.
        rate = linear_regression(times, range(len(times))).slope
    return {
        "requests_per_second": rate,
        "p50_seconds": summary["p50_seconds"],
        "p99_seconds": summary["p99_seconds"],
        "cpu_seconds_per_request": cost.generator_seconds / max(summary["requests"], 1),
        "server_cpu_seconds_per_request": cost.server_cores / rate,
    }


def loadtest_grpc(server: Contender, seconds: int) -> Run:
    flags = ["--protocol=grpc", f"--concurrency={server.workload.connections}", "--warmup=500ms", "--verify"]
    return costed_loadtest(server, f"127.0.0.1:{server.launch.grpc_port}", seconds, *flags)


def costed_loadtest(server: Contender, url: str, seconds: int, *flags: str) -> Run:
    command = partial(level, url, server.workload, seconds, "--max-error-rate=0", *flags)
    run, cost = timed(server, seconds, command)
    return {
        "requests_per_second": run["goodput_per_second"],
        "p99_seconds": run["latency_seconds"]["p99"],
        "cpu_seconds_per_request": cost.generator_seconds / run["requests"]["sent"],
        "server_cpu_seconds_per_request": cost.server_cores / run["goodput_per_second"],
    }


def closed_loop(server: Contender, connections: int, seconds: float) -> Run:
    is_heavy = server.workload.is_heavy
    # Long enough for every caller to have had a reply.
    warmup = "400ms" if is_heavy and connections > 8 else "150ms"
    flags = [f"--concurrency={connections}", f"--warmup={warmup}", "--max-error-rate=0"]
    with server.awake():
        run = level(server.url, server.workload, seconds, rest_flag(server.workload), *flags)
    return {"requests_per_second": fitted_rate(run, seconds) if is_heavy else run["goodput_per_second"]}


def fitted_rate(run: Level, seconds: float) -> float:
    """Each reply sends a request, so the sends stand for the reply times that `wrk_with` fits."""
    times = [part["start_seconds"] for part in run["timeline"] for _ in range(part["requests"]["sent"])]
    if times and times[-1] - times[0] > seconds / 4:
        return linear_regression(times, range(len(times))).slope
    return float(run["goodput_per_second"])


def open_loop(url: str, workload: Workload, rate: float, seconds: float, *flags: str) -> Level:
    """Errors are results here. The caller wakes the server, so that several of these can run at once."""
    run = level(url, workload, seconds, rest_flag(workload), f"--rate={rate:.1f}", *flags)
    if run["generator"]["waited_for_connection"]:
        raise Failure("the generator ran out of connections and fell behind; raise `ulimit -Hn`")
    return run


def rest_flag(workload: Workload) -> str:
    return "--protocol=binary" if workload.is_heavy else "--protocol=json"


def level(url: str, workload: Workload, seconds: float, *flags: str) -> Level:
    inputs = [f"--model={workload.model}", f"--input={requests_file(workload)}"]
    return run_loadtest(url, seconds, *inputs, *flags)


def run_loadtest(url: str, seconds: float, *flags: str) -> Level:
    return loadtest(url, f"--duration={round(seconds * 1000)}ms", *flags)[0]


@cache
def requests_file(workload: Workload) -> Path:
    path = WORK / f"{workload.name}.jsonl"
    path.write_bytes(b"\n".join(Format.OIP_JSON.encode(request).data for request in workload.requests))
    return path


def perf_analyzer(server: Contender, port: int | None, *flags: str) -> dict[str, str]:
    """The one row of its report."""
    report = server.place.folder / "perf_analyzer.csv"
    target = ["-u", f"127.0.0.1:{port}", "-m", server.workload.model, "-f", str(report)]
    with server.awake():
        output_of(*perf_analyzer_command(), *target, *flags)
    [row] = csv.DictReader(report.read_text().splitlines())
    return row


def timed(server: Contender, seconds: int, generate: Callable[[], Output]) -> tuple[Output, Cost]:
    """Wakes the server for a generator that runs for at least `seconds`."""
    with server.awake(), ThreadPoolExecutor() as background:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        running = background.submit(generate)
        # By now the generator's set-up and warm-up, whose requests are not counted, are over.
        time.sleep(0.4 * seconds)
        cores = server.usage.cpu_seconds_over(0.55 * seconds) / (0.55 * seconds)
        output = running.result()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, Cost(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, cores)


def no_server(workload: Workload, settings: Settings, seconds: float) -> Run:
    """ONNX Runtime on batches that are ready and full, each of one shape."""
    session = kept_session(workload, settings.threads)
    batches = full_batches(workload.requests, settings.max_batch_size)

    def rows_per_second(_worker: int) -> float:
        session.run(None, batches[0])
        rows, start = 0, time.perf_counter()
        # Whole passes only, since batches of different lengths take different times.
        while (elapsed := time.perf_counter() - start) < seconds:
            rows += sum(len(session.run(None, batch)[0]) for batch in batches)
        return rows / elapsed

    with ThreadPoolExecutor(settings.workers) as workers:
        return {"requests_per_second": sum(workers.map(rows_per_second, range(settings.workers)))}


@lru_cache(maxsize=2)
def kept_session(workload: Workload, threads: int) -> InferenceSession:
    """Like a server's, it stays warm from round to round."""
    return workload.session(threads)


def full_batches(requests: list[Request], size: int) -> list[Request]:
    """As large as they can be if all the requests are waiting."""
    groups = [list(group) for _, group in itertools.groupby(sorted(requests, key=shape_of), shape_of)]
    if len(groups) == 1:
        groups = [list(itertools.islice(itertools.cycle(requests), size))]
    chunks = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
    return [
        {name: np.concatenate([request[name] for request in chunk]) for name in chunk[0]} for chunk in chunks
    ]
