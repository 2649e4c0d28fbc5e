"""Python functions and a pipeline of them, against mosec and Triton's Python backend."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.python_models.workloads import FOREST, FUNCTION, LONE_CALLER, PIPELINE, Functions
from tools.bench.rounds import interleave
from tools.bench.servers.contender import serve_jitney, serve_named
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.steps.peers import search
from tools.bench.workloads import Settings
from tools.harness.measuring import describe_machine

# The rounds for each of `--rounds`.
ROUNDS = 3


@dataclass(frozen=True)
class Contest:
    workload: Functions
    # How many times each rival's rate Jitney should reach. For a lone caller, the fraction of its latency.
    targets: dict[str, float]

    @property
    def is_of_latency(self) -> bool:
        return self.workload.connections == 1


CONTESTS = {
    contest.workload.name: contest
    for contest in [
        Contest(FUNCTION, {"mosec": 2, "Triton": 4}),
        Contest(FOREST, {"mosec": 1, "Triton": 1}),
        Contest(LONE_CALLER, {"Triton": 0.5}),
        Contest(PIPELINE, {"Triton": 2}),
    ]
}


def check_contest(contest: Contest, rounds: int) -> dict[str, Any]:
    workload = contest.workload
    searched = {name: search(name, workload) for name in contest.targets}
    best = {name: Settings(**ranked[0]["settings"]) for name, ranked in searched.items()}
    with ExitStack() as stack:
        servers = [stack.enter_context(serve_named(name, workload, best[name])) for name in best]
        # Every ratio has Jitney in it, so it runs in the middle, nearest in time to both others.
        servers.insert(1, stack.enter_context(serve_jitney(workload)))
        print(f"{workload.title}: {DEFAULTS} against {' and '.join(best)}")
        each: dict[str, Callable[[], Run]] = {it.name: partial(generators.wrk, it, 1) for it in servers}
        runs = interleave(each, ROUNDS * rounds)
    settings = {name: str(it) for name, it in best.items()}
    return {"machine": describe_machine(), "searched": searched, "settings": settings, "runs": runs}
