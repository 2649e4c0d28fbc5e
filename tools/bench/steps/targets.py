"""Jitney against the best peers, no server, and itself without rewrites, in many short rounds."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import EMPTY_HANDLER, NO_SERVER, interleave
from tools.bench.servers.contender import Contender, serve_jitney, serve_named
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.texts import CHECKED_TEXTS, padded, sentences
from tools.bench.wire import Array
from tools.bench.workloads import (
    CROSS_ENCODER,
    DISTILBERT,
    RESNET50,
    TOLERANCE,
    WORKLOADS,
    Settings,
    Workload,
)
from tools.harness.measuring import describe_machine, vector_instructions

UNOPTIMIZED = "Jitney, --optimize false"
QUANTISED = "mosec, on the quantised file"
MINILM = WORKLOADS["minilm"]
INT8 = replace(MINILM, title="MiniLM, int8", is_exact=False)
QUANTISED_FILE = replace(INT8, name="minilm-quantised", model="minilm_quantised")

# The rounds for each of `--rounds`. A light model is also started afresh for each.
HEAVY_ROUNDS, LIGHT_ROUNDS = 3, 8

Runs = dict[str, list[Run]]
# The best settings that are known for a contender on a workload.
Best = Callable[[str, Workload], Settings]


@dataclass(frozen=True)
class Race:
    workload: Workload
    # Of each run at saturation.
    seconds: int
    # LitServe and MLServer have never been the fastest, and Triton only on heavy models.
    rivals: tuple[str, ...] = ("mosec", "Triton", NO_SERVER)
    flags: tuple[str, ...] = ()

    @property
    def searches(self) -> list[tuple[str, Workload]]:
        return [("mosec", QUANTISED_FILE) if it == QUANTISED else (it, self.workload) for it in self.rivals]


RACES = {
    "resnet18": Race(WORKLOADS["resnet18"], 2),
    "resnet50": Race(RESNET50, 3),
    "cross-encoder": Race(CROSS_ENCODER, 2),
    "distilbert": Race(DISTILBERT, 3),
    "minilm": Race(MINILM, 2, rivals=()),
    "minilm-int8": Race(INT8, 2, ("mosec", "Triton", QUANTISED), ("--precision=int8",)),
    "tiny": Race(WORKLOADS["tiny"], 1, ("mosec",)),
    "mlp": Race(WORKLOADS["mlp"], 1, ("mosec",)),
}


def check_race(race: Race, best: Best, rounds: int) -> dict[str, Any]:
    settings = {name: best(*search) for name, search in zip(race.rivals, race.searches, strict=True)}
    starts, each = (1, HEAVY_ROUNDS * rounds) if race.workload.is_heavy else (rounds, LIGHT_ROUNDS)
    saturated: Runs = defaultdict(list)
    alone: Runs = defaultdict(list)
    answers = {}
    for _ in range(starts):
        with ExitStack() as stack:
            servers = start_servers(race, settings, stack)
            print(f"{race.workload.title}: at saturation")
            for name, runs in interleave(at_saturation(race, servers, settings), each).items():
                saturated[name] += runs
            print(f"{race.workload.title}: a lone caller")
            lone = {name: partial(generators.wrk, servers[name], 1, 1) for name in (DEFAULTS, UNOPTIMIZED)}
            for name, runs in interleave(lone, HEAVY_ROUNDS * rounds // starts).items():
                alone[name] += runs
            if QUANTISED in servers:
                answers = {name: on_real_texts(servers[name]) for name in (DEFAULTS, QUANTISED)}
    return {
        "machine": describe_machine(),
        "instructions": vector_instructions(),
        "settings": {name: str(it) for name, it in settings.items()},
        "saturated": saturated,
        "alone": alone,
        "answers": answers,
    }


def start_servers(race: Race, settings: dict[str, Settings], stack: ExitStack) -> dict[str, Contender]:
    exact = replace(race.workload, is_exact=True)
    servers = {
        DEFAULTS: serve_jitney(race.workload, *race.flags),
        UNOPTIMIZED: serve_jitney(exact, "--optimize=false"),
    }
    for name, best in settings.items():
        if name == QUANTISED:
            servers[name] = serve_named("mosec", QUANTISED_FILE, best)
        elif name != NO_SERVER:
            servers[name] = serve_named(name, exact, best)
    return {name: stack.enter_context(server) for name, server in servers.items()}


def at_saturation(
    race: Race, servers: dict[str, Contender], settings: dict[str, Settings]
) -> dict[str, Callable[[], Run]]:
    runs: dict[str, Callable[[], Run]] = {
        name: partial(generators.wrk, server, race.seconds) for name, server in servers.items()
    }
    if NO_SERVER in settings:
        runs[NO_SERVER] = partial(generators.no_server, race.workload, settings[NO_SERVER], race.seconds / 2)
    if race.workload.name == "tiny":
        runs[EMPTY_HANDLER] = partial(generators.empty_handler, servers[DEFAULTS], race.seconds)
    # Every ratio has the defaults in it, so they run in the middle, nearest in time to all the others.
    order = [name for name in runs if name != DEFAULTS]
    order.insert((len(order) + 1) // 2, DEFAULTS)
    return {name: runs[name] for name in order}


def on_real_texts(server: Contender) -> dict[str, Any]:
    """Compares its sentence vectors with those of ONNX Runtime on the FP32 file. Each text is sent alone."""
    session, cosines, is_exact = MINILM.session(1), [], True
    with server.awake():
        for request in (padded([text]) for text in sentences()[:CHECKED_TEXTS]):
            expected = session.run(None, request)[0][0]
            found = server.infer(server.launch.format.encode(request)).reshape(expected.shape)
            cosines.append(float(sentence_vector(found) @ sentence_vector(expected)))
            is_exact &= np.allclose(found, expected, TOLERANCE, TOLERANCE)
    return {"is_exact": bool(is_exact), "least_cosine": min(cosines), "mean_cosine": float(np.mean(cosines))}


def sentence_vector(tokens: Array) -> Array:
    mean: Array = tokens.mean(axis=0)
    return mean / np.linalg.norm(mean)
