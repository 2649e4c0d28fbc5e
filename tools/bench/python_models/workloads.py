"""Workloads whose model is a NumPy function, or several in turn. All servers use one interpreter."""

import json
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.wire import Array
from tools.bench.workloads import Settings, Workload, floats
from tools.harness.install import install
from tools.harness.measuring import CORES

HERE = Path(__file__).parent


def interpreter() -> Path:
    """Triton's, since it can use no other."""
    return install("triton_server", "functions") / "bin" / "python"


def function_file(name: str) -> Path:
    return HERE / "functions" / f"{name}.py"


@dataclass(frozen=True)
class Functions(Workload):
    # The functions of a pipeline, in order. With none, the model is the function of its own name.
    steps: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.steps or (self.model,)

    @property
    def path(self) -> Path:
        return function_file(self.names[0])

    @cached_property
    def without_a_server(self) -> Any:
        requests = [{name: array.tolist() for name, array in it.items()} for it in self.requests]
        script = HERE.parent / "peer_servers" / "function_answers.py"
        command = [interpreter(), script, *map(function_file, self.names)]
        done = subprocess.run(
            command, input=json.dumps(requests), stdout=subprocess.PIPE, text=True, check=True
        )
        return json.loads(done.stdout)

    @cached_property
    def answers(self) -> list[Array]:
        return [np.array(answer, np.float32) for answer in self.without_a_server["answers"]]

    @cached_property
    def signatures(self) -> dict[str, dict[str, Any]]:
        """Each function's, in the form of `signature`."""

        def describe(tensors: dict[str, Any]) -> list[dict[str, Any]]:
            return [{"name": name, "datatype": it[0], "shape": it[1]} for name, it in tensors.items()]

        return {
            name: {"inputs": describe(it["inputs"]), "output": describe(it["outputs"])[0]}
            for name, it in zip(self.names, self.without_a_server["signatures"], strict=True)
        }

    @cached_property
    def signature(self) -> dict[str, Any]:
        first, last = self.signatures[self.names[0]], self.signatures[self.names[-1]]
        return {"inputs": first["inputs"], "output": last["output"]}


QUICK = (Settings(1, 1, 64, 0), Settings(1, 1, 32, 1), Settings(1, 1, 64, 2), Settings(CORES, 1, 32, 0))
# Most of a forest's cost is for the call and not for the rows, so it pays to wait.
PATIENT = (
    Settings(1, 1, 64, 2),
    Settings(1, 1, 64, 10),
    Settings(CORES, 1, 32, 2),
    Settings(CORES, 1, 32, 10),
)
# Triton with its batcher, and without.
UNWAITING = (Settings(1, 1, 32, 0), Settings(1, 1, 1, 0))

FUNCTION = Functions("function", "A tiny function", "affine", floats(64, 16), QUICK)
FOREST = Functions("forest", "A scikit-learn forest", "forest", floats(64, 30), PATIENT)
LONE_CALLER = Functions(
    "lone-caller", "The tiny function, for a lone caller", "affine", floats(64, 16), UNWAITING, connections=1
)
PIPELINE = Functions(
    "pipeline",
    "Three tiny steps",
    "pipeline",
    floats(64, 16),
    QUICK,
    steps=("standardize", "score", "softmax"),
)
