"""A scikit-learn model: `python train_fraud.py`, then `jitney serve fraud.py`."""

from pathlib import Path

import joblib
import numpy as np

INPUTS = {"x": ("FP32", [-1, 30])}
OUTPUTS = {"risk": ("FP32", [-1])}

forest = joblib.load(Path(__file__).with_name("fraud.joblib"))


def predict(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"risk": forest.predict_proba(x)[:, 1]}
