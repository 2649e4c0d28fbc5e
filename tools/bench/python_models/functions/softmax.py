"""The pipeline's last step."""

from typing import Any

import numpy as np

INPUTS = {"logits": ("FP32", [-1, 8])}
OUTPUTS = {"y": ("FP32", [-1, 8])}


def predict(logits: Any) -> dict[str, Any]:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {"y": powers / powers.sum(axis=1, keepdims=True)}
