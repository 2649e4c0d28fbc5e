"""Interleaved runs, and the search for a contender's best settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Any, TypeVar

from tools.bench.generators import Run
from tools.bench.workloads import Settings
from tools.harness.measuring import take_turns

NO_SERVER = "No server"
EMPTY_HANDLER = "Empty handler"

AnyRun = TypeVar("AnyRun", bound=Run)


def interleave(contenders: Mapping[str, Callable[[], AnyRun]], rounds: int) -> dict[str, list[AnyRun]]:
    def run_and_print(name: str) -> AnyRun:
        run = contenders[name]()
        print(f"  {name:<36}{run['requests_per_second']:>12,.1f} requests/s")
        return run

    return take_turns({name: partial(run_and_print, name) for name in contenders}, range(rounds))


def rates(runs: Sequence[Run]) -> list[float]:
    return [run["requests_per_second"] for run in runs]


def rank(contenders: dict[Settings, Callable[[], Run]]) -> list[dict[str, Any]]:
    """Every candidate with its rate, best first."""
    runs = interleave({str(settings): run for settings, run in contenders.items()}, rounds=2)
    rate = {settings: median(rates(runs[str(settings)])) for settings in contenders}
    ranked = sorted(rate, key=lambda settings: -rate[settings])
    return [{"settings": asdict(settings), "requests_per_second": rate[settings]} for settings in ranked]


def best_settings(searches: dict[str, Any]) -> dict[str, Settings]:
    return {name: Settings(**ranked[0]["settings"]) for name, ranked in searches.items()}
