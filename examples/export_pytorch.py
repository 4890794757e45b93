"""Trains a small hybrid network on scikit-learn's digits, exports it, and shows it some noise.

python examples/export_pytorch.py digits.ebm
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
targets = torch.tensor(digits.target)
trained = 1500

module = nn.Sequential(
    nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), ebx.nn.three_layer_head(288, 10, hidden=(64, 32))
)
optimiser = torch.optim.Adam(module.parameters(), lr=0.01)
for _ in range(400):
    batch = torch.randint(trained, (64,))
    elbo = ebx.nn.elbo(module(images[batch]), targets[batch], module, trained, kl_weight=0.03)
    optimiser.zero_grad()
    elbo.loss.backward()
    optimiser.step()

ebx.export(module, sys.argv[1], example_input=images[:1], labels=list("0123456789"))

model = eb.load(sys.argv[1])
held_out = model.predict_batch(input=images[trained:].numpy())
right = sum(p.label == str(t) for p, t in zip(held_out, digits.target[trained:], strict=True))
print(f"accuracy: {right / len(held_out):.3f}")
noise = model.predict_batch(input=torch.rand(100, 1, 8, 8).numpy())
for name, predictions in (("digits", held_out), ("noise", noise)):
    information = sum(p.mutual_information for p in predictions) / len(predictions)
    print(f"mutual information on {name}: {information:.3f}")
