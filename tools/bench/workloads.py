"""What is measured: a model, its requests, and the settings that every server is tried with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import onnxruntime

from tools.bench.models import model_file
from tools.bench.wire import Array, Request
from tools.harness.measuring import CORES

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Settings:
    workers: int
    threads: int
    max_batch_size: int
    wait_ms: float
    # For Triton alone, where 0 means no limit.
    max_queue_size: int = 0
    # For Infinity alone, which can fuse operators in a copy of the graph.
    is_fused: bool = False
    # For mosec alone: the processes of a stage that only decodes pictures.
    decoders: int = 0

    def __str__(self) -> str:
        queue = f", queue of {self.max_queue_size}" if self.max_queue_size else ""
        fused = ", fused" if self.is_fused else ""
        decoders = f", {self.decoders} decoding" if self.decoders else ""
        batches = f"{self.max_batch_size}, {self.wait_ms:g} ms"
        return f"{self.workers}×{self.threads}, {batches}{queue}{fused}{decoders}"

    @property
    def wait_micros(self) -> int:
        return round(self.wait_ms * 1000)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    model: str
    make_requests: Callable[[np.random.Generator], list[Request]]
    candidates: tuple[Settings, ...]
    # A heavy model's tensors travel as bytes wherever a server allows it, and its runs are longer.
    is_heavy: bool = False
    connections: int = 64
    insists_on_json: bool = False
    # Otherwise it runs in 8 bits, and its answers are only close.
    is_exact: bool = True
    tolerance: float = TOLERANCE

    @property
    def path(self) -> Path:
        return model_file(self.model)

    @property
    def seconds(self) -> int:
        return 4 if self.is_heavy else 2

    @cached_property
    def requests(self) -> list[Request]:
        return self.make_requests(np.random.default_rng(0))

    @cached_property
    def answers(self) -> list[Array]:
        """What ONNX Runtime gives for each request alone."""
        session = self.session(CORES)
        return [session.run(None, request)[0] for request in self.requests]

    @cached_property
    def signature(self) -> dict[str, Any]:
        """The inputs and the one output, as the Open Inference Protocol describes them."""

        def describe(tensor: Any) -> dict[str, Any]:
            datatype = {"tensor(float)": "FP32", "tensor(int64)": "INT64"}[tensor.type]
            shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
            return {"name": tensor.name, "datatype": datatype, "shape": shape}

        session = self.session(1)
        return {
            "inputs": list(map(describe, session.get_inputs())),
            "output": describe(session.get_outputs()[0]),
        }

    @property
    def has_mixed_shapes(self) -> bool:
        return len(set(map(shape_of, self.requests))) > 1

    def session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return onnxruntime.InferenceSession(self.path, options)


def shape_of(request: Request) -> tuple[int, ...]:
    return tuple(next(iter(request.values())).shape)


def floats(count: int, *shape: int, rows: int = 1) -> Callable[[np.random.Generator], list[Request]]:
    return lambda random: [{"x": random.random((rows, *shape), np.float32)} for _ in range(count)]


def token_inputs(ids: Array) -> Request:
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def sentences(lengths: list[int], has_types: bool = True) -> Callable[[np.random.Generator], list[Request]]:
    def sentence(random: np.random.Generator, length: int) -> Request:
        inputs = token_inputs(random.integers(1000, 30000, (1, length)))
        return {name: array for name, array in inputs.items() if has_types or name != "token_type_ids"}

    return lambda random: [sentence(random, length) for length in random.permutation(lengths)]


def log_normal_lengths(count: int, median: int, sigma: float) -> list[int]:
    """Evenly spaced quantiles, so that a few requests stand for the distribution."""
    normal = NormalDist(math.log(median), sigma)
    return [max(4, round(math.exp(normal.inv_cdf((index + 0.5) / count)))) for index in range(count)]


LIGHT = (
    Settings(1, 1, 32, 0),
    Settings(1, 1, 32, 1),
    Settings(1, 1, 64, 2),
    Settings(CORES, 1, 32, 0),
    Settings(CORES, 1, 32, 2),
)
HEAVY = (Settings(CORES, 1, 1, 0), Settings(CORES, 1, 8, 1), Settings(1, CORES, 8, 1))

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("tiny", "tiny", "tiny", floats(64, 16), LIGHT),
        Workload("mlp", "mlp", "mlp", floats(64, 256), LIGHT),
        Workload("minilm", "MiniLM, 32 tokens", "minilm", sentences([32] * 16), HEAVY, is_heavy=True),
        Workload(
            "minilm-mixed",
            "MiniLM, mixed lengths",
            "minilm",
            sentences(log_normal_lengths(64, median=20, sigma=0.8)),
            HEAVY,
            is_heavy=True,
        ),
        Workload(
            "resnet18", "ResNet-18", "resnet18", floats(4, 3, 224, 224), HEAVY, is_heavy=True, connections=16
        ),
    ]
}


def batches_of(*sizes: int) -> tuple[Settings, ...]:
    return tuple(Settings(CORES, 1, size, 1) for size in sizes)


RESNET50 = Workload(
    "resnet50",
    "ResNet-50",
    "resnet50",
    floats(4, 3, 224, 224),
    (*batches_of(1, 4), Settings(1, CORES, 4, 1)),
    is_heavy=True,
    connections=16,
)
# Each of these two has one typical length, since the peers batch only requests of one shape.
CROSS_ENCODER = Workload(
    "cross-encoder",
    "MS MARCO cross-encoder",
    "cross_encoder",
    sentences([96] * 16),
    batches_of(2, 4, 8),
    is_heavy=True,
    connections=32,
)
DISTILBERT = Workload(
    "distilbert",
    "DistilBERT for SST-2",
    "distilbert",
    sentences([32] * 16, has_types=False),
    batches_of(4, 8, 16),
    is_heavy=True,
    connections=32,
)

# A large request to a model that does next to nothing with it.
IMAGE = Workload(
    "image", "image", "channel_means", floats(4, 3, 224, 224), HEAVY, is_heavy=True, connections=16
)
