"""The bodies that each server takes and returns."""

import base64
import enum
import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# An array for each of the model's inputs, in their order.
Request = dict[str, Array]

JSON_LENGTH = "Inference-Header-Content-Length"


@dataclass(frozen=True)
class Body:
    data: bytes
    content_type: str = "application/json"
    other_headers: dict[str, str] = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.content_type, **self.other_headers}


class Format(enum.Enum):
    OIP_JSON = enum.auto()
    OIP_BINARY = enum.auto()
    # mosec and LitServe have no protocol, so they get the least that will do.
    LIST = enum.auto()
    BYTES = enum.auto()
    BASE64 = enum.auto()
    # OpenAI's API. The request's arrays are the body's fields.
    EMBEDDINGS = enum.auto()
    # A JPEG's bytes in, and its best labels out.
    PICTURE = enum.auto()

    def encode(self, request: Request, **parameters: int) -> Body:
        """Only OIP_BINARY carries `parameters`."""
        raw = b"".join(array.tobytes() for array in request.values())
        match self:
            case Format.OIP_JSON:
                inputs = [describe(name, array, data=values(array)) for name, array in request.items()]
                return Body(compact({"inputs": inputs}))
            case Format.OIP_BINARY:
                inputs = [
                    describe(name, array, parameters={"binary_data_size": array.nbytes})
                    for name, array in request.items()
                ]
                head = compact({"inputs": inputs, "parameters": {"binary_data_output": True, **parameters}})
                return Body(head + raw, "application/octet-stream", {JSON_LENGTH: str(len(head))})
            case Format.LIST:
                return Body(compact({"x": values(request["x"])}))
            case Format.BYTES:
                return Body(raw, "application/octet-stream")
            case Format.BASE64:
                return Body(compact({"x": base64.b64encode(raw).decode()}))
            case Format.EMBEDDINGS:
                fields = {name: array.tolist() for name, array in request.items()}
                return Body(compact(fields | {"encoding_format": "base64"}))
            case Format.PICTURE:
                return Body(raw, "image/jpeg")

    def decode(self, headers: Message, body: bytes) -> Array:
        """The output's elements, in one dimension."""
        match self:
            case Format.OIP_JSON:
                return np.ravel(json.loads(body)["outputs"][0]["data"])
            case Format.OIP_BINARY:
                return np.frombuffer(body[int(headers[JSON_LENGTH]) :], np.float32)
            case Format.LIST:
                return np.ravel(json.loads(body)["y"])
            case Format.BYTES | Format.BASE64:
                return np.frombuffer(body, np.float32)
            case Format.EMBEDDINGS:
                vectors = (base64.b64decode(item["embedding"]) for item in json.loads(body)["data"])
                return np.frombuffer(b"".join(vectors), np.float32)
            case Format.PICTURE:
                return label_and_scores(json.loads(body))


def label_and_scores(labels: list[dict[str, Any]]) -> Array:
    """The number of the best label, and then each score."""
    return np.array([int(labels[0]["label"].removeprefix("LABEL_")), *(it["score"] for it in labels)])


def describe(name: str, array: Array, **fields: Any) -> dict[str, Any]:
    datatype = "INT64" if array.dtype == np.int64 else "FP32"
    return {"name": name, "datatype": datatype, "shape": array.shape, **fields}


def values(array: Array) -> list[Any]:
    """Floats with the digits that they need, not the 17 of a double."""
    flat = array.ravel()
    return list((flat.astype(str).astype(float) if array.dtype == np.float32 else flat).tolist())


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
