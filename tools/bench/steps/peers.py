"""The search for each server's settings, and the runs that are reported."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Any, TypeVar

from . import generators
from .environment import describe_machine
from .generators import Run
from .peers import DEFAULTS, LAUNCHERS, PEERS, TUNED
from .server import serve
from .workloads import Settings, Workload

NO_SERVER = "No server"
EMPTY_HANDLER = "Empty handler"
SEARCHED = [TUNED, *PEERS, NO_SERVER]

AnyRun = TypeVar("AnyRun", bound=Run)


def interleave(contenders: dict[str, Callable[[], AnyRun]], rounds: int) -> dict[str, list[AnyRun]]:
    """Runs each once a round, and every other round backwards, so that a drift in speed favours nobody."""
    runs: dict[str, list[AnyRun]] = {name: [] for name in contenders}
    for round_ in range(rounds):
        for name in list(contenders)[:: -1 if round_ % 2 else 1]:
            runs[name].append(contenders[name]())
            print(f"  {name:<36}{runs[name][-1]['requests_per_second']:>12,.1f} requests/s", flush=True)
    return runs


def rates(runs: list[Run]) -> list[float]:
    return [run["requests_per_second"] for run in runs]


def search(name: str, workload: Workload) -> list[dict[str, Any]]:
    print(f"{workload.name}: settings for {name}")
    with ExitStack() as servers:
        contenders: dict[Settings, Callable[[], Run]] = {}
        for settings in workload.candidates:
            if name == NO_SERVER:
                contenders[settings] = partial(generators.no_server, workload, settings, 1)
            else:
                server = servers.enter_context(serve(name, workload, settings))
                contenders[settings] = partial(generators.wrk, server, workload.seconds // 2)
        return rank(contenders)


def rank(contenders: dict[Settings, Callable[[], Run]]) -> list[dict[str, Any]]:
    """Every candidate with its rate, best first."""
    runs = interleave({str(settings): run for settings, run in contenders.items()}, rounds=2)
    rate = {settings: median(rates(runs[str(settings)])) for settings in contenders}
    ranked = sorted(rate, key=lambda settings: -rate[settings])
    return [{"settings": asdict(settings), "requests_per_second": rate[settings]} for settings in ranked]


def best_settings(searches: dict[str, Any]) -> dict[str, Settings]:
    return {name: Settings(**ranked[0]["settings"]) for name, ranked in searches.items()}


def measure(workload: Workload, best: dict[str, Settings], rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(serve(name, workload, best.get(name, best[TUNED]))) for name in LAUNCHERS
        ]

        print(f"{workload.name}: REST, with wrk")
        rest: dict[str, Callable[[], Run]] = {
            server.name: partial(generators.wrk, server, workload.seconds) for server in servers
        }
        rest[NO_SERVER] = partial(generators.no_server, workload, best[NO_SERVER], workload.seconds // 2)
        if not workload.is_heavy:
            [jitney] = [server for server in servers if server.name == DEFAULTS]
            rest[EMPTY_HANDLER] = partial(generators.empty_handler, jitney, 1)
        rest_runs = interleave(rest, rounds)

        print(f"{workload.name}: gRPC, with jitney loadtest")
        grpc: dict[str, Callable[[], Run]] = {
            server.name: partial(generators.loadtest_grpc, server, workload.seconds)
            for server in servers
            if server.launch.grpc_port
        }
        grpc_runs = interleave(grpc, rounds)
    settings = {name: str(settings) for name, settings in best.items()}
    return {"machine": describe_machine(), "settings": settings, "rest": rest_runs, "grpc": grpc_runs}
