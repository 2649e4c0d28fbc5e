"""What a scrape each second costs a saturated server that has 100 models."""

import argparse
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from statistics import median

from tools.deploy.programs import Process, cpu_seconds, free_port, get, jitney_at, loadtest
from tools.harness.paths import ROOT

MODELS = [f"model{number}" for number in range(100)]
SCRAPES = 200


@contextmanager
def scraping(url: str) -> Iterator[None]:
    done = threading.Event()
    scrapes: list[int] = []

    def scrape() -> None:
        while not done.wait(1 if scrapes else 0.5):
            scrapes.append(len(get(f"{url}/metrics")))

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
        assert scrapes and thread.is_alive(), "the scraper failed"
    finally:
        done.set()
        thread.join()


def throughput(url: str, seconds: int, is_scraped: bool) -> float:
    load = [*(f"--model={name}" for name in MODELS), "--distinct=4", "--concurrency=64", "--warmup=200ms"]
    with scraping(url) if is_scraped else nullcontext():
        run = loadtest(url, *load, f"--duration={seconds}s")
    assert not run["errors"], run["errors"]
    return float(run["goodput_per_second"])


def report_throughput(url: str, rounds: int, seconds: int) -> None:
    ratios = []
    for round_ in range(rounds):
        # Every other round is backwards, so that a drift in speed favours neither.
        rate = {it: throughput(url, seconds, it) for it in (False, True)[:: -1 if round_ % 2 else 1]}
        ratios.append(rate[True] / rate[False])
        print(f"  {rate[False]:>9,.0f} requests/s alone, {rate[True]:>9,.0f} scraped", flush=True)
    print(f"Scraped / alone: median {median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")


def report_cpu(url: str, server: Process) -> None:
    before = cpu_seconds(server)
    pages = [len(get(f"{url}/metrics")) for _ in range(SCRAPES)]
    each, cores = (cpu_seconds(server) - before) / SCRAPES, len(os.sched_getaffinity(0))
    series = sum(not line.startswith(b"#") for line in get(f"{url}/metrics").splitlines())
    print(f"A scrape has {series:,} series in {pages[-1] / 1000:,.0f} kB.")
    print(f"It takes {each * 1000:.1f} ms of the server's CPU time: {each / cores:.2%} of {cores} cores.")


def main() -> None:
    parser = argparse.ArgumentParser("deploy/measure scraping", description=__doc__)
    parser.add_argument("--rounds", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=4, help="of each run")
    arguments, port = parser.parse_args(), free_port()
    with jitney_at(port, *(f"{name}={ROOT}/models/demo/digits.onnx" for name in MODELS)) as server:
        report_throughput(f"http://127.0.0.1:{port}", arguments.rounds, arguments.seconds)
        report_cpu(f"http://127.0.0.1:{port}", server)


if __name__ == "__main__":
    main()
