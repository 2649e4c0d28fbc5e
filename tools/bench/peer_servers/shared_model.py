"""The model as every Python peer runs it. The benchmark passes its settings in one variable."""

import json
import os
import runpy
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A request's arrays, in the order of the model's inputs.
Inputs = Sequence[Array]

CONFIG = json.loads(os.environ["BENCH_CONFIG"])


class Model:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CONFIG["threads"]
        self.session = onnxruntime.InferenceSession(CONFIG["path"], options)
        self.input_names = [spec["name"] for spec in CONFIG["inputs"]]
        self.output_name: str = CONFIG["output"]["name"]

    def run(self, inputs: Inputs) -> Array:
        output: Array = self.session.run(
            [self.output_name], dict(zip(self.input_names, inputs, strict=True))
        )[0]
        return output

    def run_batch(self, requests: Sequence[Inputs]) -> list[Array]:
        """Runs one-row requests of one shape together. Padding them to the longest would be slower."""
        by_shape = defaultdict(list)
        for index, request in enumerate(requests):
            by_shape[request[0].shape].append(index)
        answers: dict[int, Array] = {}
        for group in by_shape.values():
            columns = zip(*(requests[index] for index in group), strict=True)
            output = self.run([np.concatenate(column) for column in columns])
            answers.update(zip(group, output[:, np.newaxis], strict=True))
        return [answers[index] for index in range(len(requests))]

    def run_lists(self, rows: list[list[float]]) -> list[Array]:
        """The short way for a model with one vector of floats."""
        return list(self.run([np.array(rows, np.float32)]))


class Function(Model):
    """A file that Jitney serves as it is."""

    def __init__(self, path: Path) -> None:
        module = runpy.run_path(str(path))
        self.predict, self.input_names = module["predict"], list(module["INPUTS"])
        [self.output_name] = module["OUTPUTS"]

    def run(self, inputs: Inputs) -> Array:
        output: Array = self.predict(*inputs)[self.output_name]
        return output


def load(name: str | None = None) -> Model:
    """A `name` picks one of a pipeline's functions."""
    path = Path(CONFIG["path"])
    return Function(path.with_stem(name or path.stem)) if path.suffix == ".py" else Model()


def unpack(data: bytes) -> Inputs:
    """One request from the bytes of its inputs, which all have one type and shape."""
    spec = CONFIG["inputs"][0]
    values = np.frombuffer(data, np.int64 if spec["datatype"] == "INT64" else np.float32)
    return list(values.reshape(len(CONFIG["inputs"]), 1, *spec["shape"][1:]))
