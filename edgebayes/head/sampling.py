"""How a head is sampled."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from edgebayes.errors import InputError

MAX_SAMPLES = 10_000
MAX_THREADS = 1024
# Samples times the widest layer: 256 MiB of float32.
MAX_ACTIVATIONS = 2**26


@dataclass(frozen=True)
class Sampling:
    """The settings of a Monte Carlo run.

    With an integer `seed`, a result depends on the seed, the `stream` and the input row alone;
    with None, every call draws fresh noise. `stream` separates the noise of heads that share a
    seed. `method` draws one value per unit ("local") or per weight ("weights"); both give the
    same distribution. Logits are divided by `temperature`. `threads` is an upper bound, by
    default the processors available.
    """

    samples: int = 40
    seed: int | None = 0
    stream: int = 0
    method: Literal["local", "weights"] = "local"
    temperature: float = 1.0
    threads: int | None = None

    def __post_init__(self) -> None:
        require_integer("samples", self.samples, 1, MAX_SAMPLES)
        require_integer("stream", self.stream, 0, 2**32 - 1)
        if self.seed is not None:
            require_integer("seed", self.seed, 0, 2**64 - 1)
        if self.threads is not None:
            require_integer("threads", self.threads, 1, MAX_THREADS)
        if self.method not in ("local", "weights"):
            raise InputError(f"sampling must be 'local' or 'weights', got {self.method!r}")
        if not (isinstance(self.temperature, Real) and 1e-30 <= self.temperature <= 1e30):
            raise InputError(f"temperature must be from 1e-30 to 1e30, got {self.temperature!r}")


def require_integer(name: str, value: object, lowest: int, highest: int) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and lowest <= int(value) <= highest):  # type: ignore[call-overload]
        raise InputError(f"{name} must be an integer from {lowest} to {highest}, got {value!r}")
