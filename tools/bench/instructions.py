"""Counts the server's instructions for one request to the tiny model, under Valgrind.

A count shows a change of under 1%, which a clock cannot.
It leaves out the kernel and the model's own processes.
"""

import argparse
import http.client
import os
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from tools.bench.wire import Format
from tools.bench.workloads import WORKLOADS
from tools.harness.measuring import table
from tools.harness.processes import Failure, free_port, output_of, running
from tools.harness.server import read_banner

WORKLOAD = WORKLOADS["tiny"]
ROUNDS = 5
REQUESTS = 400
# A thread with less than this share runs by the clock, so its count says only how long the round took.
LEAST_SHARE = 0.05


def count(binary: str) -> list[float]:
    """One caller sends them in turn, so each request is a batch of its own, however busy the machine is."""
    body, port = Format.OIP_JSON.encode(WORKLOAD.requests[0]), free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--separate-threads=yes"]
        valgrind.append(f"--callgrind-out-file={folder}/counts")
        command = [binary, "serve", str(WORKLOAD.path), f"--port={port}", "--poll-interval=0s"]
        with running(*valgrind, *command, stdout=subprocess.PIPE, bufsize=0, env=environment) as process:
            if not read_banner(process):
                raise Failure(f"{binary} did not start")
            connection = http.client.HTTPConnection("127.0.0.1", port)
            for _ in range(1 + ROUNDS):
                for _ in range(REQUESTS):
                    connection.request("POST", f"/v2/models/{WORKLOAD.model}/infer", body.data, body.headers)
                    reply = connection.getresponse()
                    if (text := reply.read()) and reply.status != http.HTTPStatus.OK:
                        raise Failure(f"{binary} answered {text!r}")
                output_of("callgrind_control", "--dump", str(process.pid))
        # The first dump has the start and the warm-up.
        return [total(Path(folder), dump) / REQUESTS for dump in range(2, 2 + ROUNDS)]


def total(folder: Path, dump: int) -> int:
    texts = [path.read_text() for path in folder.glob(f"counts.{dump}-*")]
    threads = [int(count) for text in texts for count in re.findall(r"^totals: (\d+)", text, re.MULTILINE)]
    return sum(count for count in threads if count >= LEAST_SHARE * sum(threads))


def main() -> None:
    parser = argparse.ArgumentParser("tools/run instructions", description=__doc__)
    parser.add_argument("binaries", nargs="+", metavar="BINARY")
    counts = {binary: count(binary) for binary in parser.parse_args().binaries}
    first = median(next(iter(counts.values())))
    rows = [
        [binary, f"{median(it):,.0f} ({min(it):,.0f} to {max(it):,.0f})", f"{median(it) / first:.4f}"]
        for binary, it in counts.items()
    ]
    print(table(["Binary", "Instructions a request", "Against the first"], rows))


if __name__ == "__main__":
    main()
