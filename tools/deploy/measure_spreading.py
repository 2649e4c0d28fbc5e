"""The batches that one load makes on one replica, and on three under each of HAProxy's policies."""

import argparse
import os
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from tools.deploy.balancer import CONFIG, haproxy
from tools.harness.loadtest import loadtest
from tools.harness.processes import free_port
from tools.harness.server import serve

# A fixed wait stands in for a slow run. Real work would make the replicas compete for this machine's cores.
REPLICA = ["--demo", "--batch-timeout-micros=5000", "--max-batch-size=32", "--num-batch-threads=1"]
LOAD = ["--rate=2000", "--warmup=200ms", "--max-error-rate=0"]
POLICIES = {
    # With no `maxconn`, the first replica never overflows.
    "One replica": "balance first",
    "Three, `roundrobin`": "balance roundrobin",
    "Three, `leastconn`": "balance leastconn",
    "Three, `first` with `maxconn 32`": "balance first\n    default-server maxconn 32",
}


def main() -> None:
    os.environ.setdefault("RUST_LOG", "warn")
    parser = argparse.ArgumentParser("tools/run spreading", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    arguments, ports = parser.parse_args(), [free_port() for _ in range(3)]
    results = defaultdict(list)
    with ExitStack() as stack:
        for port in ports:
            stack.enter_context(serve(*REPLICA, port=port))
        for _ in range(arguments.rounds):
            for name, policy in POLICIES.items():
                with haproxy(ports, CONFIG.replace("balance leastconn", policy)) as url:
                    [run] = loadtest(url, *LOAD, f"--duration={arguments.seconds}s")
                results[name].append(run["batch_size"]["mean"])

    print("| Replicas and policy | Mean batch | Range |\n|---|---:|---:|")
    for name, means in results.items():
        print(f"| {name} | {median(means):.1f} | {min(means):.1f} to {max(means):.1f} |")


if __name__ == "__main__":
    main()
