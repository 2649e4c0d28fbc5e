"""Fits the network to scikit-learn's copy of the handwritten digits, and saves it beside this file."""

from pathlib import Path

import torch
from network import new_network
from sklearn.datasets import load_digits

pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
torch.manual_seed(0)
network = new_network()
optimiser = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(network(pixels.float()), digits).backward()
    optimiser.step()
torch.save(network.state_dict(), Path(__file__).with_name("digits.pt"))
