"""Runs programs on loopback, waits for them, and always stops them."""

import itertools
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

PATIENCE_SECONDS = 90
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Below the ports that outgoing connections take, so that a restarted replica finds its own still free.
PORTS = itertools.count(20_000 + os.getpid() % 100 * 100)

Process = subprocess.Popen[bytes]
T = TypeVar("T")


class Failure(Exception):
    """Something happened that stops a test, or would make a benchmark's figures meaningless."""


def output_of(*command: str | Path, timeout: float | None = None) -> str:
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=timeout)
    return ended.stdout.strip()


def free_port() -> int:
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            return port


@contextmanager
def running(*command: str | Path, stop_seconds: float = 3, **options: Any) -> Iterator[Process]:
    """Ends the program with SIGTERM, and with SIGKILL after `stop_seconds`. `options` go to `Popen`."""
    with subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, **options}) as process:
        send = signal_group if options.get("start_new_session") else Process.send_signal
        try:
            yield process
        finally:
            # A test may have paused it.
            send(process, signal.SIGCONT)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(stop_seconds)
            send(process, signal.SIGKILL)


def signal_group(leader: Process, number: int) -> None:
    """Signals a program that has a session of its own, and every process that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, number)


def wait_for(what: str, look: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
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
    if process.poll() is not None:
        raise Failure(f"{process.args!r} exited with {process.returncode}")
