"""The ONNX files: made-up models for the server's own cost, and real ones."""

import itertools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from tools.fixtures.graph import Graph, Shape
from tools.harness.install import install
from tools.harness.paths import ROOT, WORK

MINILM = "Xenova/all-MiniLM-L6-v2"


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
    return Path(hf_hub_download(MINILM, "onnx/model.onnx")).read_bytes()


def minilm_quantised() -> bytes:
    return Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx")).read_bytes()


def resnet18() -> bytes:
    return resnet("timm/resnet18.a1_in1k")


def resnet50() -> bytes:
    return resnet("timm/resnet50.a1_in1k")


def resnet(repository: str) -> bytes:
    """timm publishes only the weights, and their names are enough to build the graph."""
    op, weights = Graph(), load_file(hf_hub_download(repository, "model.safetensors"))

    def convolve(value: str, convolution: str, norm: str, stride: int) -> str:
        kernel = weights[f"{convolution}.weight"]
        value = op("Conv", value, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return op("BatchNormalization", value, *parts)

    def residual(shortcut: str, block: str, stride: int) -> str:
        value = shortcut
        if f"{block}.downsample.0.weight" in weights:
            shortcut = convolve(value, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        # The stride belongs to the block's first 3×3 convolution.
        strides = [1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1]
        for number, step in enumerate(strides, start=1):
            value = value if number == 1 else op("Relu", value)
            value = convolve(value, f"{block}.conv{number}", f"{block}.bn{number}", step)
        return op("Relu", op("Add", value, shortcut))

    value = op("Relu", convolve("x", "conv1", "bn1", 2))
    value = op("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({".".join(name.split(".")[:2]) for name in weights if name.startswith("layer")}):
        shrinks = block in ("layer2.0", "layer3.0", "layer4.0")
        value = residual(value, block, 2 if shrinks else 1)
    value = op("Flatten", op("GlobalAveragePool", value))
    op("Gemm", value, weights["fc.weight"], weights["fc.bias"], transB=1)
    return op.finish({"x": [3, 224, 224]}, [1000])


def cross_encoder() -> bytes:
    return exported("cross-encoder/ms-marco-MiniLM-L6-v2")


def distilbert() -> bytes:
    return exported("distilbert/distilbert-base-uncased-finetuned-sst-2-english")


def exported(repository: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        python, path = install("pytorch", "exporters") / "bin/python", Path(folder, "model.onnx")
        subprocess.run(
            [python, "-m", "tools.fixtures.export_classifier", repository, path], cwd=ROOT, check=True
        )
        return path.read_bytes()


MAKERS: list[Callable[[], bytes]] = [
    *(tiny, any_shape, channel_means, mlp),
    *(minilm, minilm_quantised, resnet18, resnet50, cross_encoder, distilbert),
]


def model_file(name: str) -> Path:
    path = WORK / "models" / f"{name}.onnx"
    if not path.exists():
        [make] = (maker for maker in MAKERS if maker.__name__ == name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(make())
        partial.rename(path)
    return path
