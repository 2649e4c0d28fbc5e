"""A running `jitney serve`, and the load that is sent to it."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.bench.environment import CORES, JITNEY

from .models import Array, Model, Request
from .plan import Failure, Plan

START_SECONDS, STOP_SECONDS = 120, 30
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# One of the `runs` in loadtest/results.schema.json.
Level = dict[str, Any]


@dataclass
class Server:
    model: Model
    url: str
    # The sentence in which start-up says how the model is batched.
    verdict: str

    @property
    def callers(self) -> int:
        """Enough for a full batch to be waiting behind each worker's, within the default memory budget."""
        rows = re.search(r"batches of up to (\d+) rows", self.verdict)
        return min(512, max(16, 4 * int(rows[1]) if rows else 0))

    def infer(self, request: Request) -> Array:
        url = f"{self.url}/v2/models/{self.model.path.stem}/infer"
        with HTTP.open(url, encode(request), timeout=60) as reply:
            return np.ravel(json.load(reply)["outputs"][0]["data"])

    def load(self, seconds: float, *flags: str, warmup: float = 0.25) -> list[Level]:
        """`warmup` is a share of `seconds`. Any error or wrong answer is a failure."""
        results = self.model.path.with_name("loadtest.json")
        command = [JITNEY, "loadtest", self.url, "--protocol=binary", f"--threads={max(1, CORES // 4)}"]
        command += [f"--duration={seconds * 1000:.0f}ms", f"--warmup={warmup * seconds * 1000:.0f}ms"]
        command += ["--max-error-rate=0", f"--json={results}", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout, done.stderr, file=sys.stderr)
            raise Failure(f"`jitney loadtest {' '.join(flags)}` exited with {done.returncode}")
        levels: list[Level] = json.loads(results.read_text())["runs"]
        for warning in (warning for level in levels for warning in level["warnings"]):
            print(f"warning: {self.model.title}, {' '.join(flags)}: {warning}", file=sys.stderr)
        return levels

    def capacity(self, seconds: float, *flags: str) -> float:
        return float(self.load(seconds, f"--concurrency={self.callers}", *flags)[0]["goodput_per_second"])


@contextmanager
def serve(plan: Plan, model: Model, exit_codes: list[int], *flags: str) -> Iterator[Server]:
    """Ends the server with SIGTERM, and adds its status to `exit_codes`."""
    log = model.path.with_name(f"{model.path.stem}-{time.time_ns()}.log")
    with log.open("wb") as file:
        command = [
            JITNEY,
            "serve",
            str(model.path),
            "--host=127.0.0.1",
            "--port=0",
            *plan.serve_flags,
            *flags,
        ]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not (ready := re.search(r"is ready at (\S+)[\s\S]*?^(\w+ runs .*)\n", log.read_text(), re.M)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"the server did not start: {log.read_text()[-500:]}")
            time.sleep(0.02)
        print(ready[2], file=sys.stderr)
        yield Server(model, ready[1], ready[2])
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        exit_codes.append(process.wait())


def encode(request: Request) -> bytes:
    datatypes = {"float32": "FP32", "int64": "INT64"}
    inputs = [
        {"name": name, "datatype": datatypes[it.dtype.name], "shape": it.shape, "data": it.ravel().tolist()}
        for name, it in request.items()
    ]
    return json.dumps({"inputs": inputs}).encode()
