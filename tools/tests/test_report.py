"""The performance page says what the results file holds."""

import json

import pytest

from tools.bench.report.page import BLOCK, BLOCKS, PAGE, filled
from tools.bench.report.python_models import python_models
from tools.bench.report.targets import targets
from tools.bench.report.wording import central, ratio
from tools.harness.paths import ROOT


def test_the_page_has_every_block_and_is_up_to_date():
    page = PAGE.read_text()
    assert set(BLOCK.findall(page)) == set(BLOCKS)
    assert filled(page, json.loads((ROOT / "tools/bench/results.json").read_text())) == page


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([2, 6, 12], [1, 2, 3], "3.00× (2.00 to 4.00)"),
        ([1, 1, 1], [2, 4, 5], "0.25× (0.20 to 0.50)"),
        ([9, 20, 30], [10, 10, 10], "tie, 2.00× (0.90 to 3.00)"),
        ([1001, 2000], [1000, 1000], "tie, 1.50× (1.00 to 2.00)"),
    ],
)
def test_a_range_that_spans_one_is_a_tie(ours, theirs, expected):
    assert ratio(ours, theirs) == expected


@pytest.mark.parametrize(("rounds", "dropped"), [(1, 0), (3, 0), (8, 0), (9, 1), (12, 2), (24, 6), (100, 39)])
def test_a_range_is_the_sign_test_s_interval(rounds, dropped):
    assert central(list(reversed(range(rounds)))) == list(range(dropped, rounds - dropped))


def race(instructions, rivals, answers):
    rates = {"Jitney, defaults": 200, "Jitney, --optimize false": 100, **rivals}
    runs = {name: [{"requests_per_second": rate}] for name, rate in rates.items()}
    return {"instructions": instructions, "saturated": runs, "alone": runs, "answers": answers}


@pytest.mark.parametrize(
    ("instructions", "triton", "no_server", "expected"),
    [
        (["AVX2"], 125, 100, "| Triton: 1.60× (1.60 to 1.60) | 2.00× (2.00 to 2.00) | 1.5×, met |"),
        (["AVX2"], 140, 100, "1.5×, missed"),
        (["AVX2"], 100, 140, "1.5×, missed"),
        (["AVX2", "AVX-512"], 140, 140, "1.3×, met"),
    ],
)
def test_a_target_is_met_against_every_rival_or_missed(instructions, triton, no_server, expected):
    result = race(instructions, {"mosec": 100, "Triton": triton, "No server": no_server}, {})
    assert expected in targets({"targets": {"resnet18": result}})


@pytest.mark.parametrize(
    ("instructions", "is_exact", "cosine", "expected"),
    [
        (["AVX2"], True, 1, "kept MiniLM's exact graph"),
        (["VNNI"], False, 0.996, "1.8×, met"),
        (["VNNI"], False, 0.994, "1.8×, missed"),
    ],
)
def test_int8_is_judged_by_its_answers_too(instructions, is_exact, cosine, expected):
    answer = {"is_exact": is_exact, "least_cosine": cosine, "mean_cosine": cosine}
    quantised = "mosec, on the quantised file"
    result = race(
        instructions, {"mosec": 100, quantised: 150}, {"Jitney, defaults": answer, quantised: answer}
    )
    assert expected in targets({"targets": {"minilm-int8": result}})


@pytest.mark.parametrize(
    ("contest", "ours", "expected"),
    [
        ("pipeline", 2, "At least 2×, met"),
        ("pipeline", 1.9, "At least 2×, missed"),
        ("lone-caller", 0.5, "At most 0.5×, met"),
        ("lone-caller", 0.6, "At most 0.5×, missed"),
    ],
)
def test_a_rate_must_reach_its_target_and_a_latency_stay_within_it(contest, ours, expected):
    figures = {"Jitney, defaults": ours, "Triton": 1}
    runs = {name: [{"requests_per_second": it, "p50_seconds": it}] for name, it in figures.items()}
    assert expected in python_models({"python": {contest: {"runs": runs}}})
