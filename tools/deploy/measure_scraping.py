"""What a scrape each second costs a saturated server that has 100 models."""

import argparse
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from tools.harness.loadtest import loadtest
from tools.harness.measuring import CORES, ratios, spread, take_turns
from tools.harness.paths import ROOT
from tools.harness.processes import get
from tools.harness.server import serve
from tools.harness.usage import Usage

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
        [run] = loadtest(url, *load, f"--duration={seconds}s", "--max-error-rate=0")
    return float(run["goodput_per_second"])


def report_throughput(url: str, rounds: int, seconds: int) -> None:
    sides = {name: partial(throughput, url, seconds, name == "scraped") for name in ("alone", "scraped")}
    rates = take_turns(sides, range(rounds))
    print(f"Requests/s alone: {spread(rates['alone'], 0)}")
    print(f"Scraped / alone: {spread(ratios(rates['scraped'], rates['alone']), 3, '×')}")


def report_cpu(url: str, usage: Usage) -> None:
    before = usage.cpu_seconds()
    pages = [len(get(f"{url}/metrics")) for _ in range(SCRAPES)]
    each = (usage.cpu_seconds() - before) / SCRAPES
    series = sum(not line.startswith(b"#") for line in get(f"{url}/metrics").splitlines())
    print(f"A scrape has {series:,} series in {pages[-1] / 1000:,.0f} kB.")
    print(f"It takes {each * 1000:.1f} ms of the server's CPU time: {each / CORES:.2%} of {CORES} cores.")


def main() -> None:
    os.environ.setdefault("RUST_LOG", "warn")
    parser = argparse.ArgumentParser("tools/run scraping", description=__doc__)
    parser.add_argument("--rounds", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=4, help="of each run")
    arguments = parser.parse_args()
    with serve(*(f"{name}={ROOT}/models/demo/digits.onnx" for name in MODELS)) as server:
        report_throughput(server.url, arguments.rounds, arguments.seconds)
        report_cpu(server.url, Usage(server.process.pid))


if __name__ == "__main__":
    main()
