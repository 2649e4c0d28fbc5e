"""Benchmarks Jitney and its peers. Each step adds to results.json, so they can be run apart."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench.pictures import check_pictures
from tools.bench.python_models.contests import CONTESTS, check_contest
from tools.bench.report.page import write_report
from tools.bench.rounds import best_settings
from tools.bench.servers.contender import run_to_the_end
from tools.bench.steps.defaults import TUNABLE, check_defaults
from tools.bench.steps.duels import check_duels, check_memory
from tools.bench.steps.embeddings import check_embeddings, search_embeddings
from tools.bench.steps.generator_cost import check_harness
from tools.bench.steps.growth import VARIETY, check_growth, check_variety
from tools.bench.steps.micro import run_micro
from tools.bench.steps.overload import SCENARIOS
from tools.bench.steps.peers import SEARCHED, measure, search
from tools.bench.steps.saturation import check_saturation
from tools.bench.steps.shared_memory import check_shared_memory
from tools.bench.steps.targets import RACES, check_race
from tools.bench.workloads import WORKLOADS, Settings, Workload
from tools.harness.measuring import describe_machine

RESULTS = Path(__file__).with_name("results.json")
STEPS = [
    "search",
    "measure",
    "targets",
    "python",
    "duels",
    "shared-memory",
    "memory",
    "growth",
    "micro",
    "harness",
    "saturation",
    "defaults",
    "overload",
    "embeddings-search",
    "embeddings",
    "pictures",
    "report",
]
TARGETS = [*RACES, *VARIETY]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/run bench", description=__doc__, epilog="With no options, it does everything."
    )
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--targets", nargs="*", choices=TARGETS, default=list(TARGETS), help="of the targets step"
    )
    parser.add_argument(
        "--contests", nargs="+", choices=CONTESTS, default=list(CONTESTS), help="of the python step"
    )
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


def known_best(results: dict[str, Any], name: str, workload: Workload) -> Settings:
    """Searches only if the results have no search for it."""
    searches = results["searched"].setdefault(workload.name, {})
    if name not in searches:
        searches[name] = search(name, workload)
        save(results)
    return best_settings(searches)[name]


def main() -> None:
    arguments = parse_arguments()
    results: dict[str, Any] = {key: {} for key in ["searched", "measured", *STEPS[2:-1]]}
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
    if "search" in arguments.steps:
        for name, workload in (
            it for race in arguments.targets if race in RACES for it in RACES[race].searches
        ):
            if workload.name not in WORKLOADS and name in arguments.search:
                results["searched"].setdefault(workload.name, {})[name] = search(name, workload)
                save(results)
    if "targets" in arguments.steps:
        for name in arguments.targets:
            check = partial(check_variety, name)
            if name in RACES:
                check = partial(check_race, RACES[name], partial(known_best, results))
            results["targets"][name] = check(arguments.rounds)
            save(results)
    if "python" in arguments.steps:
        for name in arguments.contests:
            results["python"][name] = check_contest(CONTESTS[name], arguments.rounds)
            save(results)
    whole_steps: dict[str, Callable[[int], dict[str, Any]]] = {
        "duels": check_duels,
        "shared-memory": check_shared_memory,
        "memory": check_memory,
        "growth": check_growth,
        "micro": lambda _rounds: run_micro(),
        "harness": check_harness,
        "saturation": check_saturation,
        "pictures": check_pictures,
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


if __name__ == "__main__":
    run_to_the_end(main)
