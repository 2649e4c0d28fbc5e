"""Runs a container's arguments and variables on this host, in a folder and on loopback."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.fixtures import dense_model
from tools.harness.paths import DEPLOY, JITNEY
from tools.harness.processes import Process, free_port, wait_until_ok
from tools.harness.server import serve


def image_variables(target: str) -> dict[str, str]:
    stages = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").split("\nFROM ")
    [stage] = (it for it in stages if re.match(rf"\S+ AS {target}\n", it))
    return dict(word.split("=") for line in re.findall(r"^ENV (.*)", stage, re.M) for word in line.split())


@dataclass
class Container:
    spec: Any
    process: Process
    # From each port in the manifest to the one that stands for it.
    ports: dict[int, int]

    def port(self, name: str | int) -> int:
        numbers = {it["name"]: it["containerPort"] for it in self.spec.get("ports", [])}
        return self.ports[numbers.get(name, name)]

    def url(self, port: str | int, path: str = "") -> str:
        return f"http://127.0.0.1:{self.port(port)}{path}"

    def probe(self, kind: str) -> str:
        return self.url(**self.spec[f"{kind}Probe"]["httpGet"])


@contextmanager
def container(spec: Any, root: Path) -> Iterator[Container]:
    """It serves the model `dense` from the repository that its arguments name."""
    ports: dict[int, int] = {}

    def moved(text: str) -> str:
        if text.startswith("/"):
            return f"{root}{text}"
        if port := re.fullmatch(r"(--.*port=)(\d+)", text):
            return f"{port[1]}{ports.setdefault(int(port[2]), free_port())}"
        return text.replace("0.0.0.0", "127.0.0.1")

    variables = image_variables("cpu") | {it["name"]: it["value"] for it in spec["env"]}
    variables = {name: moved(value) for name, value in variables.items()}
    arguments = [moved(argument) for argument in spec["args"]]
    dense_model.write(Path(arguments[1]) / "dense/1/model.onnx")
    Path(variables["TMPDIR"]).mkdir(exist_ok=True)
    # As the image's build does. The server then has no PATH, so it cannot fall back on pip.
    installer = {name: moved(value) for name, value in image_variables("installer").items()}
    subprocess.run([JITNEY, "runtime", "install"], env=os.environ | installer, check=True)

    assert arguments[0] == "serve"
    with serve(*arguments[1:], port=None, env=variables | {"PATH": ""}) as server:
        started = Container(spec, server.process, ports)
        wait_until_ok(started.probe("readiness"), server.process)
        yield started
