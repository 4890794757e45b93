"""The Dirichlet and Normal-Wishart distributions over the parameters: prior and posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.sequence import Doubles, Posterior
from edgebayes.sequence.parameters import Chain, Parameters, Statistics, log_determinant


@dataclass(frozen=True)
class Conjugate:
    """A distribution over the parameters of several models.

    The chain's rows are Dirichlet with `concentration`. A Gaussian's precision is Wishart with
    `degrees` of freedom and the inverse of `scatter` as its scale; its mean is normal about `mean`
    with `mean_count` times that precision. With a diagonal `scatter`, each feature has its own
    Wishart of one dimension, and its own counts. Shapes are those of `Statistics`; a prior's may
    be any that broadcast to them.
    """

    concentration: Chain
    mean: Doubles
    mean_count: Doubles
    degrees: Doubles
    scatter: Doubles

    @classmethod
    def from_record(cls, record: Posterior) -> "Conjugate":
        chain = Chain(record.initial, record.transitions, record.lag_transitions, record.weights)
        return cls(chain, record.mean, record.mean_count, record.degrees, record.scatter)

    def to_record(self) -> Posterior:
        return Posterior(
            *self.concentration, self.mean, self.mean_count, self.degrees, self.scatter
        )

    @property
    def full(self) -> bool:
        return self.scatter.ndim > self.mean.ndim

    def given(self, data: Statistics) -> "Conjugate":
        """The posterior, if this is the prior."""
        mean_count = self.mean_count + data.observed
        pull = self.mean_count * self.mean
        total = pull + data.first
        mean = total / mean_count
        return Conjugate(
            Chain(*map(np.add, self.concentration, data.counts)),
            mean,
            mean_count,
            self.degrees + data.observed,
            self.scatter + data.second + self._outer(pull, self.mean) - self._outer(total, mean),
        )

    def expected(self) -> Parameters:
        """The exponentials of the expected log probabilities, which variational Bayes iterates."""
        chain = Chain(*(np.exp(_expected_log(part)) for part in self.concentration))
        spread = self._dimensions * (np.log(2 * np.pi) + 1 / self.mean_count)
        precision = self._times(self.degrees, self._scale)
        return Parameters(chain, self.mean, precision, (self._expected_log_det - spread) / 2)

    def predictive(self) -> Parameters:
        """The mean probabilities, and Gaussians widened by the doubt about their means."""
        chain = Chain(*(part / part.sum(-1, keepdims=True) for part in self.concentration))
        factor = self.degrees * self.mean_count / (self.mean_count + 1)
        return Parameters.of(chain, self.mean, self._times(factor, self._scale))

    def draw(self, random: np.random.Generator) -> Parameters:
        """One draw of every model's parameters."""
        # The floor keeps a row in which every draw underflows from dividing by zero.
        gammas = [random.standard_gamma(part) + 1e-300 for part in self.concentration]
        chain = Chain(*(part / part.sum(-1, keepdims=True) for part in gammas))
        mean = self.mean
        noise = random.standard_normal(mean.shape) / np.sqrt(self.mean_count)
        squares = random.chisquare(self.degrees - np.arange(self._dimensions))
        if not self.full:
            precision = squares * self._scale
            return Parameters.of(chain, mean + noise / np.sqrt(precision), precision)
        # Bartlett's decomposition.
        factor = np.tril(random.standard_normal((*mean.shape, self._dimensions)), -1)
        np.einsum("...ii->...i", factor)[...] = np.sqrt(squares)
        factor = np.linalg.cholesky(self._scale) @ factor
        shift = np.linalg.solve(factor.mT, noise[..., None])[..., 0]
        return Parameters.of(chain, mean + shift, factor @ factor.mT)

    def divergence(self, prior: "Conjugate") -> Doubles:
        """Each model's Kullback-Leibler divergence from the prior, in nats."""
        size, shift = self._dimensions, self.mean - prior.mean
        ratio = prior.mean_count / self.mean_count
        products = self._scale * (prior.scatter + self._outer(prior.mean_count * shift, shift))
        trace = products.sum((-1, -2))[..., None] if self.full else products
        gaussians = (
            size * (ratio - 1 - np.log(ratio)) / 2
            + self.degrees * (trace - size) / 2
            + (self.degrees - prior.degrees) * self._expected_log_det / 2
            + prior._log_partition
            - self._log_partition
        )
        dirichlets = map(_dirichlet_divergence, self.concentration, prior.concentration)
        return np.sum([t.reshape(len(t), -1).sum(1) for t in (gaussians, *dirichlets)], axis=0)

    @property
    def _dimensions(self) -> int:
        return self.mean.shape[-1] if self.full else 1

    @cached_property
    def _scale(self) -> NDArray[Any]:
        return np.linalg.inv(self.scatter) if self.full else 1 / self.scatter

    @cached_property
    def _log_det_half_scatter(self) -> Doubles:
        return log_determinant(self.scatter / 2) if self.full else np.log(self.scatter / 2)

    @cached_property
    def _expected_log_det(self) -> Doubles:
        return self._over_degrees(_special().digamma) - self._log_det_half_scatter

    @cached_property
    def _log_partition(self) -> Doubles:
        """The Wishart's, less a term that depends on the number of dimensions alone."""
        gammas = self._over_degrees(_special().gammaln)
        return gammas - self.degrees * self._log_det_half_scatter / 2

    def _over_degrees(self, function: Any) -> Doubles:
        return function((self.degrees[..., None] - np.arange(self._dimensions)) / 2).sum(-1)

    def _outer(self, left: Doubles, right: Doubles) -> Doubles:
        return left[..., None] * right[..., None, :] if self.full else left * right

    def _times(self, factor: Doubles, matrices: Doubles) -> Doubles:
        return factor[..., None] * matrices if self.full else factor * matrices


def _special() -> Any:
    import scipy.special  # takes longer to import than the rest, and scoring does not need it

    return scipy.special


def _expected_log(concentration: Doubles) -> Doubles:
    digamma = _special().digamma
    return digamma(concentration) - digamma(concentration.sum(-1, keepdims=True))


def _dirichlet_divergence(posterior: Doubles, prior: Doubles) -> Doubles:
    def log_beta(concentration: Doubles) -> Doubles:
        gammaln = _special().gammaln
        return gammaln(concentration).sum(-1) - gammaln(concentration.sum(-1))

    excess = ((posterior - prior) * _expected_log(posterior)).sum(-1)
    return excess + log_beta(prior) - log_beta(posterior)
