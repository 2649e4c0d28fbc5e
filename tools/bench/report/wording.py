"""How the page states a figure: the median of its rounds, with their range."""

import math
from collections.abc import Callable, Sequence
from statistics import median

from tools.bench.generators import Run
from tools.bench.rounds import rates
from tools.harness.measuring import number, ratios, spread


def ranged(values: Sequence[float], show: Callable[[float], str] = number) -> str:
    middle, least, most = map(show, (median(values), min(values), max(values)))
    if least == most:
        return middle
    unit = middle.lstrip("0123456789.,")
    if least.endswith(unit) and most.endswith(unit):
        least, most = least.removesuffix(unit), most.removesuffix(unit)
    return f"{middle} ({least} to {most})"


def central(rounds: Sequence[float]) -> list[float]:
    """Drops as many from each end as leaves the true median among the rest with 95% confidence.

    Each round is as likely to fall below the true median as above it, so this assumes no distribution.
    """
    count, dropped = len(rounds), 0
    while 2 * sum(math.comb(count, below) for below in range(dropped + 2)) <= 0.05 * 2**count:
        dropped += 1
    return sorted(rounds)[dropped : count - dropped]


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    each = central(ratios(ours, theirs))
    # This goes by the range as it is printed.
    is_tie = round(min(each), 2) <= 1 <= round(max(each), 2)
    return ("tie, " if is_tie else "") + spread(each, 2, "×")


def typical_rate(runs: Sequence[Run]) -> str:
    return ranged(central(rates(runs)))


def rate_ratio(ours: Sequence[Run], theirs: Sequence[Run]) -> str:
    return ratio(rates(ours), rates(theirs))


def percent(share: float) -> str:
    return f"{share:.1%}"


def mebibytes(size: float) -> str:
    return f"{number(size / 2**20)} MiB"
