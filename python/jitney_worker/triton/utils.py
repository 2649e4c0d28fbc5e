"""What a model imports as `triton_python_backend_utils`."""

# ruff: noqa: F401

from __future__ import annotations

from typing import Any

from ..tensors import Array, join_strings, split_strings
from .config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from .errors import TritonError, TritonModelException, unsupported
from .requests import InferenceRequest, InferenceResponse
from .telemetry import Logger, MetricFamily
from .tensor import (
    TRITON_STRING_TO_NUMPY,
    Tensor,
    numpy_to_triton_type,
    triton_string_to_numpy,
    triton_to_numpy_type,
    with_bytes,
)

TRITONSERVER_MEMORY_GPU, TRITONSERVER_MEMORY_CPU = range(2)
TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
# It is set before the model is imported.
model_folder = ""


class PreferredMemory:
    """It is only a wish. Every tensor is on the CPU."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        pass


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    for tensor in inference_request.inputs():
        if tensor.name() == name:
            return tensor
    return None


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return next((it for it in inference_response.output_tensors() if it.name() == name), None)


def get_model_dir() -> str:
    return model_folder


def serialize_byte_tensor(input_tensor: Array) -> bytes:
    return join_strings(with_bytes(input_tensor))


def deserialize_bytes_tensor(encoded_tensor: bytes) -> Array:
    return split_strings(bytes(encoded_tensor))


def load_model(*_: Any, **__: Any) -> None:
    raise unsupported("managing models from a model", "Jitney loads what its configuration names")


unload_model = is_model_ready = load_model
