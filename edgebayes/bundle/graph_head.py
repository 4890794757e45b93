"""A Monte Carlo head of any shape, as a graph whose randomness comes in through its inputs."""

from typing import Literal

from edgebayes.bundle.record import Graph, Record, require

MAX_NOISE_PER_PASS = 2**26


class Noise(Record, frozen=True):
    """`width` random values for each pass, drawn under the generator's layer index `key`.

    A "uniform" value lies in [0, 1). A "mask" is 0 with probability `rate`, and 1 / (1 - rate)
    otherwise. A "choice" is one-hot, and its `width` options take equal turns over the passes.
    """

    name: str
    key: int
    kind: Literal["normal", "uniform", "mask", "choice"]
    width: int
    rate: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.key < 2**16, f"noise keys must lie in 0..65535, got {self.key}")
        require(self.width > 0, f"the noise of {self.name} needs a positive width")
        require(0 <= self.rate < 1, f"a dropout rate must lie in [0, 1), got {self.rate}")


class GraphHead(Record, frozen=True, tag="graph"):
    """`graph` takes features (1, features), then each noise as (1, passes, width).

    It gives logits (1, passes, classes). It is stored for one pass, and stays right when reshaped
    for up to `max_passes`. The passes keep off the leading axis, which an NPU would split.
    """

    features: int
    classes: int
    graph: Graph
    noise: tuple[Noise, ...]
    max_passes: int

    def __post_init__(self) -> None:
        require(
            min(self.features, self.classes, self.max_passes) > 0,
            "a head needs at least one feature, one class and one pass",
        )
        require(
            self.noise_per_pass <= MAX_NOISE_PER_PASS,
            f"a pass takes {self.noise_per_pass:,} random values, "
            f"over the limit of {MAX_NOISE_PER_PASS:,}",
        )

    @property
    def noise_per_pass(self) -> int:
        return sum(noise.width for noise in self.noise)
