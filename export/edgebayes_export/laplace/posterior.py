"""The Kronecker-factored Laplace posterior of a linear classifier."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from edgebayes.bundle import Dense, Floats
from edgebayes.fusion.evidence import Numbers

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Posterior:
    """A Gaussian about a layer's weights, with the precision `outputs ⊗ inputs + prior · I`.

    In the two factors' eigenvectors its weights are independent. So it is exactly a fixed
    rotation, a mean-field layer, and a fixed rotation back.
    """

    rotate_in: Dense
    mean: Floats  # (C, F + 1), rotated
    curvature: Numbers  # (C, F + 1)
    rotate_out: Dense

    @classmethod
    def fit(cls, layer: Dense, features: Floats, weights: Numbers) -> "Posterior":
        """On `features` (N, F), whose `weights` (N,) add up to the independent examples."""
        factors = _factors(layer, features, weights)
        (input_sizes, inputs), (output_sizes, outputs) = map(np.linalg.eigh, factors)
        mean = outputs.T @ np.column_stack([layer.weight_mean, layer.bias_mean]) @ inputs
        return cls(
            Dense(_floats(inputs[:-1].T), _floats(inputs[-1])),
            _floats(mean),
            np.outer(output_sizes.clip(min=0), input_sizes.clip(min=0)),
            Dense(_floats(outputs), np.zeros(len(outputs), np.float32)),
        )

    def layers(self, prior_precision: float) -> tuple[Dense, Dense, Dense]:
        std = _floats((self.curvature + prior_precision) ** -0.5)
        return self.rotate_in, Dense(self.mean, self.rotate_out.bias_mean, std), self.rotate_out


def _factors(layer: Dense, features: Floats, weights: Numbers) -> tuple[Numbers, Numbers]:
    """The sum of x xᵀ, where x is the features and a 1, and the loss's mean Hessian in logits."""
    classes, width = layer.weight_mean.shape
    inputs, outputs = np.zeros((width + 1, width + 1)), np.zeros((classes, classes))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        root = np.sqrt(weights[rows, None])
        x = root * np.pad(features[rows], ((0, 0), (0, 1)), constant_values=1)
        p = root * softmax(features[rows] @ layer.weight_mean.T + layer.bias_mean, axis=1)
        inputs += x.T @ x
        outputs += np.diag(np.sum(root * p, axis=0)) - p.T @ p
    return inputs, outputs / weights.sum()


def _floats(values: Numbers) -> Floats:
    return np.ascontiguousarray(values, np.float32)
