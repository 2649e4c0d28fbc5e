"""Starts Jitney, and says what the right answers are."""

import os
import re
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent

Arrays = Mapping[str, Any]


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


class Reference:
    """A model in Python's onnxruntime, which runs each request alone."""

    def __init__(self, path: str | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.output_names: list[str] = [output.name for output in self.session.get_outputs()]

    def run(self, inputs: Arrays) -> dict[str, Any]:
        return dict(zip(self.output_names, self.session.run(None, dict(inputs)), strict=True))

    def check(self, inputs: Arrays, outputs: Arrays, tolerance: float = 1e-5) -> None:
        expected = self.run(inputs)
        assert outputs.keys() == expected.keys()
        for name, output in outputs.items():
            assert_same(output, expected[name], tolerance)


def assert_same(found: Any, expected: Any, tolerance: float = 0) -> None:
    found = np.asarray(found)
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found.astype(expected.dtype), expected, rtol=0, atol=tolerance)
    else:
        # Clients differ on whether a string comes back as text or as bytes.
        values = [value.decode() if isinstance(value, bytes) else value for value in found.ravel().tolist()]
        assert values == expected.ravel().tolist()
