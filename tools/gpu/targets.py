"""The benchmark. Its sides take turns, so that drift in the card's clock falls on all of them."""

from collections.abc import Iterator
from statistics import median

from tools.gpu.bare import Session
from tools.gpu.models import TOKENS, Model
from tools.gpu.plan import Plan, Row
from tools.gpu.server import ServedModel, serve_model
from tools.harness.measuring import spread, take_turns
from tools.harness.processes import Process

MIXED_LENGTHS = "--length=lognormal:64,0.8,4..512"


def speed(plan: Plan, bare: Session, batched: ServedModel, unbatched: ServedModel) -> Iterator[Row]:
    seconds, length = plan.level_seconds, f"--length={TOKENS}"
    best = max(plan.batch_sizes, key=lambda rows: bare.rows_per_second(rows, seconds / 4))

    def lone_caller() -> float:
        return float(batched.load(seconds / 2, "--concurrency=1", length)[0]["latency_seconds"]["p50"])

    sides = {
        "bare": lambda: bare.rows_per_second(best, seconds),
        "batched": lambda: batched.capacity(seconds, length),
        "unbatched": lambda: unbatched.capacity(seconds / 2, length),
        "bare ms": lambda: 1000 * bare.single_run_seconds(seconds / 2),
        "lone ms": lambda: 1000 * lone_caller(),
    }
    runs = take_turns(sides, plan.rounds(allowed_seconds=70))
    typical = {name: median(values) for name, values in runs.items()}

    def target(claim: str, found: str, holds: bool) -> Row:
        return Row(f"{batched.model.title}: {claim}", f"{found}; rounds: {len(runs['bare'])}", holds, True)

    share = typical["batched"] / typical["bare"]
    found = f"{spread(runs['batched'], 0, '/s')} against {spread(runs['bare'], 0, '/s')} at {best} rows"
    yield target("at least 90% of the bare loop's best rate", f"**{share:.1%}**: {found}", share >= 0.9)

    gain, bare_gain = typical["batched"] / typical["unbatched"], typical["bare"] * typical["bare ms"] / 1000
    found = f"**{gain:.2f}×** {spread(runs['unbatched'], 0, '/s')}; the bare loop gains {bare_gain:.2f}×"
    claim = "at least 4× `--max-batch-size 1`, unless the bare loop gains less than 4×"
    yield target(claim, found, gain >= 4 or bare_gain < 4)

    extra = typical["lone ms"] - typical["bare ms"]
    found = f"{spread(runs['lone ms'], 2, ' ms')} against {spread(runs['bare ms'], 2, ' ms')}"
    yield target("a lone caller waits at most 0.5 ms more", f"**{extra:+.2f} ms**: {found}", extra <= 0.5)


def first_seconds(plan: Plan, model: Model, started: list[Process]) -> Iterator[Row]:
    # On a server of its own, since finding the capacity would warm every shape.
    with serve_model(plan, model, started) as server:
        rate = server.capacity(plan.level_seconds, MIXED_LENGTHS) / 2
    first, steady = [], []
    for _ in plan.rounds(allowed_seconds=120):
        with serve_model(plan, model, started) as server:
            levels = server.load(plan.first_seconds, MIXED_LENGTHS, f"--rate={rate:.1f},{rate:.1f}", warmup=0)
        first.append(1000 * levels[0]["latency_seconds"]["p999"])
        steady.append(1000 * levels[1]["latency_seconds"]["p999"])
    ratio = median(first) / median(steady)
    claim = (
        f"{model.title}, mixed lengths: p99.9 in the first {plan.first_seconds} s is within 2× of the next"
    )
    found = f"{spread(first, 1, ' ms')} against {spread(steady, 1, ' ms')} at {rate:,.0f}/s"
    yield Row(claim, f"**{ratio:.2f}×**: {found}; rounds: {len(first)}", ratio <= 2, is_target=True)
