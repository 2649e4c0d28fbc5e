"""Writes a model as ONNX, and checks the file against the model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from jitney_export.files import Refusal
from jitney_export.samples import Batch, Samples

# A value may be off by the first, plus the second's share of its output's largest value. Rounding in a deep
# model comes to a tenth of that.
ABSOLUTE, RELATIVE = 1e-4, 1e-3


@dataclass(frozen=True)
class Model:
    # It holds the weights.
    module: Any
    run: Callable[[Batch], Any]
    # Each output's name in the graph, and its key in what `run` returns.
    outputs: dict[str, str]
    samples: Samples

    def answer(self, batch: Batch) -> list[Any]:
        # sentence-transformers adds its results to the dictionary that it is given.
        results = self.run(dict(batch))
        return [results[key] for key in self.outputs.values()]


class Traceable(torch.nn.Module):  # type: ignore[misc]
    """A model that takes and returns a list of tensors."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.module, self.model = model.module, model

    def forward(self, inputs: list[Any]) -> list[Any]:
        return self.model.answer(dict(zip(self.model.samples.traced, inputs, strict=True)))


def write(model: Model, path: Path) -> None:
    inputs = model.samples.traced
    program = torch.onnx.export(
        Traceable(model).eval(),
        (list(inputs.values()),),
        input_names=list(inputs),
        output_names=list(model.outputs),
        dynamic_shapes=([model.samples.axes] * len(inputs),),
        verbose=False,
    )
    # Each node carries a stack trace, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)


def check(model: Model, path: Path) -> float:
    """Returns the largest difference."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    largest = 0.0
    for batch in model.samples.checked:
        shape = list(next(iter(batch.values())).shape)
        with torch.inference_mode():
            originals = [tensor.numpy() for tensor in model.answer(batch)]
        try:
            exported = session.run(None, {name: tensor.numpy() for name, tensor in batch.items()})
        except Exception as error:
            raise Refusal(f"its graph fails on an input of shape {shape}: {error}") from None

        for name, expected, got in zip(model.outputs, originals, exported, strict=True):
            difference = np.abs(got - expected).max() if got.shape == expected.shape else np.inf
            # A NaN fails this too.
            if not difference <= ABSOLUTE + RELATIVE * np.abs(expected).max():
                raise Refusal(f"its graph's `{name}` is off by {difference:.1e} on an input of shape {shape}")
            largest = max(largest, float(difference))
    return largest
