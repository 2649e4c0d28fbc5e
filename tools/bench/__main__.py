"""Benchmarks Jitney and its peers. Each step adds to bench/results.json, so they can be run apart."""

import argparse
import json
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from .compare import SEARCHED, best_settings, measure, search
from .defaults import TUNABLE, check_defaults
from .duels import check_duels
from .embeddings import check_embeddings, search_embeddings
from .embeddings_report import write_embeddings_report
from .environment import BENCH, WORK, describe_machine
from .growth import check_growth
from .harness import check_harness
from .micro import run_micro
from .overload import SCENARIOS
from .report import write_report
from .scheduling_report import write_scheduling_report
from .server import BenchmarkError
from .targets_report import write_targets_report
from .workloads import WORKLOADS

RESULTS = BENCH / "results.json"
STEPS = [
    "search",
    "measure",
    "duels",
    "growth",
    "micro",
    "harness",
    "defaults",
    "overload",
    "embeddings-search",
    "embeddings",
    "report",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, epilog="With no options, it does everything."
    )
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--search", nargs="+", choices=SEARCHED, default=SEARCHED, help="whose settings to search"
    )
    parser.add_argument(
        "--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), help="of the overload step"
    )
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="runs of each (3)"
    )
    return parser.parse_args()


def rounded(results: dict[str, Any]) -> Any:
    return json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))


def save(results: dict[str, Any]) -> None:
    RESULTS.write_text(json.dumps(rounded(results), indent=1, ensure_ascii=False) + "\n")


def main() -> None:
    arguments = parse_arguments()
    results: dict[str, Any] = {key: {} for key in ["searched", "measured", *STEPS[2:-1]]}
    shutil.rmtree(WORK / "servers", ignore_errors=True)
    if RESULTS.exists():
        results |= json.loads(RESULTS.read_text())

    for workload in (WORKLOADS[name] for name in arguments.workloads):
        searches = results["searched"].setdefault(workload.name, {})
        for name in SEARCHED:
            is_needed = "measure" in arguments.steps and name not in searches
            if is_needed or ("search" in arguments.steps and name in arguments.search):
                searches[name] = search(name, workload)
                save(results)
        if "measure" in arguments.steps:
            results["measured"][workload.name] = measure(workload, best_settings(searches), arguments.rounds)
            save(results)
    whole_steps: dict[str, Callable[[int], dict[str, Any]]] = {
        "duels": check_duels,
        "growth": check_growth,
        "micro": lambda _rounds: run_micro(),
        "harness": check_harness,
    }
    for name in (name for name in whole_steps if name in arguments.steps):
        results[name] = whole_steps[name](arguments.rounds)
        save(results)
    if "defaults" in arguments.steps:
        for name in (name for name in TUNABLE if name in arguments.workloads):
            results["defaults"][name] = check_defaults(WORKLOADS[name], arguments.rounds)
            save(results)
    if "overload" in arguments.steps:
        for name in arguments.scenarios:
            print(f"overload: {name}")
            results["overload"][name] = {"machine": describe_machine(), **SCENARIOS[name](arguments.rounds)}
            save(results)
    is_needed = "embeddings" in arguments.steps and not results["embeddings-search"]
    if is_needed or "embeddings-search" in arguments.steps:
        results["embeddings-search"] = search_embeddings()
        save(results)
    if "embeddings" in arguments.steps:
        results["embeddings"] = check_embeddings(results["embeddings-search"], arguments.rounds)
        save(results)
    if "report" in arguments.steps:
        write_report(rounded(results))
        write_targets_report(rounded(results))
        write_scheduling_report(rounded(results))
        write_embeddings_report(rounded(results["embeddings"]))


if __name__ == "__main__":
    # The servers have sessions of their own, so only an orderly exit stops them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    # A flood holds thousands of connections open, and the servers inherit this.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        main()
    except (BenchmarkError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}\n{getattr(error, 'stdout', None) or ''}".strip())
    except KeyboardInterrupt:
        sys.exit(130)
