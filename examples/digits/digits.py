"""A PyTorch module: `python train_digits.py`, then `jitney serve digits.py`."""

from pathlib import Path

import numpy as np
import torch
from network import new_network

INPUTS = {"pixels": ("FP32", [-1, 64])}
OUTPUTS = {"digit": ("INT64", [-1]), "probabilities": ("FP32", [-1, 10])}

network = new_network()
network.load_state_dict(torch.load(Path(__file__).with_name("digits.pt")))
# Without this, batch normalisation would mix callers' rows, and Jitney would run each request alone.
network.eval()


def predict(pixels: np.ndarray) -> dict[str, np.ndarray]:
    with torch.inference_mode():
        probabilities = network(torch.from_numpy(pixels)).softmax(1)
    return {"digit": probabilities.argmax(1).numpy(), "probabilities": probabilities.numpy()}
