"""Starts Jitney. Every suite and benchmark starts it with `serve`."""

import re
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.harness.paths import JITNEY
from tools.harness.processes import Failure, Process, get, running

# A first start may download ONNX Runtime and a model.
START_SECONDS = 600
# This is longer than the default `shutdown_grace`.
STOP_SECONDS = 45


@dataclass
class Server:
    process: Process
    address: str
    banner: str

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def metric(self, name: str, model: str) -> float:
        pattern = rf'^jitney_{name}{{model="{re.escape(model)}".*}} (\S+)$'
        values = re.findall(pattern, get(f"{self.url}/metrics").decode(), re.MULTILINE)
        return sum(map(float, values))


@contextmanager
def serve(
    *arguments: str | Path,
    port: int | None = 0,
    binary: str | Path = JITNEY,
    check_exit: bool = True,
    **options: Any,
) -> Iterator[Server]:
    """Runs `jitney serve` until the block ends, when it must exit with 0 unless `check_exit` is off.

    A `port` of 0 takes a free one, and None leaves it to the arguments. `options` go to `Popen`.
    """
    command = [binary, "serve", *([] if port is None else [f"--port={port}"]), *arguments]
    with running(
        *command, stop_seconds=STOP_SECONDS, stdout=subprocess.PIPE, bufsize=0, **options
    ) as process:
        banner = read_banner(process)
        address = re.search(r"http://(\S+)", banner)
        if not address:
            log = getattr(options.get("stderr"), "name", "its log above")
            raise Failure(f"`{' '.join(map(str, command))}` did not start; see {log}")
        yield Server(process, address[1], banner)
    if check_exit and process.returncode != 0:
        raise Failure(f"the server exited with {process.returncode}")


def read_banner(process: Process) -> str:
    """The start-up lines, which come in one write once the models have loaded. Empty if none come."""
    assert process.stdout
    is_readable, _, _ = select.select([process.stdout], [], [], START_SECONDS)
    return process.stdout.read(1 << 20).decode() if is_readable else ""
