"""The ONNX files: made-up models for the server's own cost, and two real ones."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike
from safetensors.numpy import load_file

from .environment import WORK


class Graph:
    """A float model from `x` to `y`, built one node at a time."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """An input is the name of an earlier result, or else a weight."""
        names = [value if isinstance(value, str) else self.weight(value) for value in inputs]
        result = f"result{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def weight(self, value: ArrayLike) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(onnx.numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def finish(self, x_shape: Sequence[int | str], y_shape: Sequence[int | str]) -> bytes:
        self.nodes[-1].output[0] = "y"
        x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", *x_shape])
        y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", *y_shape])
        graph = onnx.helper.make_graph(self.nodes, "benchmark", [x], [y], self.weights)
        model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())


def tiny(shape: Sequence[int | str] = (16,)) -> bytes:
    graph = Graph()
    graph.add("Add", graph.add("Mul", "x", 2), 1)
    return graph.finish(shape, shape)


def any_shape() -> bytes:
    return tiny(["a", "b", "c", "d"])


def channel_means() -> bytes:
    graph = Graph()
    graph.add("ReduceMean", "x", axes=[2, 3], keepdims=0)
    return graph.finish([3, 224, 224], [3])


def mlp() -> bytes:
    graph, random, value = Graph(), np.random.default_rng(0), "x"
    for inputs, outputs in itertools.pairwise([256, 1024, 1024, 1024, 16]):
        value = value if value == "x" else graph.add("Relu", value)
        weights = random.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
        value = graph.add("Gemm", value, weights, random.normal(0, 0.1, outputs))
    return graph.finish([256], [16])


def minilm() -> bytes:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()


def resnet18() -> bytes:
    """timm publishes only the weights, and the graph is short enough to spare an install of PyTorch."""
    graph, weights = Graph(), load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def convolve(value: str, convolution: str, norm: str, stride: int = 1) -> str:
        kernel = weights[f"{convolution}.weight"]
        value = graph.add("Conv", value, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return graph.add("BatchNormalization", value, *parts)

    value = graph.add("Relu", convolve("x", "conv1", "bn1", stride=2))
    value = graph.add("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        shortcut = convolve(value, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else value
        value = graph.add("Relu", convolve(value, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        value = graph.add(
            "Relu", graph.add("Add", convolve(value, f"{block}.conv2", f"{block}.bn2"), shortcut)
        )
    value = graph.add("Flatten", graph.add("GlobalAveragePool", value))
    graph.add("Gemm", value, weights["fc.weight"], weights["fc.bias"], transB=1)
    return graph.finish([3, 224, 224], [1000])


def model_file(name: str) -> Path:
    path = WORK / "models" / f"{name}.onnx"
    if not path.exists():
        makers: list[Callable[[], bytes]] = [tiny, any_shape, channel_means, mlp, minilm, resnet18]
        [make] = (maker for maker in makers if maker.__name__ == name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(make())
        partial.rename(path)
    return path
