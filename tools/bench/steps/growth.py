"""Jitney on its defaults at the usual size of a load, and at ten and a hundred times that."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import interleave
from tools.bench.servers.contender import Contender, serve_jitney
from tools.bench.wire import Format, Request
from tools.bench.workloads import IMAGE, WORKLOADS, Workload, floats
from tools.harness.measuring import describe_machine

SECONDS = 3
VARIETY_ROUNDS = 7
TINY, MLP = WORKLOADS["tiny"], WORKLOADS["mlp"]


class Grown(Run):
    resident_bytes: int


def shapes(count: int) -> Callable[[np.random.Generator], list[Request]]:
    """A thousand requests of 720 floats, so that the shapes differ and the work does not."""
    divisors = [size for size in range(1, 721) if 720 % size == 0]
    every = [shape for shape in itertools.product(divisors, repeat=4) if math.prod(shape) == 720]
    return lambda random: [{"x": random.random((1, *every[at % count]), np.float32)} for at in range(1000)]


def any_shape(count: int) -> Workload:
    return Workload("shapes", "", "any_shape", shapes(count), TINY.candidates)


# For a few and for many, the workload and how many copies of its model are served.
VARIETY = {
    "models": {"1": (TINY, 1), "100": (TINY, 100)},
    "shapes": {"10": (any_shape(10), 1), "1,000": (any_shape(1000), 1)},
}


def cases() -> Iterator[tuple[str, str, Workload]]:
    """A series, a size within it, and the workload."""
    for series, workload in [("Connections, tiny", TINY), ("Queue depth, mlp", MLP)]:
        for count in (64, 640, 6400):
            yield series, f"{count:,}", replace(workload, connections=count)
    for series, is_json in [("Images in a request, binary", False), ("Images in a request, JSON", True)]:
        for rows in (1, 10):
            make = floats(1, 3, 224, 224, rows=rows)
            yield series, str(rows), replace(IMAGE, make_requests=make, insists_on_json=is_json)


def load(server: Contender, models: int, seconds: int) -> Grown:
    routes = [server.launch.route, *(f"/v2/models/copy{at}/infer" for at in range(1, models))]
    # A single request would spare wrk its script, and favour the smallest size.
    count = max(len(server.bodies), len(routes), 1 if server.workload.is_heavy else 2)
    bodies = server.bodies
    if server.workload.has_mixed_shapes:
        bodies = [Format.OIP_BINARY.encode(request) for request in server.workload.requests]
    pairs = itertools.islice(zip(itertools.cycle(routes), itertools.cycle(bodies)), count)
    requests = [generators.http_request(f"POST {route}", body.headers, body.data) for route, body in pairs]
    run = generators.wrk_with(server, seconds, requests)
    return {**run, "resident_bytes": server.usage.peak_bytes()}


def compare_sizes(
    sizes: dict[str, tuple[Workload, int]], seconds: int, rounds: int
) -> dict[str, list[Grown]]:
    with ExitStack() as stack:
        contenders: dict[str, Callable[[], Grown]] = {}
        for size, (workload, models) in sizes.items():
            copies = (f"copy{at}={workload.path}" for at in range(1, models))
            server = stack.enter_context(serve_jitney(workload, *copies))
            contenders[size] = partial(load, server, models, seconds)
        return interleave(contenders, rounds)


def check_growth(rounds: int) -> dict[str, Any]:
    results = {}
    for series, sizes in itertools.groupby(cases(), lambda case: case[0]):
        print(f"growth: {series}")
        results[series] = compare_sizes({size: (it, 1) for _, size, it in sizes}, SECONDS, rounds)
    return {"machine": describe_machine(), "series": results}


def check_variety(series: str, rounds: int) -> dict[str, Any]:
    print(series)
    return {"machine": describe_machine(), "runs": compare_sizes(VARIETY[series], 1, VARIETY_ROUNDS * rounds)}
