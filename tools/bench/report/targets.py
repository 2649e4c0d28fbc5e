"""The page's first table: each workload against its target."""

from statistics import median
from typing import Any

from tools.bench.report.wording import rate_ratio, typical_rate
from tools.bench.rounds import EMPTY_HANDLER, NO_SERVER, rates
from tools.bench.servers.launchers import DEFAULTS, PEERS
from tools.bench.steps.growth import VARIETY
from tools.bench.steps.targets import QUANTISED, RACES, UNOPTIMIZED, Runs
from tools.harness.measuring import ratios, table

Result = dict[str, Any]

LEAST_COSINE = 0.995
VARIETY_TARGET = 0.9
PICTURES_TARGET = 1.3


def target_of(name: str, instructions: list[str]) -> float | None:
    """How many times the rate of the best peer, and of no server, a race should reach on this CPU."""
    return {
        "resnet18": 1.3 if "AVX-512" in instructions else 1.5,
        "resnet50": 1.15,
        "cross-encoder": 1.13,
        "distilbert": 1.13,
        "minilm-int8": 1.8 if "VNNI" in instructions else None,
        "tiny": 3,
        "mlp": 1.7,
    }.get(name)


def verdict(target: float | None, runs: Runs, ours: str, rivals: list[str], is_right: bool = True) -> str:
    if target is None:
        return ""
    least = min(median(ratios(rates(runs[ours]), rates(runs[name]))) for name in rivals)
    return f"{target:g}×, {'met' if is_right and round(least, 2) >= target else 'missed'}"


def race_line(name: str, result: Result) -> list[str]:
    runs, alone = result["saturated"], result["alone"]
    ours, peers = runs[DEFAULTS], [it for it in PEERS if it in runs]
    # The best peer is the one that leaves Jitney the smallest lead.
    best = min(peers, key=lambda it: median(ratios(rates(ours), rates(runs[it]))), default=None)
    is_right = not result["answers"] or result["answers"][DEFAULTS]["least_cosine"] >= LEAST_COSINE
    rivals = [it for it in (*peers, NO_SERVER) if it in runs]
    return [
        RACES[name].workload.title,
        typical_rate(ours),
        f"{best}: {rate_ratio(ours, runs[best])}" if best else "",
        rate_ratio(ours, runs[NO_SERVER]) if NO_SERVER in runs else "",
        verdict(target_of(name, result["instructions"]), runs, DEFAULTS, rivals, is_right),
        rate_ratio(ours, runs[UNOPTIMIZED]),
        rate_ratio(alone[DEFAULTS], alone[UNOPTIMIZED]),
    ]


def int8_notes(result: Result) -> list[str]:
    runs, answers = result["saturated"], result["answers"]

    def cosines(name: str) -> str:
        return (
            f"{answers[name]['mean_cosine']:.4f} on average and {answers[name]['least_cosine']:.4f} at least"
        )

    ours = "With `--precision int8`, "
    if answers[DEFAULTS]["is_exact"]:
        ours += "Jitney kept MiniLM's exact graph on this CPU, so its answers did not change."
    else:
        ours += f"the cosine of MiniLM's vectors with the exact ones is {cosines(DEFAULTS)}."
    if "VNNI" not in result["instructions"]:
        ours += " The target of 1.8× is for a CPU with VNNI, which this one lacks."
    theirs = (
        "That server against mosec on the hub's quantised file:"
        f" {rate_ratio(runs[DEFAULTS], runs[QUANTISED])}."
        f" That file's cosine is {cosines(QUANTISED)}, for a text that runs alone."
    )
    return [ours, theirs]


def targets(results: Result) -> str:
    races = {name: results["targets"][name] for name in RACES if name in results["targets"]}
    if not races:
        return "`tools/run bench --steps targets report` measures these."
    headings = ["Workload", "Requests/s", "Against the best peer", "Against no server", "Target"]
    headings += ["Against `--optimize false`", "The same, for a lone caller"]
    instructions = sorted({name for it in races.values() for name in it["instructions"]})
    notes = [f"Of AVX2, AVX-512 and VNNI, the CPU has {' and '.join(instructions) or 'none'}."]
    if "minilm-int8" in races:
        notes += int8_notes(races["minilm-int8"])
    if "tiny" in races:
        runs = races["tiny"]["saturated"]
        notes.append(
            f"tiny against Jitney's own empty handler: {rate_ratio(runs[DEFAULTS], runs[EMPTY_HANDLER])}."
            f" That handler against mosec on tiny: {rate_ratio(runs[EMPTY_HANDLER], runs['mosec'])}."
        )
    for series in (it for it in VARIETY if it in results["targets"]):
        runs = results["targets"][series]["runs"]
        few, many = runs
        notes.append(
            f"{many} {series} against {few}: {rate_ratio(runs[many], runs[few])}."
            f" The target is {verdict(VARIETY_TARGET, runs, many, [few])}."
        )
    lines = (race_line(*race) for race in races.items())
    return "\n".join([table(headings, lines), "", *(f"- {note}" for note in notes)])
