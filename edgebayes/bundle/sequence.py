"""A sequence modality: what it takes, and the conditional-dependence HMMs that judge it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.record import Floats, Record, require, require_floats

# Raw values come at any scale, and a small posterior covariance can need every digit.
Doubles = NDArray[np.float64]

MAX_CHANNELS = 4096
MAX_FRAMES = 2**40
MAX_HISTORIES = 2**18  # classes * states ** lags
MAX_JOINTS = 64
MAX_LAGS = 8
MAX_RATE = 10_000.0
MAX_SPANS = 4


class Skeleton(Record, frozen=True):
    """Turns frames of (`joints`, `coordinates`) into features.

    Each of `midpoints` adds a joint halfway between two others. `bones` are (parent, child), with
    every parent placed before its children; their `lengths` are those of the reference skeleton.
    A joint at the origin is missing, unless it is `origin_joint`. The bones' directions vary about
    `direction_mean` along the columns of `direction_basis`, which is how missing ones are filled.
    `pose_axes` project the joints' positions, and `motion_axes` the distances from each joint to
    each joint `motion_gap` frames before.
    """

    joints: int
    coordinates: int
    midpoints: tuple[tuple[int, int], ...]
    bones: tuple[tuple[int, int], ...]
    lengths: Floats
    direction_mean: Floats
    direction_basis: Floats
    pose_axes: Floats
    motion_axes: Floats | None
    motion_gap: int
    origin_joint: int | None = None

    def __post_init__(self) -> None:
        points, bones = self.joints + len(self.midpoints), len(self.bones)
        require(self.joints >= 2 and points <= MAX_JOINTS, f"joints must number 2 to {MAX_JOINTS}")
        require(self.coordinates in (2, 3), "joints must have 2 or 3 coordinates")
        require(1 <= self.motion_gap <= 64, "the motion gap must be 1 to 64 frames")
        named = [joint for pair in self.midpoints for joint in pair] + [self.origin_joint or 0]
        require(all(0 <= joint < self.joints for joint in named), "there is no such joint")
        require(bones == points - 1, f"{points} joints need {points - 1} bones, got {bones}")
        placed = {self.bones[0][0]}
        for parent, child in self.bones:
            require(parent in placed, f"joint {parent} is used before it is placed")
            placed.add(child)
        require(placed == set(range(points)), "the bones must reach every joint")
        size = bones * self.coordinates
        require_floats("lengths", self.lengths, (bones,))
        require(self.lengths.min() > 0, "bones must have a length")
        require_floats("direction_mean", self.direction_mean, (size,))
        require_floats("direction_basis", self.direction_basis, (size, None))
        require(self.direction_basis.shape[1] <= size, "direction_basis has too many columns")
        require_floats("pose_axes", self.pose_axes, (points * self.coordinates, None))
        if self.motion_axes is not None:
            require_floats("motion_axes", self.motion_axes, (points**2, None))

    @property
    def channels(self) -> int:
        return self.joints * self.coordinates

    @property
    def features(self) -> int:
        motions = 0 if self.motion_axes is None else self.motion_axes.shape[1]
        return self.pose_axes.shape[1] + motions


class FrontEnd(Record, frozen=True):
    """Frames of `width` values become `frame[kept] / scale - centre`, followed by their motions.

    A motion is the distance from a running mean over one of `spans` frames, in units of
    `motion_scale`, which holds a run of channels for each span.
    """

    width: int
    kept: tuple[int, ...]
    centre: Doubles
    scale: Doubles
    spans: tuple[float, ...]
    motion_scale: Floats

    def __post_init__(self) -> None:
        channels = len(self.kept)
        require(0 < channels <= self.width <= MAX_CHANNELS, "invalid number of channels")
        require(all(0 <= index < self.width for index in self.kept), "there is no such channel")
        _require_doubles("centre", self.centre, (channels,))
        _require_doubles("scale", self.scale, (channels,), above=0)
        require(len(self.spans) <= MAX_SPANS, f"there can be at most {MAX_SPANS} motion spans")
        require(all(1 < span <= 1e6 for span in self.spans), "a motion span must exceed one frame")
        shape, scale = (len(self.spans) * channels,), self.motion_scale
        require(scale.dtype == np.float32 and scale.shape == shape, "invalid motion_scale")
        require(np.isfinite(scale).all(), "motion_scale holds NaN or infinity")

    @property
    def features(self) -> int:
        return len(self.kept) * (1 + len(self.spans))


class Posterior(Record, frozen=True):
    """The variational posterior of one model for each class.

    The first four are Dirichlet concentrations. The rest describe each Gaussian's Normal-Wishart
    distribution, with axes (classes, states, mixtures, features). With full covariance, `scatter`
    has an axis more and the two counts have a last axis of 1.
    """

    initial: Doubles  # (classes, states)
    transitions: Doubles  # (classes, lags, states, states)
    lag_transitions: Doubles  # (classes, lags, lags)
    weights: Doubles  # (classes, states, mixtures)
    mean: Doubles
    mean_count: Doubles
    degrees: Doubles
    scatter: Doubles

    def __post_init__(self) -> None:
        require(self.mean.ndim == self.transitions.ndim == 4, "invalid shape of a sequence model")
        shape, lags, full = self.mean.shape, self.transitions.shape[1], self.scatter.ndim == 5
        classes, states, _, features = shape
        require(0 < min(shape) <= max(shape) <= 2**16, f"{shape} is not a usable model shape")
        require(1 <= lags <= MAX_LAGS, f"there must be 1 to {MAX_LAGS} lags")
        require(classes * states**lags <= MAX_HISTORIES, "there are too many histories to track")
        _require_doubles("initial", self.initial, (classes, states), above=0)
        _require_doubles("transitions", self.transitions, (classes, lags, states, states), above=0)
        _require_doubles("lag_transitions", self.lag_transitions, (classes, lags, lags), above=0)
        _require_doubles("weights", self.weights, shape[:3], above=0)
        _require_doubles("mean", self.mean, shape)
        counts = (*shape[:3], 1) if full else shape
        _require_doubles("mean_count", self.mean_count, counts, above=0)
        _require_doubles("degrees", self.degrees, counts, above=features - 1 if full else 0)
        if not full:
            _require_doubles("scatter", self.scatter, shape, above=0)
            return
        _require_doubles("scatter", self.scatter, (*shape, features))
        require(np.allclose(self.scatter, self.scatter.mT), "scatter must be symmetric")
        require(np.linalg.eigvalsh(self.scatter).min() > 0, "scatter must be positive definite")


class Reference(Record, frozen=True):
    """What the training sequences were like, and how held-out ones scored.

    `frames` is their median length and `values` their median count of observed values. `still`
    says that one of them never changed. `distance` and `spread` are the median and the width of
    the best class's negative log-likelihood per value. `sharpness` turns differences of
    log-likelihood into logits, to which the logarithms of `class_shares` (classes,) are added.
    """

    frames: int
    values: float
    still: bool
    distance: float
    spread: float
    sharpness: float
    class_shares: Doubles

    def __post_init__(self) -> None:
        require(0 < self.frames <= MAX_FRAMES, "invalid typical length")
        require(math.isfinite(self.distance), "invalid typical distance")
        for name in ("values", "spread", "sharpness"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be positive")
        _require_doubles("class_shares", self.class_shares, (self.class_shares.size,), above=0)


class SequenceModel(Record, frozen=True):
    """A fitted VB-CD-HMM classifier of frames of `width` values."""

    front_end: FrontEnd
    posterior: Posterior
    reference: Reference

    def __post_init__(self) -> None:
        takes, given = self.posterior.mean.shape[-1], self.front_end.features
        require(takes == given, f"the sequence models take {takes} values but are given {given}")
        require(len(self.reference.class_shares) == self.classes, "a class has no share")

    @property
    def width(self) -> int:
        return self.front_end.width

    @property
    def classes(self) -> int:
        return len(self.posterior.mean)


class SequenceInput(Record, frozen=True, tag="sequence"):
    """Any number of frames, `rate` a second, in which NaN is missing.

    `model` takes the place of a backbone. Pushed frames are resampled to `rate`, unless that is
    only `nominal`. `columns` names the channels, if the files that it was trained on did.
    """

    model: SequenceModel
    rate: float
    skeleton: Skeleton | None = None
    nominal: bool = False
    columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        require(
            0 < self.rate <= MAX_RATE, f"the rate must lie in (0, {MAX_RATE:g}] frames a second"
        )
        if self.skeleton is not None:
            gives, takes = self.skeleton.features, self.model.width
            require(
                gives == takes, f"the skeleton gives {gives} values but the model takes {takes}"
            )
        require(self.columns is None or len(self.columns) == self.channels, "a channel has no name")

    @property
    def channels(self) -> int:
        return self.model.width if self.skeleton is None else self.skeleton.channels

    @property
    def features(self) -> int:
        """What the head gets: the mean and deviation of each class's logit, then the misfit."""
        return 2 * self.model.classes + 1


def _require_doubles(
    name: str, array: NDArray[Any], shape: tuple[int, ...], above: float = -math.inf
) -> None:
    require(array.dtype == np.float64, f"{name} must be float64, got {array.dtype}")
    require(array.shape == shape, f"{name} must have shape {shape}, got {array.shape}")
    require(np.isfinite(array).all(), f"{name} holds NaN or infinity")
    require((array > above).all(), f"{name} must be above {above:g}")
