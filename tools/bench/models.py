"""The ONNX files: made-up models for the server's own cost, and two real ones."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from tools.fixtures.graph import Graph, Shape
from tools.harness.paths import WORK


def tiny(shape: Shape = (16,)) -> bytes:
    op = Graph()
    op("Add", op("Mul", "x", 2.0), 1.0)
    return op.finish({"x": shape}, shape)


def any_shape() -> bytes:
    return tiny(["a", "b", "c", "d"])


def channel_means() -> bytes:
    op = Graph()
    op("ReduceMean", "x", axes=[2, 3], keepdims=0)
    return op.finish({"x": [3, 224, 224]}, [3])


def mlp() -> bytes:
    op, random, value = Graph(), np.random.default_rng(0), "x"
    for inputs, outputs in itertools.pairwise([256, 1024, 1024, 1024, 16]):
        value = value if value == "x" else op("Relu", value)
        weights = random.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
        value = op("Gemm", value, weights, random.normal(0, 0.1, outputs))
    return op.finish({"x": [256]}, [16])


def minilm() -> bytes:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()


def resnet18() -> bytes:
    """timm publishes only the weights, and the graph is short enough to spare an install of PyTorch."""
    op, weights = Graph(), load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def convolve(value: str, convolution: str, norm: str, stride: int = 1) -> str:
        kernel = weights[f"{convolution}.weight"]
        value = op("Conv", value, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return op("BatchNormalization", value, *parts)

    value = op("Relu", convolve("x", "conv1", "bn1", stride=2))
    value = op("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        shortcut = convolve(value, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else value
        value = op("Relu", convolve(value, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        value = op("Relu", op("Add", convolve(value, f"{block}.conv2", f"{block}.bn2"), shortcut))
    value = op("Flatten", op("GlobalAveragePool", value))
    op("Gemm", value, weights["fc.weight"], weights["fc.bias"], transB=1)
    return op.finish({"x": [3, 224, 224]}, [1000])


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
