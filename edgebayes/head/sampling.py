"""How a head is sampled."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Literal

from edgebayes.errors import InputError

MAX_SAMPLES = 10_000
MAX_THREADS = 1024
# Samples times the widest layer: 256 MiB of float32.
MAX_ACTIVATIONS = 2**26

_FIRST_LOOK = 16  # passes; the widest vectors hold as many
_MOST_LOOKS = 4


@dataclass(frozen=True)
class Sampling:
    """The settings of a Monte Carlo run.

    With an integer `seed`, a result depends on the seed, the `stream` and the input row alone;
    with None, every call draws fresh noise. `stream` separates the noise of heads that share a
    seed. `method` draws one value per unit ("local") or per weight ("weights"); both give the
    same distribution. Logits are divided by `temperature`. `threads` is an upper bound, by
    default the processors available. With `early_stop`, the passes can be run a part at a time.
    """

    samples: int = 40
    seed: int | None = 0
    stream: int = 0
    method: Literal["local", "weights"] = "local"
    temperature: float = 1.0
    threads: int | None = None
    early_stop: bool = False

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
        if not isinstance(self.early_stop, bool):
            raise InputError(f"early_stop must be True or False, got {self.early_stop!r}")

    @cached_property
    def looks(self) -> tuple[int, ...]:
        """The numbers of passes after which a run may stop: powers of two that save a fifth."""
        doublings = int(0.8 * self.samples / _FIRST_LOOK).bit_length() if self.early_stop else 0
        return tuple(_FIRST_LOOK << power for power in range(doublings))[-_MOST_LOOKS:]

    def span(self, passes: range | None) -> tuple[int, int]:
        """The start and stop of `passes`, which run from one look to another. None is all."""
        if passes is None:
            return 0, self.samples
        ends = (0, *self.looks, self.samples)
        if not (passes and passes.step == 1 and passes.start in ends and passes.stop in ends):
            raise InputError(f"passes must start and stop at two of {ends}, got {passes}")
        return passes.start, passes.stop


def require_integer(name: str, value: object, lowest: int, highest: int) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and lowest <= int(value) <= highest):  # type: ignore[call-overload]
        raise InputError(f"{name} must be an integer from {lowest} to {highest}, got {value!r}")
