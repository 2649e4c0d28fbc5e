"""The pipeline's second step."""

from typing import Any

import numpy as np

INPUTS = {"features": ("FP32", [-1, 16])}
OUTPUTS = {"logits": ("FP32", [-1, 8])}

WEIGHTS = np.random.default_rng(0).normal(0, 0.25, (16, 8)).astype(np.float32)


def predict(features: Any) -> dict[str, Any]:
    return {"logits": features @ WEIGHTS}
