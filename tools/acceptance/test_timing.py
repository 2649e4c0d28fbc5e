"""The numbers against a real clock, where the true ones are known."""

import itertools
import signal
import threading
import time

import pytest


def pause(process, after, seconds):
    time.sleep(after)
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


def test_a_pause_of_seven_seconds_in_ten_shows_in_the_median(demo, loadtest):
    test = loadtest(demo.url, "--rate 100 --arrivals uniform --warmup 0 --duration 10s")
    pause(demo.process, after=1, seconds=7)
    [run] = test.results()["runs"]
    # Three in ten are prompt, and the others wait evenly from 0 to 7 s. If the server's listen queue
    # overflows, the kernel's retries add to that.
    assert run["requests"]["ok"] == 1000
    assert 1.8 < run["latency_seconds"]["p50"] < 4
    assert run["latency_seconds"]["p99"] > 6.5


@pytest.mark.parametrize("load", ["--rate 200", "--concurrency 32"])
def test_percentiles_are_within_a_tenth_of_the_service_times(scripted, loadtest, load):
    # Each of 2, 4, ... 200 ms in turn, shuffled.
    times = itertools.cycle([(index * 37 % 100 + 1) * 0.002 for index in range(100)])
    url = scripted(lambda: time.sleep(next(times)))
    [run] = loadtest(url, f"--model m {load} --duration 5s").results()["runs"]
    truth = {"p50": 0.100, "p90": 0.180, "p99": 0.198, "p999": 0.200}
    assert {name: run["latency_seconds"][name] for name in truth} == pytest.approx(truth, rel=0.1)


def test_capacity_is_within_a_tenth_of_one_workers(scripted, loadtest):
    lock, free_at = threading.Lock(), 0.0

    def serve_for_ten_milliseconds():
        nonlocal free_at
        with lock:
            done_at = free_at = max(free_at, time.monotonic()) + 0.010
        time.sleep(max(0, done_at - time.monotonic()))

    flags = "--model m --sweep --arrivals uniform --latency-target 50ms --warmup 500ms --duration 2s"
    results = loadtest(scripted(serve_for_ten_milliseconds), flags).results()
    assert results["capacity"]["rate"] == pytest.approx(100, rel=0.1)
    assert results["runs"][-1]["goodput_per_second"] == pytest.approx(100, rel=0.1)
    assert results["runs"][-1]["offered_per_second"] > 110


def test_requests_leave_well_within_a_millisecond_of_their_time(demo, loadtest):
    [run] = loadtest(demo.url, "--rate 500 --duration 2s").results()["runs"]
    assert run["generator"]["send_lag_seconds"]["p50"] < 0.0003


def test_a_generator_that_is_held_up_blames_itself(demo, loadtest):
    test = loadtest(demo.url, "--rate 200 --warmup 0 --duration 2s")
    pause(test, after=0.5, seconds=0.5)
    test.results()
    assert "the generator fell behind" in test.report
