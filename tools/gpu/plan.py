"""All that differs between the real run and its rehearsal, and the rows that a run reports."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Of an output's largest value. The GPU multiplies in TF32.
TOLERANCE = 0.01


class Row(NamedTuple):
    claim: str
    found: str
    holds: bool
    is_target: bool = False


@dataclass(frozen=True)
class Plan:
    is_on_gpu: bool
    serve_flags: tuple[str, ...]
    # The models' widths, and the image's side, are divided by this.
    shrink: int
    batch_sizes: tuple[int, ...]
    level_seconds: float
    first_seconds: float
    most_rounds: int

    def rounds(self, allowed_seconds: float) -> Iterator[int]:
        """Drops the rounds that would overrun, since a GPU is often rented by the minute."""
        start = time.monotonic()
        for done in range(self.most_rounds):
            if done and (time.monotonic() - start) * (done + 1) / done > allowed_seconds:
                return
            yield done


REAL = Plan(True, ("--device=cuda:0",), 1, (1, 8, 16, 32, 64, 128, 256), 4, 10, 3)
REHEARSAL = Plan(False, ("--device=cpu", "--few-shapes=true"), 16, (1, 8), 0.3, 0.5, 2)
