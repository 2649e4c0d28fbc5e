"""The tests: what must hold on a GPU, however fast it is."""

import itertools
import subprocess
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from tools.bench.wire import Array, Format
from tools.gpu.bare import Runtime, Session
from tools.gpu.models import Model
from tools.gpu.plan import TOLERANCE, Plan, Row
from tools.gpu.server import ServedModel, serve_model
from tools.harness.paths import JITNEY
from tools.harness.processes import Failure, Process
from tools.harness.server import START_SECONDS


def difference(found: Array, expected: Array) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def answers(plan: Plan, runtime: Runtime, server: ServedModel) -> Iterator[Row]:
    model = server.model
    with closing(Session(runtime, model, is_on_gpu=False)) as cpu:
        expected = [cpu.answer(request) for request in model.requests]
    if not all(difference(*pair) > 2 * TOLERANCE for pair in itertools.permutations(expected, 2)):
        raise Failure("the requests' answers are too alike for swapped rows to show")
    # Unlike `max`, numpy's keeps a NaN.
    worst = np.max(list(map(difference, map(server.infer, model.requests), expected)))
    claim = f"{model.title}: answers are within {TOLERANCE:.0%} of the CPU's"
    yield Row(claim, f"off by {worst:.1e} of the largest value", bool(worst <= TOLERANCE))

    inputs = model.path.with_suffix(".jsonl")
    inputs.write_bytes(b"\n".join(Format.OIP_JSON.encode(it).data for it in model.requests))
    flags = ["--verify", f"--tolerance={TOLERANCE:.0%}", f"--input={inputs}", "--concurrency=64"]
    [level] = server.load(plan.level_seconds, *flags)
    rows = level["batch_size"]["mean"]
    found = f"{level['requests']['ok']:,} right, in batches of {rows:.1f} on average"
    yield Row(f"{model.title}: `loadtest --verify` passes at {TOLERANCE:.0%}, in batches", found, rows > 1)


def rows_stay_apart(plan: Plan, mixer: Model, started: list[Process]) -> Iterator[Row]:
    # With this wait, a server that was willing to merge would.
    with serve_model(plan, mixer, started, "--batch-timeout-micros=5000") as server:
        [level] = server.load(plan.level_seconds / 2, "--concurrency=16")
    is_alone = (level["batch_size"] or {"mean": 1})["mean"] == 1
    yield Row(f"{mixer.title} is not merged", server.verdict, is_alone)


def missing_device(plan: Plan) -> Iterator[Row]:
    command = [JITNEY, "serve", "--demo", "--check", "--device=cuda:200"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=START_SECONDS)
    # A rehearsal's machine may lack more than the device.
    expected = "there is no cuda:200" if plan.is_on_gpu else "cannot use a GPU"
    found = f"exit {done.returncode}, {done.stderr}"
    yield Row("A missing device is refused by name", found, done.returncode == 1 and expected in done.stderr)


def clean_exits(started: list[Process]) -> Iterator[Row]:
    codes = [process.returncode for process in started]
    yield Row("SIGTERM exits with 0", f"exit codes {codes}", set(codes) == {0})
