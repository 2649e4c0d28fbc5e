"""Three replicas behind HAProxy are restarted one after another, under verified load on REST and gRPC."""

import json
import re
import signal
from contextlib import ExitStack

from tools.deploy.balancer import haproxy
from tools.harness.paths import JITNEY
from tools.harness.processes import free_port, get, running, wait_for
from tools.harness.server import serve

PROTOCOLS = {"json": "rest", "grpc": "grpc"}
# With the timeout, a replica always has requests under way when its signal comes.
REPLICA = ["--demo", "--shutdown-delay=3s", "--batch-timeout-micros=20000", "--num-batch-threads=1"]
DISTINCT = 8
LOAD = ["--verify", f"--distinct={DISTINCT}", "--concurrency=24", "--warmup=0", "--duration=5m"]


def replica(port):
    return serve(*REPLICA, port=port, check_exit=False)


def answered(port, protocol):
    metrics = get(f"http://127.0.0.1:{port}/metrics").decode()
    return int(re.search(rf'model="demo",outcome="ok",protocol="{protocol}".* (\d+)', metrics)[1])


def wait_for_load(port):
    """More than `--verify` sends before the load, whose failures would not be counted."""
    wait_for(f"load on {port}", lambda: all(answered(port, it) > 8 * DISTINCT for it in PROTOCOLS.values()))


def restart_each_replica(stop, folder):
    """The old replicas' exit codes, and each protocol's results."""
    ports = [free_port() for _ in range(3)]
    with ExitStack() as stack:
        replicas = {port: stack.enter_context(replica(port)).process for port in ports}
        command = [JITNEY, "loadtest", stack.enter_context(haproxy(ports)), *LOAD]
        loads = [
            stack.enter_context(running(*command, f"--protocol={it}", f"--json={folder / it}"))
            for it in PROTOCOLS
        ]
        for port, old in replicas.items():
            wait_for_load(port)
            old.send_signal(stop)
            old.wait()
            stack.enter_context(replica(port))
            wait_for_load(port)
        for load in loads:
            load.send_signal(signal.SIGINT)
        # Ctrl-C's code shows that the load outlasted the restarts.
        assert [load.wait() for load in loads] == [130] * len(loads)
    runs = [json.loads((folder / it).read_text())["runs"][0] for it in PROTOCOLS]
    print({it: (run["requests"], run["errors"]) for it, run in zip(PROTOCOLS, runs, strict=True)})
    return [old.returncode for old in replicas.values()], runs


def test_no_request_fails(tmp_path):
    exit_codes, runs = restart_each_replica(signal.SIGTERM, tmp_path)
    assert exit_codes == [0, 0, 0]
    for run in runs:
        assert run["errors"] == []
        assert run["requests"]["ok"] == run["requests"]["sent"] > 0


def test_requests_do_fail_when_replicas_are_killed(tmp_path):
    """So the test above owes its pass to the drain, and not to a retry that hides everything."""
    _, runs = restart_each_replica(signal.SIGKILL, tmp_path)
    for run in runs:
        assert run["requests"]["ok"] < run["requests"]["sent"]
