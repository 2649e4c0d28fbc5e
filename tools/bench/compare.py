"""Compares two builds of Jitney on their defaults.

The machine's speed drifts within seconds, and each start of a server is a little faster or slower than the
last. So a round starts both servers afresh, and then loads them in turn for many short slices.
"""

import argparse
import os
import random
import shutil
import time
from contextlib import ExitStack
from functools import partial
from statistics import mean, median, quantiles
from typing import NamedTuple

from tools.bench import generators
from tools.bench.servers.contender import Contender, run_to_the_end, serve_jitney
from tools.bench.workloads import IMAGE, WORKLOADS, Workload
from tools.harness.measuring import describe_machine, duration, number, ratios, spread, table, take_turns

CHOICES = {**WORKLOADS, "dense": WORKLOADS["mlp"], "image": IMAGE}
USUAL = ["tiny", "dense", "image", "minilm"]
# For each model, a slice's seconds and how many a round has. A shorter slice follows the drift more closely,
# but it must still hold many replies to each caller.
SLICES = {
    "tiny": (0.05, 24),
    "mlp": (0.1, 12),
    "channel_means": (0.2, 6),
    "minilm": (2, 2),
    "resnet18": (2, 2),
}
LEAST_ROUNDS = 2


class Slice(NamedTuple):
    requests_per_second: float
    cpu_seconds_per_request: float


# Each side's slices, in order.
Round = dict[str, list[Slice]]


def one_slice(server: Contender) -> Slice:
    workload = server.workload
    seconds, _ = SLICES[workload.model]
    # With no warm-up, every request that takes CPU time is counted.
    flags = [f"--concurrency={workload.connections}", "--warmup=0", "--max-error-rate=0"]
    with server.awake():
        before = server.usage.cpu_seconds()
        run = generators.level(server.url, workload, seconds, generators.rest_flag(workload), *flags)
        used = server.usage.cpu_seconds() - before
    return Slice(run["goodput_per_second"], used / run["requests"]["sent"])


def one_round(workload: Workload, binaries: dict[str, str], index: int) -> Round:
    with ExitStack() as stack:
        # Each side starts first in every other round.
        order = list(binaries)[:: -1 if index % 2 else 1]
        servers = {side: stack.enter_context(serve_jitney(workload, binary=binaries[side])) for side in order}
        sides = {side: partial(one_slice, server) for side, server in servers.items()}
        _, count = SLICES[workload.model]
        # The first slice warms the server up, and is left out.
        return {side: slices[1:] for side, slices in take_turns(sides, range(1 + count)).items()}


def rounds_for(workload: Workload, binaries: dict[str, str], seconds: float) -> list[Round]:
    rounds: list[Round] = []
    end = time.monotonic() + seconds
    while len(rounds) < LEAST_ROUNDS or time.monotonic() < end:
        rounds.append(one_round(workload, binaries, len(rounds)))
    return rounds


def values(slices: list[Slice], figure: str) -> list[float]:
    return [getattr(it, figure) for it in slices]


def interval(each: list[float]) -> str:
    """Where the median would fall in 95 of 100 repeats, by resampling the rounds."""
    chance = random.Random(0)
    cuts = quantiles((median(chance.choices(each, k=len(each))) for _ in range(4000)), n=40)
    return f"{cuts[0]:.3f} to {cuts[-1]:.3f}"


def rows(name: str, rounds: list[Round]) -> list[list[str]]:
    lines = []
    for title, figure, show in [
        ("requests/s", "requests_per_second", number),
        ("CPU per request", "cpu_seconds_per_request", duration),
    ]:
        old, new = ([values(it[side], figure) for it in rounds] for side in ("old", "new"))
        each = [median(ratios(ours, theirs)) for ours, theirs in zip(new, old, strict=True)]
        typical = [show(median(map(mean, side))) for side in (old, new)]
        lines.append([f"{name}, {title}", str(len(rounds)), *typical, spread(each, 3, "×"), interval(each)])
    return lines


def program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"there is no program {name}")
    return os.path.abspath(path)


def main() -> None:
    parser = argparse.ArgumentParser("tools/run compare", description=__doc__)
    parser.add_argument("old", type=program, help="this binary also makes the load for both")
    parser.add_argument("new", type=program)
    parser.add_argument("workloads", nargs="*", help=f"{' '.join(USUAL)} by default, of: {' '.join(CHOICES)}")
    parser.add_argument("--seconds", type=float, default=75, help="for each workload (75)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in CHOICES]:
        parser.error(f"there is no workload {unknown[0]}")

    binaries, lines = {"old": arguments.old, "new": arguments.new}, []
    for name in arguments.workloads or USUAL:
        print(f"{name}: about {arguments.seconds:.0f} s")
        lines += rows(name, rounds_for(CHOICES[name], binaries, arguments.seconds))
    print(f"\n{arguments.new} against {arguments.old}, which is {describe_machine()}.\n")
    print(table(["Figure", "Rounds", "Old", "New", "New / old: median (range)", "95% interval"], lines))


if __name__ == "__main__":
    run_to_the_end(main)
