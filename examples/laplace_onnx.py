"""Give a plain ONNX classifier uncertainty, without training it again."""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx

pixels, digits = load_digits(return_X_y=True)
rows = np.float32(pixels / 16)

# This stands for a model that somebody else has trained.
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimiser = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(150):
    optimiser.zero_grad()
    logits = network(torch.from_numpy(rows[:1000]))
    nn.functional.cross_entropy(logits, torch.from_numpy(digits[:1000])).backward()
    optimiser.step()
torch.onnx.export(network.eval(), (torch.zeros(1, 64),), "digits.onnx", verbose=False)

for index in range(1000, 1400):
    folder = Path("digit-clips", str(digits[index]))
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{index}.npy", rows[index])
ebx.fit_laplace("digits.onnx", "digit-clips", "digits.ebm")

model, certain = eb.load("digits.ebm"), {}
for name, batch in {
    "digits": rows[1400:],
    "noise": np.random.default_rng(0).random((400, 64)),
}.items():
    certain[name] = np.mean([it.certain for it in model.predict_batch(input=batch)])
    print(f"Certain about {certain[name]:.0%} of new {name}.")
