"""Checks `jitney loadtest` itself: its cost against wrk's, and its throughput against perf_analyzer's."""

import csv
import platform
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from . import generators
from .compare import interleave
from .environment import CORES, ROOT, describe_machine, install, output_of, site_packages
from .generators import Run
from .peers import DEFAULTS
from .server import BenchmarkError, Server, serve
from .workloads import WORKLOADS, Settings

PERF_ANALYZER_GLIBC = (2, 38)
SETTINGS = Settings(CORES, 1, 8, 1)


def check_harness(rounds: int) -> dict[str, Any]:
    cost = [compare_cost(connections, rounds) for connections in (64, 1)]

    print("harness: Triton's throughput on MiniLM")
    with serve("Triton", WORKLOADS["minilm"], SETTINGS) as triton:
        url = f"127.0.0.1:{triton.launch.grpc_port}"
        agreement = interleave(
            {
                "perf_analyzer": partial(perf_analyzer, triton, url),
                "jitney loadtest": partial(
                    generators.loadtest, triton, url, 7, "--protocol=grpc", "--concurrency=64"
                ),
            },
            rounds,
        )
    return {"machine": describe_machine(), "cost": cost, "agreement": agreement}


def compare_cost(connections: int, rounds: int) -> dict[str, list[Run]]:
    """A request costs any generator more at a low rate, where each needs a wake-up of its own."""
    print(f"harness: CPU time per request, at the rate of {connections} connections")
    with serve(DEFAULTS, replace(WORKLOADS["tiny"], connections=connections), SETTINGS) as jitney:
        # With no warm-up, every request that takes CPU time is counted.
        loadtest = partial(generators.loadtest, jitney, jitney.url, 2, "--warmup=0")
        # An open loop must stay below capacity.
        rate = round(0.75 * generators.wrk(jitney, 1)["requests_per_second"], -2)
        contenders: dict[str, Callable[[], Run]] = {
            f"wrk -c {connections}": partial(generators.wrk, jitney, 2)
        }
        for flag in (f"--concurrency {connections}", f"--rate {rate:.0f}"):
            contenders[f"jitney loadtest {flag}"] = partial(loadtest, *flag.split())
        return interleave(contenders, rounds)


def perf_analyzer(triton: Server, url: str) -> Run:
    report = triton.place.folder / "perf_analyzer.csv"
    load = ["-i", "grpc", "-u", url, "-m", triton.workload.model, "--async", "--concurrency-range=64"]
    # Its random integers are not valid tokens. Zeros take the model just as long.
    inputs = ["--input-data=zero", *(f"--shape={name}:32" for name in triton.workload.requests[0])]
    # It reports the mean of three windows, whether or not they agree.
    windows = ["--measurement-interval=2000", "--stability-percentage=999", "--warmup-request-count=128"]
    with triton.awake():
        output_of(*perf_analyzer_command(), *load, *inputs, *windows, "-f", report)
    [row] = csv.DictReader(report.read_text().splitlines())
    return {"requests_per_second": float(row["Inferences/Second"])}


@cache
def perf_analyzer_command() -> list[str | Path]:
    venv = install("perf_analyzer", "--no-deps", f"--python-platform={platform.machine()}-manylinux_2_39")
    binary = site_packages(venv) / "perf_analyzer" / "bin" / "perf_analyzer"
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= PERF_ANALYZER_GLIBC:
        return [binary]

    glibc = ROOT / ".venvs" / "bench-glibc"
    if not glibc.exists():
        if not shutil.which("micromamba"):
            raise BenchmarkError("perf_analyzer needs glibc 2.38 or later, or micromamba to install a copy")
        packages = ["sysroot_linux-64=2.39", "libstdcxx=16.2.0"]
        output_of("micromamba", "create", "--yes", "--prefix", glibc, "--channel=conda-forge", *packages)
    [loader] = glibc.glob("*/sysroot/lib64/ld-linux-*")
    return [loader, "--library-path", f"{loader.parent}:{glibc / 'lib'}", binary]
