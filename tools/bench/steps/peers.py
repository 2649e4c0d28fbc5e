"""Jitney against its peers on tensors: the search for each server's settings, and the runs that count."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import EMPTY_HANDLER, NO_SERVER, interleave, rank
from tools.bench.servers.contender import serve_named
from tools.bench.servers.launchers import DEFAULTS, LAUNCHERS, PEERS, TUNED
from tools.bench.workloads import Settings, Workload
from tools.harness.measuring import describe_machine

SEARCHED = [TUNED, *PEERS, NO_SERVER]


def search(name: str, workload: Workload) -> list[dict[str, Any]]:
    print(f"{workload.name}: settings for {name}")
    with ExitStack() as servers:
        contenders: dict[Settings, Callable[[], Run]] = {}
        for settings in workload.candidates:
            if name == NO_SERVER:
                contenders[settings] = partial(generators.no_server, workload, settings, 1)
            else:
                server = servers.enter_context(serve_named(name, workload, settings))
                contenders[settings] = partial(generators.wrk, server, workload.seconds // 2)
        return rank(contenders)


def measure(workload: Workload, best: dict[str, Settings], rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(serve_named(name, workload, best.get(name, best[TUNED])))
            for name in LAUNCHERS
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
