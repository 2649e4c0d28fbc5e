"""The manual's examples print what it says that they print."""

import pytest

from tools.conformance.documentation import examples, run_example


@pytest.mark.parametrize("example", examples("docs"), ids=str)
def test_example(server, example):
    run_example(example, server)
