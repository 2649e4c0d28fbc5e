"""What only a whole process shows: signals, the terminal and memory."""

import os
import pty
import re
import signal
import time
from pathlib import Path

import pytest


@pytest.mark.parametrize("load", ["--concurrency 4", "--rate 200", "--sweep"])
def test_ctrl_c_prints_the_results_so_far(demo, loadtest, load):
    test = loadtest(demo.url, f"{load} --warmup 0 --duration 1h")
    time.sleep(1.5)
    test.send_signal(signal.SIGINT)
    results = test.results(exit_code=130)
    [run] = results["runs"]
    assert results["interrupted"]
    assert run["requests"]["ok"] > 0 and run["duration_seconds"] < 3
    assert "Goodput" in test.report and "results so far" in test.report


def test_progress_is_shown_on_a_terminal_only(demo, loadtest):
    screen, terminal = pty.openpty()
    loadtest(demo.url, "--rate 100 --warmup 0 --duration 1s", stderr=terminal).results()
    os.set_blocking(screen, False)
    assert re.search(r"100/s, 0 of 1 s: .*p99", os.read(screen, 1 << 16).decode())

    piped = loadtest(demo.url, "--rate 100 --warmup 0 --duration 1s")
    piped.results()
    assert piped.log == ""


@pytest.mark.parametrize("load", ["--concurrency 64", "--rate 5k --max-connections 64"])
def test_memory_does_not_grow_with_the_duration(demo, loadtest, load):
    test = loadtest(demo.url, f"{load} --warmup 0 --duration 21s")

    def resident_kib_after(seconds):
        time.sleep(seconds)
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{test.pid}/status").read_text())[1])

    # By then the timeline has all its slices.
    early, late = resident_kib_after(4), resident_kib_after(16)
    requests = test.results()["runs"][0]["requests"]["sent"]
    print(f"{early} KiB after 4 s and {late} KiB after 20 s, with {requests} requests")
    assert requests > 100_000
    assert late - early < 1536
