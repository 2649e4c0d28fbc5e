"""A scikit-learn forest of 100 trees. It is seeded, so every worker grows the same one."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

INPUTS = {"x": ("FP32", [-1, 30])}
OUTPUTS = {"y": ("FP32", [-1, 2])}

rows = np.random.default_rng(0).random((1000, 30), np.float32)
forest = RandomForestClassifier(random_state=0).fit(rows, rows[:, :5].sum(axis=1) > 2.5)


def predict(x: Any) -> dict[str, Any]:
    return {"y": forest.predict_proba(x).astype(np.float32)}
