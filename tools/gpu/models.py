"""ResNet-50 and BERT-base with random weights, built node by node so that nothing need be downloaded."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto

from tools.bench.wire import Array, Request
from tools.fixtures.graph import Graph

TOKENS = 128


@dataclass(frozen=True)
class Model:
    title: str
    path: Path
    # Values in one row's answer.
    width: int
    # Of one row each. The first has the shape that is timed.
    requests: list[Request]


class RandomGraph(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)

    def weights(self, deviation: float, *shape: int) -> Array:
        return deviation * self.random.standard_normal(shape, np.float32)

    def dense(self, value: str, inputs: int, outputs: int) -> str:
        product = self("MatMul", value, self.weights(0.5 / inputs**0.5, inputs, outputs))
        return self("Add", product, self.weights(0.02, outputs))

    def save(self, path: Path, datatype: int, inputs: dict[str, list[int | str]], width: int) -> Path:
        path.write_bytes(self.finish(inputs, [width], datatype))
        return path


def resnet50(folder: Path, shrink: int) -> Model:
    """Each batch norm is folded into its convolution, as an export leaves it."""
    op, side, channels = RandomGraph(), 224 // shrink, 64 // shrink

    def convolve(value: str, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 2) -> str:
        kernel = op.weights((gain / inputs) ** 0.5 / size, outputs, inputs, size, size)
        return op(
            "Conv", value, kernel, op.weights(0.01, outputs), strides=[stride] * 2, pads=[size // 2] * 4
        )

    value = op("Relu", convolve("image", 3, channels, 7, 2))
    value = op("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        width = (64 << stage) // shrink
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            shortcut = value if block else convolve(value, channels, 4 * width, 1, stride)
            value = op("Relu", convolve(value, channels, width, 1))
            value = op("Relu", convolve(value, width, width, 3, stride))
            # A small gain keeps the values, and their rounding errors, from growing with depth.
            value = op("Relu", op("Add", convolve(value, width, 4 * width, 1, gain=0.1), shortcut))
            channels = 4 * width
    op.dense(op("Flatten", op("GlobalAveragePool", value)), channels, 1000)
    path = op.save(folder / "resnet50.onnx", TensorProto.FLOAT, {"image": [3, side, side]}, 1000)
    # Each has a tint of its own, since plain noise pools to nearly one answer.
    images = [op.weights(0.3, 1, 3, side, side) + op.weights(1, 1, 3, 1, 1) for _ in range(8)]
    return Model("ResNet-50", path, 1000, [{"image": image} for image in images])


def bert(folder: Path, shrink: int) -> Model:
    op, width, words = RandomGraph(), 768 // shrink, 30522

    def add_and_norm(first: str, second: str) -> str:
        return op("LayerNormalization", op("Add", first, second), np.ones(width), np.zeros(width))

    def heads(value: str, *order: int) -> str:
        split = op("Reshape", op.dense(value, width, width), [0, 0, 12, width // 12])
        return op("Transpose", split, perm=order)

    positions = op("Slice", op.weights(0.02, 512, width), [0], op("Shape", "input_ids", start=1), [0])
    value = add_and_norm(op("Gather", op.weights(0.02, words, width), "input_ids"), positions)
    mask = op("Cast", op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    penalty = op("Mul", op("Sub", 1.0, mask), -10000.0)
    for _ in range(max(1, 12 // shrink)):
        scores = op("MatMul", heads(value, 0, 2, 1, 3), heads(value, 0, 2, 3, 1))
        shares = op("Softmax", op("Add", op("Div", scores, (width / 12) ** 0.5), penalty))
        context = op("Transpose", op("MatMul", shares, heads(value, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        value = add_and_norm(op.dense(op("Reshape", context, [0, 0, width]), width, width), value)
        wide = op.dense(value, width, 4 * width)
        gelu = op("Mul", op("Mul", wide, op("Add", op("Erf", op("Div", wide, 2**0.5)), 1.0)), 0.5)
        value = add_and_norm(op.dense(gelu, 4 * width, width), value)
    op("Tanh", op.dense(op("Gather", value, 0, axis=1), width, width))
    inputs: dict[str, list[int | str]] = {"input_ids": ["sequence"], "attention_mask": ["sequence"]}
    path = op.save(folder / "bert.onnx", TensorProto.INT64, inputs, width)
    texts = [op.random.integers(words, size=(1, length)) for length in (TOKENS, 3, 9, 17, 40, 41, 100, 200)]
    return Model(
        "BERT-base", path, width, [{"input_ids": it, "attention_mask": np.ones_like(it)} for it in texts]
    )


def row_mixer(folder: Path) -> Model:
    """Each row takes a little from the others: less than the tolerance, so that rounding could hide it."""
    op = RandomGraph()
    others = op("Einsum", op("Tanh", "x"), equation="bi->i")
    op("Add", op.dense("x", 64, 64), op("Mul", others, 1e-4))
    path = op.save(folder / "mixer.onnx", TensorProto.FLOAT, {"x": [64]}, 64)
    return Model("A model that mixes rows", path, 64, [{"x": op.weights(1, 1, 64)}])
