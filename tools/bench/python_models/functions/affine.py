"""Next to no work, so that the server's own cost shows."""

from typing import Any

INPUTS = {"x": ("FP32", [-1, 16])}
OUTPUTS = {"y": ("FP32", [-1, 16])}


def predict(x: Any) -> dict[str, Any]:
    return {"y": 2 * x + 1}
