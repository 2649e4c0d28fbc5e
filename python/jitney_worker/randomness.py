"""Keeps forks from all drawing the same random numbers.

A generator that the model has seeded is left alone, since its workers may rely on agreeing. People choose
small seeds, and the system gives large ones. Python's own `random` looks after itself.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

LARGEST_CHOSEN_SEED = 1 << 32


def find_reseeders() -> list[Callable[[], object]]:
    reseeders: list[Callable[[], object]] = []
    if random := sys.modules.get("numpy.random"):
        for generator in gc.get_objects():
            if issubclass(type(generator), random.BitGenerator):
                seed = getattr(generator._seed_seq, "entropy", None)
                if isinstance(seed, int) and seed > LARGEST_CHOSEN_SEED:
                    reseeders.append(partial(reseed, generator))
    torch = sys.modules.get("torch")
    if torch and torch.initial_seed() > LARGEST_CHOSEN_SEED:
        reseeders.append(torch.default_generator.seed)
    return reseeders


def reseed(generator: Any) -> None:
    generator.state = type(generator)().state
