"""The performance page says what the results file holds."""

import json

import pytest

from tools.bench.report.page import BLOCK, BLOCKS, PAGE, filled
from tools.bench.report.wording import ratio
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
