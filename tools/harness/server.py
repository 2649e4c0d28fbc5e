"""Starts Jitney."""

import os
import re
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    address: str
    banner: str

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def metric(self, name: str, model: str) -> float:
        with urllib.request.urlopen(f"{self.url}/metrics") as reply:
            text = reply.read().decode()
        pattern = rf'^jitney_{name}{{model="{re.escape(model)}".*}} (\S+)$'
        return sum(float(value) for value in re.findall(pattern, text, re.MULTILINE))


@contextmanager
def serve(*arguments: str | Path) -> Iterator[Server]:
    """A server on a free port, which must exit with 0 when it is told to stop."""
    command = [os.environ["JITNEY"], "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            assert process.stdout
            # The start-up lines come in one write.
            banner = process.stdout.read(1 << 20).decode()
            address = re.search(r"http://(\S+)", banner)
            assert address, "the server did not start"
            yield Server(address[1], banner)
        finally:
            process.terminate()
    assert process.returncode == 0
