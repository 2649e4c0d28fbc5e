"""The last step: the classifier's logits to a label and its probability."""

import numpy as np

INPUTS = {"logits": ("FP32", [-1, 2])}
OUTPUTS = {"label": ("BYTES", [-1]), "score": ("FP32", [-1])}

LABELS = np.array(["negative", "positive"])


def predict(logits: np.ndarray) -> dict[str, np.ndarray]:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {"label": LABELS[logits.argmax(axis=1)], "score": 1 / weights.sum(axis=1)}
