"""A running `jitney serve`, and the load that is sent to it."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tools.bench.wire import Array, Format, Request
from tools.gpu.models import Model
from tools.gpu.plan import Plan
from tools.harness.loadtest import Level, loadtest
from tools.harness.measuring import CORES
from tools.harness.processes import HTTP, Failure, Process
from tools.harness.server import serve


@dataclass
class ServedModel:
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
        with HTTP.open(url, Format.OIP_JSON.encode(request).data, timeout=60) as reply:
            return np.ravel(json.load(reply)["outputs"][0]["data"])

    def load(self, seconds: float, *flags: str, warmup: float = 0.25) -> list[Level]:
        """`warmup` is a share of `seconds`. Any error or wrong answer is a failure."""
        times = [f"--duration={seconds * 1000:.0f}ms", f"--warmup={warmup * seconds * 1000:.0f}ms"]
        always = ["--protocol=binary", f"--threads={max(1, CORES // 4)}", "--max-error-rate=0"]
        levels = loadtest(self.url, *always, *times, *flags)
        for warning in (warning for level in levels for warning in level["warnings"]):
            print(f"warning: {self.model.title}, {' '.join(flags)}: {warning}", file=sys.stderr)
        return levels

    def capacity(self, seconds: float, *flags: str) -> float:
        return float(self.load(seconds, f"--concurrency={self.callers}", *flags)[0]["goodput_per_second"])


@contextmanager
def serve_model(plan: Plan, model: Model, started: list[Process], *flags: str) -> Iterator[ServedModel]:
    """Adds the server's process to `started`, so that its exit code can be checked at the end."""
    arguments = [str(model.path), "--host=127.0.0.1", *plan.serve_flags, *flags]
    log_path = model.path.with_name(f"{model.path.stem}-{time.time_ns()}.log")
    with log_path.open("wb") as log, serve(*arguments, check_exit=False, stderr=log) as server:
        started.append(server.process)
        verdict = re.search(r"^\w+ runs .*", server.banner, re.M)
        if not verdict:
            raise Failure(f"the model does not serve: {server.banner}")
        print(verdict[0], file=sys.stderr)
        yield ServedModel(model, server.url, verdict[0])
