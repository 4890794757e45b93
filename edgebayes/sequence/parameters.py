"""Values for the parameters of several models, and the kernels that run on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats
from edgebayes.bundle.sequence import Doubles
from edgebayes.sequence import _kernels
from edgebayes.sequence.batch import Batch

_TILE_BYTES = 64
_FEW_MODELS = 8  # as in kernels.h

# With no probability below these, a path that the scaled recursions lose to underflow could not
# have come back to matter.
_LEAST_PROBABILITY: dict[type, float] = {np.float32: 1e-12, np.float64: 1e-60}


class Chain(NamedTuple):
    """A number for each outcome of every model's discrete choices."""

    initial: Doubles  # (models, states)
    transitions: Doubles  # (models, lags, states, states)
    lag_transitions: Doubles  # (models, lags, lags)
    weights: Doubles  # (models, states, mixtures)


@dataclass(frozen=True)
class Parameters:
    """Several models of one shape. The chain's probabilities need not sum to one.

    `mean` is (models, states, mixtures, features). A diagonal `precision` has the same shape, and
    a full one has an axis more. `log_normaliser` is the log density at the mean: for each feature
    if diagonal, and with a last axis of 1 if full.
    """

    chain: Chain
    mean: Doubles
    precision: Doubles
    log_normaliser: Doubles

    @classmethod
    def of(cls, chain: Chain, mean: Doubles, precision: Doubles) -> "Parameters":
        """With each Gaussian normalised."""
        if precision.ndim == mean.ndim:
            return cls(chain, mean, precision, np.log(precision / (2 * np.pi)) / 2)
        return cls(chain, mean, precision, log_determinant(precision / (2 * np.pi)) / 2)

    @property
    def full(self) -> bool:
        return self.precision.ndim > self.mean.ndim

    @cached_property
    def shape(self) -> _kernels.Shape:
        _, states, mixtures, features = self.mean.shape
        return _kernels.Shape(
            self.chain.transitions.shape[1], states, mixtures, features, self.full
        )

    def rows(self, dtype: type) -> tuple[Doubles, Doubles]:
        """Each Gaussian's rows and each model's chain, as csrc/sequence/kernels.h lays them out."""
        if self.full:
            lower = np.tril_indices(self.mean.shape[-1])
            rest = [self.mean, self.precision[..., *lower] / 2]
        else:
            scale = np.sqrt(self.precision / 2)
            triples = np.stack([scale, -self.mean * scale, self.log_normaliser], -1)
            rest = [triples.reshape(*self.mean.shape[:-1], -1)]
        *steps, weights = (np.maximum(part, _LEAST_PROBABILITY[dtype]) for part in self.chain)
        constants = [np.log(weights)[..., None], self.log_normaliser.sum(-1, keepdims=True)]
        chains = [step.reshape(len(step), -1) for step in steps]
        return np.concatenate(constants + rest, -1), np.concatenate(chains, -1)


def log_determinant(matrices: Doubles) -> Doubles:
    """Of positive definite matrices (..., n, n), with shape (..., 1)."""
    factors = np.linalg.cholesky(matrices)
    return 2 * np.log(np.diagonal(factors, 0, -2, -1)).sum(-1, keepdims=True)


def _tiled(rows: Doubles, dtype: type) -> NDArray[Any]:
    """(..., n, rows) as (..., tiles, rows, lanes). Spare lanes repeat the last of the n."""
    lanes, count = _TILE_BYTES // np.dtype(dtype).itemsize, rows.shape[-2]
    index = np.minimum(np.arange(count + -count % lanes), count - 1).reshape(-1, lanes)
    tiles = rows[..., index, :].swapaxes(-1, -2)
    out = _aligned(tiles.shape, dtype)
    out[...] = tiles
    return out


def _aligned(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no row of a tile straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _TILE_BYTES, np.uint8)
    start = -memory.ctypes.data % _TILE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


class Bank:
    """Models packed for the forward recursion, which runs them side by side in float32."""

    def __init__(self, parts: Iterable[Parameters]) -> None:
        rows = []
        for parameters in parts:
            rows.append([array.astype(np.float32) for array in parameters.rows(np.float32)])
        gaussians, chains = map(np.concatenate, zip(*rows, strict=True))
        self.models = len(chains)
        self._shape = parameters.shape
        self._chains = _tiled(chains, np.float32)
        if self.models <= _FEW_MODELS:
            side_by_side = np.moveaxis(gaussians, 0, -2).reshape(-1, gaussians.shape[-1])
            self._gaussians = _tiled(side_by_side, np.float32)
        else:
            tiles = _tiled(gaussians.reshape(self.models, -1), np.float32)
            self._gaussians = tiles.reshape(-1, gaussians.shape[-1], tiles.shape[-1])

    def score(self, batch: Batch) -> Doubles:
        """Log-likelihoods (sequences, models)."""
        return _kernels.score(
            self._shape, self.models, self._gaussians, self._chains, batch.frames, batch.offsets
        )

    def message(self) -> Floats:
        """Room for the state of a forward pass."""
        tiles, _, lanes = self._chains.shape
        return _aligned((tiles, self._shape.message_rows, lanes), np.float32)

    def advance(self, frames: Floats, age: int, message: Floats, log_likelihoods: Doubles) -> None:
        """Feed frames to a pass that has seen `age` frames, updating the last two arguments."""
        packed = self._shape, self.models, self._gaussians, self._chains
        _kernels.advance(*packed, frames, age, message, log_likelihoods)


class Statistics(NamedTuple):
    """Expected counts and weighted sums, with axes (models, states, mixtures, ...).

    `observed` counts frames: for each feature if diagonal, and with a last axis of 1 if full.
    `second` has the shape of the precision.
    """

    log_likelihood: Doubles  # (models,)
    counts: Chain
    observed: Doubles
    first: Doubles
    second: Doubles


def forward_backward(
    parameters: Parameters,
    batches: list[Batch],
    posteriors: list[tuple[Doubles, Doubles]] | None = None,
) -> Statistics:
    """Run each model over its own batch.

    `posteriors` receives each model's posterior over states (frames, states) and over lags
    (frames, lags).
    """
    models, lags, states, _ = parameters.chain.transitions.shape
    *gaussian_shape, features = parameters.mean.shape
    gaussians, chains = parameters.rows(np.float64)
    gaussians = _tiled(gaussians.swapaxes(1, 2), np.float64)
    counts = np.zeros_like(chains)
    moments = np.zeros((*gaussian_shape, parameters.shape.moment_rows))
    log_likelihood = np.empty(models)
    for model, batch in enumerate(batches):
        outputs = [counts[model], moments[model]]
        if posteriors is not None:
            frames = len(batch.frames)
            posteriors.append((np.empty((frames, states)), np.empty((frames, lags))))
            outputs += posteriors[-1]
        log_likelihood[model] = _kernels.forward_backward(
            parameters.shape, gaussians[model], chains[model], batch.frames, batch.offsets, *outputs
        )

    steps = np.split(counts, [states, states + lags * states**2], -1)
    steps = [step.reshape(part.shape) for step, part in zip(steps, parameters.chain, strict=False)]
    edge = 2 if parameters.full else 1 + features
    weights, observed, first, second = np.split(moments, [1, edge, edge + features], -1)
    chain = Chain._make([*steps, weights[..., 0]])
    return Statistics(
        log_likelihood, chain, observed, first, second.reshape(parameters.precision.shape)
    )
