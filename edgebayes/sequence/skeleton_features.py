"""Learns skeleton features from recordings, as a scikit-learn transformer."""

from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from edgebayes.bundle import Floats
from edgebayes.bundle.sequence import Doubles, Skeleton
from edgebayes.errors import InputError
from edgebayes.head.sampling import require_integer
from edgebayes.sequence.batch import Batch, Sequences
from edgebayes.sequence.layouts import LAYOUTS, Layout
from edgebayes.sequence.skeleton import SkeletonEncoder, measure_bones

_DIRECTION_RANK = 16
_FITTING_FRAMES = 40_000
_ROWS_FOR_AXES = 6000


class SkeletonFeatures(TransformerMixin, BaseEstimator):
    """Centres skeletons on the hips, rescales their bones, and keeps the principal components of
    pose and of motion.

    Sequences are (frames, joints, coordinates), or that flattened. A joint that holds NaN or lies
    at the origin is missing.

    `layout` is "kinect20", "coco17", "mediapipe33" or "penn13"; by default it is told from the
    shape. `coordinates` is 2 or 3, by default what the layout usually has. Motion is the distance
    from every joint to every joint `motion_gap` frames before. After `fit`, `skeleton_` is the
    record that a bundle stores.
    """

    def __init__(
        self,
        layout: str | None = None,
        coordinates: int | None = None,
        pose_components: int = 8,
        motion_components: int = 6,
        motion_gap: int = 3,
    ) -> None:
        self.layout = layout
        self.coordinates = coordinates
        self.pose_components = pose_components
        self.motion_components = motion_components
        self.motion_gap = motion_gap

    def fit(self, X: Sequences, y: Any = None) -> Self:
        require_integer("pose_components", self.pose_components, 1, 256)
        require_integer("motion_components", self.motion_components, 0, 256)
        require_integer("motion_gap", self.motion_gap, 1, 64)
        batch = Batch.of(X)
        layout, coordinates = self._layout(batch.frames.shape[1])
        batch = _thinned(batch)
        skeleton = _fit_bones(batch, layout, coordinates, int(self.motion_gap))
        step = 1 + len(batch.frames) // _ROWS_FOR_AXES
        rows = [
            (a[::step].copy(), b[::step].copy())
            for a, b in SkeletonEncoder(skeleton).streams(batch)
        ]
        poses, distances = map(np.concatenate, zip(*rows, strict=True))
        motions = self.motion_components
        self.skeleton_ = msgspec.structs.replace(
            skeleton,
            pose_axes=_principal_axes(poses, self.pose_components),
            motion_axes=_principal_axes(distances, motions) if motions else None,
        )
        return self

    def transform(self, X: Sequences) -> list[Doubles]:
        """Features (frames, components) of each sequence; NaN in frames with too few joints."""
        check_is_fitted(self)
        batch = Batch.of(X, self.skeleton_.channels)
        return list(batch.with_frames(SkeletonEncoder(self.skeleton_)(batch)))

    def _layout(self, channels: int) -> tuple[Layout, int]:
        if self.layout is not None and self.layout not in list(LAYOUTS):
            raise InputError(f"layout must be one of {list(LAYOUTS)}, got {self.layout!r}")
        if self.coordinates is not None:
            require_integer("coordinates", self.coordinates, 2, 3)
        shapes = {
            name: (layout.joints, int(self.coordinates or layout.coordinates))
            for name, layout in LAYOUTS.items()
            if self.layout in (None, name)
        }
        for name, (joints, coordinates) in shapes.items():
            if joints * coordinates == channels:
                return LAYOUTS[name], coordinates
        wanted = " or ".join(f"{shape} for {name}" for name, shape in shapes.items())
        raise InputError(
            f"A frame has {channels} values, but must be {wanted}. Leave out any column of scores, "
            "and set `coordinates` if the joints have 2 or 3 where the layout has the other."
        )


def _thinned(batch: Batch) -> Batch:
    """Evenly spread stretches that are enough to fit on, however long the recordings are."""
    pieces = [rows[at : at + 200] for rows in batch for at in range(0, len(rows), 200)]
    return Batch.join(pieces[:: 1 + len(batch.frames) // _FITTING_FRAMES] or [batch.frames])


def _fit_bones(batch: Batch, layout: Layout, coordinates: int, motion_gap: int) -> Skeleton:
    """A skeleton with all but its axes fitted."""
    joints = batch.frames.reshape(len(batch.frames), layout.joints, coordinates)
    # In data that is centred already, one joint lies at the origin whenever others are seen.
    anyone = (np.abs(joints).sum(2) > 0).sum(1) > 0
    centred = np.flatnonzero(
        ~(np.abs(joints[anyone]).sum(2) > 0).any(0) & (joints == 0).any((0, 2))
    )
    origin_joint = int(centred[0]) if len(centred) == 1 else None
    bones = measure_bones(joints, batch.times, layout.midpoints, layout.bones, origin_joint)
    known = ~np.isnan(bones.lengths)
    if not known.any():
        raise InputError("the sequences never show two joints with a bone between them")

    # A bone that is never seen stays out of the features.
    seen = known.sum(0) > 0
    lengths = np.zeros(len(seen))
    lengths[seen] = np.nanmedian(bones.lengths[:, seen], axis=0)
    lengths = np.maximum(lengths / lengths.max(), 1e-9)

    observed = np.repeat(known, coordinates, axis=1).astype(np.float64)
    directions = np.where(observed, bones.directions.reshape(observed.shape), 0)
    mean = directions.sum(0) / np.maximum(observed.sum(0), 1)
    residuals = (directions - mean) * observed
    variances, axes = np.linalg.eigh(residuals.T @ residuals / np.maximum(observed.T @ observed, 1))
    basis = (axes * np.sqrt(variances.clip(0)))[:, -_DIRECTION_RANK:]
    return Skeleton(
        layout.joints,
        coordinates,
        layout.midpoints,
        layout.bones,
        lengths.astype(np.float32),
        mean.astype(np.float32),
        basis.astype(np.float32),
        pose_axes=np.zeros(((len(seen) + 1) * coordinates, 1), np.float32),
        motion_axes=None,
        motion_gap=motion_gap,
        origin_joint=origin_joint,
    )


def _principal_axes(rows: Doubles, count: int) -> Floats:
    """Up to `count` axes (columns, count). Those along which nothing varies are zero."""
    rows = rows[~np.isnan(rows[:, 0])]
    if not len(rows):
        raise InputError("no frame shows enough joints: at least a quarter of the bones are needed")
    rows = rows - rows.mean(0)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))]) * (variances > 1e-10)
    return axes[:, ::-1][:, :count].astype(np.float32)
