"""The pipeline's first step."""

from typing import Any

INPUTS = {"x": ("FP32", [-1, 16])}
OUTPUTS = {"features": ("FP32", [-1, 16])}


def predict(x: Any) -> dict[str, Any]:
    return {"features": (x - 0.5) / 0.29}
