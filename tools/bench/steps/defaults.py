"""`jitney serve MODEL` against the best point of a grid of settings, at each load."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import mean, median
from typing import Any

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave, rates
from tools.bench.servers.contender import Contender, serve_jitney, serve_named
from tools.bench.servers.launchers import DEFAULTS, TUNED
from tools.bench.workloads import Settings, Workload
from tools.harness.measuring import CORES, describe_machine

TUNABLE = ["tiny", "mlp", "minilm", "minilm-mixed"]
CONNECTIONS = [1, 8, 64]
FINALISTS = 3

# For each load, the grids hold a batch that its callers fill exactly, and one that never waits.
LIGHT_GRID = [
    Settings(1, 1, 64, 0),
    Settings(1, 1, 8, 0.2),
    Settings(1, 1, 32, 0.2),
    Settings(1, 1, 64, 1),
    Settings(CORES, 1, 1, 0),
    Settings(CORES, 1, 4, 0.2),
    Settings(CORES, 1, 32, 0),
    Settings(CORES, 1, 32, 1),
    Settings(1, CORES, 64, 0),
    Settings(1, CORES, 8, 1),
]
HEAVY_GRID = [
    Settings(CORES, 1, 1, 0),
    Settings(CORES, 1, 4, 1),
    Settings(CORES, 1, 8, 0),
    Settings(CORES, 1, 16, 0.2),
    Settings(CORES, 1, 32, 1),
    Settings(1, CORES, 8, 1),
    Settings(1, CORES, 32, 0),
    Settings(CORES, CORES, 4, 0),
    Settings(CORES, CORES, 16, 0),
]


def check_defaults(workload: Workload, rounds: int) -> dict[str, Any]:
    points = dict.fromkeys(HEAVY_GRID if workload.is_heavy else LIGHT_GRID)
    seconds = 1 if workload.is_heavy else 0.5
    # Many short rounds follow the machine's drift better than a few long ones, and both orders get as many.
    rounds *= 2
    with ExitStack() as stack:
        grid = {str(point): stack.enter_context(serve_named(TUNED, workload, point)) for point in points}
        defaults = stack.enter_context(serve_jitney(workload))
        closed = []
        for connections in CONNECTIONS:
            print(f"{workload.name}: the grid at {connections} connections")
            best, searched = search_grid(grid, connections, seconds)
            print(f"{workload.name}: the defaults against {best}")
            pair = {DEFAULTS: defaults, TUNED: grid[best]}
            runs = interleave(closed_loops(pair, connections, 1.5 * seconds), rounds)
            closed.append({"connections": connections, "searched": searched, "best": best, "runs": runs})

        # `pair`, `best` and `runs` are now those of the most connections.
        rate = median(rates(runs[TUNED])) / 2
        print(f"{workload.name}: p99 at {rate:,.0f} requests/s")
        steady: dict[str, Callable[[], Run]] = {
            name: partial(at_rate, server, rate, itertools.count()) for name, server in pair.items()
        }
        half = {"rate": rate, "best": best, "runs": interleave(steady, rounds)}
    return {"machine": describe_machine(), "closed": closed, "half": half}


def search_grid(grid: dict[str, Contender], connections: int, seconds: float) -> tuple[str, dict[str, float]]:
    """The best point, and each point's rate. The leaders run again, since one short run is partly luck."""
    contenders = closed_loops(grid, connections, seconds)
    runs = interleave(contenders, 1)

    def rate(name: str) -> float:
        return mean(rates(runs[name]))

    finalists = sorted(runs, key=rate, reverse=True)[:FINALISTS]
    for name, again in interleave({name: contenders[name] for name in finalists}, 1).items():
        runs[name] += again
    return max(finalists, key=rate), {name: rate(name) for name in runs}


def closed_loops(
    servers: dict[str, Contender], connections: int, seconds: float
) -> dict[str, Callable[[], Run]]:
    return {
        name: partial(generators.closed_loop, server, connections, seconds)
        for name, server in servers.items()
    }


def at_rate(server: Contender, rate: float, seeds: Iterator[int]) -> Run:
    """Each round has a new schedule, which both servers get."""
    flags = ["--warmup=250ms", "--max-error-rate=0", f"--seed={next(seeds)}"]
    with server.awake():
        run = generators.open_loop(
            server.url, server.workload, rate, 3.5 if server.workload.is_heavy else 1, *flags
        )
    return {"requests_per_second": run["goodput_per_second"], "p99_seconds": run["latency_seconds"]["p99"]}
