"""Texts per second through the embeddings API, against the peers and against ONNX Runtime alone."""

import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from tools.bench import generators
from tools.bench.generators import Run
from tools.bench.rounds import NO_SERVER, best_settings, interleave, rank
from tools.bench.servers.contender import Contender
from tools.bench.servers.embedding_launchers import CANDIDATES, serve_texts
from tools.bench.servers.launchers import DEFAULTS
from tools.bench.steps.interference import check_interference
from tools.bench.texts import (
    MODEL,
    ONE_TEXT,
    TEXT_WORKLOADS,
    TextWorkload,
    body_for,
    length,
    padded,
    sentences,
)
from tools.bench.wire import Array
from tools.bench.workloads import TOLERANCE, Settings
from tools.harness.measuring import CORES, describe_machine
from tools.harness.processes import Failure

SPELL_SECONDS = 3
NO_SERVER_CANDIDATES = [*(Settings(CORES, 1, size, 0) for size in (4, 8, 32)), Settings(1, CORES, 16, 0)]


def search_embeddings() -> dict[str, Any]:
    """For each workload and contender, every candidate with its rate, best first."""
    print(f"embeddings: settings for {NO_SERVER}")
    alone = rank({settings: partial(no_server, settings) for settings in NO_SERVER_CANDIDATES})
    return {
        workload.name: {**{name: search(name, workload) for name in CANDIDATES}, NO_SERVER: alone}
        for workload in TEXT_WORKLOADS
    }


def search(name: str, workload: TextWorkload) -> list[dict[str, Any]]:
    print(f"embeddings, {workload.title}: settings for {name}")
    with ExitStack() as stack:
        servers = {it: stack.enter_context(serve_texts(name, workload, it)) for it in CANDIDATES[name]}
        return rank({it: partial(through_api, server, workload, spells=1) for it, server in servers.items()})


def check_embeddings(searched: dict[str, Any], rounds: int) -> dict[str, Any]:
    lengths = [length(text) for text in sentences()]
    return {
        "machine": describe_machine(),
        "python": platform.python_version(),
        "tokens": {"least": min(lengths), "median": int(np.median(lengths)), "most": max(lengths)},
        "workloads": {
            it.name: measure(it, best_settings(searched[it.name]), rounds) for it in TEXT_WORKLOADS
        },
        "interference": check_interference(rounds),
    }


def measure(workload: TextWorkload, best: dict[str, Settings], rounds: int) -> dict[str, Any]:
    print(f"embeddings, {workload.title}: each text counts as a request")
    with ExitStack() as stack:
        jitney = stack.enter_context(serve_texts(DEFAULTS, workload))
        peers = [stack.enter_context(serve_texts(name, workload, best[name])) for name in CANDIDATES]
        differences = {peer.name: float(np.abs(vectors(peer) - vectors(jitney)).max()) for peer in peers}
        if not all(difference <= TOLERANCE for difference in differences.values()):
            raise Failure(f"a peer's vectors differ from Jitney's: {differences}")

        contenders: dict[str, Callable[[], Run]] = {NO_SERVER: partial(no_server, best[NO_SERVER])}
        for server in (jitney, *peers):
            contenders[server.name] = partial(through_api, server, workload, spells=2)
        runs = interleave(contenders, rounds)
    return {
        "settings": {name: str(it) for name, it in best.items()},
        "differences": differences,
        "runs": runs,
    }


def vectors(server: Contender) -> Array:
    with server.awake():
        return np.concatenate([server.infer(body) for body in server.bodies])


def through_api(server: Contender, workload: TextWorkload, spells: int) -> Run:
    """Its rate is in texts. A spell takes a few seconds."""
    with server.awake():
        rate = single_texts(server, spells) if workload.rows == 1 else whole_passes(server, workload, spells)
    return {"requests_per_second": rate}


def single_texts(server: Contender, spells: int) -> float:
    path = server.place.folder / "sentences.txt"
    path.write_text("\n".join(sentences()))
    inputs = ["--protocol=embeddings", f"--model={MODEL}", f"--input={path}", "--rows=1"]
    load = [f"--concurrency={ONE_TEXT.connections}", "--warmup=1s", "--max-error-rate=0"]
    seconds = spells * SPELL_SECONDS
    return generators.fitted_rate(generators.run_loadtest(server.url, seconds, *inputs, *load), seconds)


def whole_passes(server: Contender, workload: TextWorkload, passes: int) -> float:
    """Large replies are few and come in bunches, so a rate over a fixed time would be far off."""
    texts = sentences() * passes
    bodies = [body_for(texts[at : at + workload.rows]) for at in range(0, len(texts), workload.rows)]
    with ThreadPoolExecutor(workload.connections) as callers:
        start = time.perf_counter()
        list(callers.map(server.post, bodies))
        return len(texts) / (time.perf_counter() - start)


def no_server(settings: Settings) -> Run:
    """One pass over the sentences, already tokenized, sorted and padded. Nothing is pooled."""
    # The longest go first, so that the workers finish together.
    texts, size = sorted(sentences(), key=length, reverse=True), settings.max_batch_size
    batches = [padded(texts[start : start + size]) for start in range(0, len(texts), size)]
    session = ONE_TEXT.session(settings.threads)

    def run(batch: dict[str, Array]) -> int:
        return len(session.run(None, batch)[0])

    with ThreadPoolExecutor(settings.workers) as workers:
        # This grows the runtime's memory to its full size before the clock starts.
        list(workers.map(run, batches[: settings.workers]))
        start = time.perf_counter()
        rows = sum(workers.map(run, batches))
        return {"requests_per_second": rows / (time.perf_counter() - start)}
