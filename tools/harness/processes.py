"""Runs programs on loopback, and waits for them."""

import itertools
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

DEPLOY = Path(__file__).resolve().parent.parent
JITNEY = os.environ["JITNEY"]
PATIENCE_SECONDS = 90
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Below the ports that outgoing connections take, so that a restarted replica finds its own still free.
PORTS = itertools.count(20_000 + os.getpid() % 100 * 100)

Process = subprocess.Popen[bytes]
T = TypeVar("T")


def free_port() -> int:
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            return port


@contextmanager
def running(*command: str | Path, env: Mapping[str, str] | None = None) -> Iterator[Process]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(what: str, look: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def get(url: str) -> bytes:
    with HTTP.open(url, timeout=PATIENCE_SECONDS) as reply:
        return bytes(reply.read())


def status_of(url: str, body: bytes | None = None) -> int | None:
    """None if nothing answers."""
    try:
        with HTTP.open(url, body, timeout=PATIENCE_SECONDS) as reply:
            return int(reply.status)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def wait_until_ok(url: str, process: Process) -> None:
    wait_for(url, lambda: process.poll() is not None or status_of(url) == 200)
    assert process.poll() is None, f"{process.args!r} exited with {process.returncode}"


@contextmanager
def jitney_at(port: int, *arguments: str | Path) -> Iterator[Process]:
    """Unlike `harness.serve`, it takes the port and leaves the signals to the caller."""
    quiet = {"RUST_LOG": "warn", **os.environ}
    with running(JITNEY, "serve", f"--port={port}", *arguments, env=quiet) as process:
        wait_until_ok(f"http://127.0.0.1:{port}/v2/health/ready", process)
        yield process


def loadtest(url: str, *flags: str) -> Any:
    """The results of one level, whether or not the server passed."""
    with tempfile.NamedTemporaryFile() as results:
        command = [JITNEY, "loadtest", url, "--json", results.name, *flags]
        ended = subprocess.run(command, capture_output=True, text=True)
        assert ended.returncode in (0, 3), ended.stderr
        [run] = json.loads(Path(results.name).read_text())["runs"]
        return run


def cpu_seconds(process: Process) -> float:
    # User and system time are fields 14 and 15. Field 2 is a name in brackets, which may hold spaces.
    from_third = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(from_third[11]) + int(from_third[12])) / os.sysconf("SC_CLK_TCK")
