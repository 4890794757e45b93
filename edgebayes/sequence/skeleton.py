"""Features of a skeleton that depend on neither where a person stands nor how tall they are.

A frame's features come from it and a few frames before, so a stream gets the same as a recording.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgebayes.bundle.sequence import Doubles, Skeleton
from edgebayes.sequence.batch import Batch, Indices

# A joint that is lost stays where it was last seen for this many frames.
_HOLD_FRAMES = 4
# With less than this share of its bones, a frame is missing rather than made up.
_LEAST_BONES = 0.25
# The variance of a direction that its basis does not explain.
_DIRECTION_NOISE = 0.02
_FRAMES_AT_ONCE = 1024


class Bones(NamedTuple):
    """Unit `directions` (frames, bones, coordinates) and `lengths` (frames, bones), NaN where
    unknown, and the position of the hips (frames, coordinates)."""

    directions: Doubles
    lengths: Doubles
    hips: Doubles


def measure_bones(
    joints: Doubles,
    times: Indices,
    midpoints: tuple[tuple[int, int], ...],
    bones: tuple[tuple[int, int], ...],
    origin_joint: int | None,
) -> Bones:
    """From joints (frames, joints, coordinates), and each frame's place in its sequence."""
    lost = np.einsum("tjc->tj", np.abs(joints))
    if origin_joint is not None:
        lost[:, origin_joint] += 1
    lost = ~(lost > 0)
    if lost.any():
        frames = np.arange(len(joints))[:, None]
        seen = np.maximum.accumulate(np.where(lost, -len(joints) - _HOLD_FRAMES, frames))
        gone = frames - seen > np.minimum(times, _HOLD_FRAMES)[:, None]
        gone |= ((~lost).sum(1) < 2)[:, None]  # nobody is there
        joints = joints[seen.clip(0), np.arange(joints.shape[1])]
        joints[gone] = np.nan
    if midpoints:
        left, right = zip(*midpoints, strict=True)
        joints = np.concatenate([joints, (joints[:, left] + joints[:, right]) / 2], axis=1)
    parents, children = zip(*bones, strict=True)
    vectors = joints[:, children] - joints[:, parents]
    lengths = np.sqrt(np.einsum("tbc,tbc->tb", vectors, vectors))
    lengths[lengths == 0] = np.nan
    return Bones(vectors / lengths[..., None], lengths, joints[:, parents[0]])


class SkeletonEncoder:
    """Runs a `Skeleton`. Any number of threads may share one."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self.lookback = skeleton.motion_gap + _HOLD_FRAMES
        # A joint's position is the sum of the reference bones between the hips and it.
        self._paths = np.zeros((len(skeleton.bones) + 1, len(skeleton.bones)))
        for index, (parent, child) in enumerate(skeleton.bones):
            self._paths[child] = self._paths[parent]
            self._paths[child, index] = skeleton.lengths[index]
        self._basis = basis = skeleton.direction_basis.astype(np.float64)
        by_bone = basis.reshape(len(skeleton.bones), skeleton.coordinates, -1)
        self._grams = (by_bone.mT @ by_bone).reshape(len(by_bone), -1)

    def __call__(self, batch: Batch, skip: int = 0) -> Doubles:
        """Features (frames, features) of all frames but the first `skip`; NaN if too few joints."""
        skeleton = self.skeleton
        parts = [np.empty((0, skeleton.features))]
        for poses, distances in self.streams(batch, skip):
            features = [poses @ skeleton.pose_axes]
            if skeleton.motion_axes is not None:
                features.append(distances @ skeleton.motion_axes)
            parts.append(np.hstack(features))
        return np.concatenate(parts)

    def streams(self, batch: Batch, skip: int = 0) -> Iterator[tuple[Doubles, Doubles]]:
        """Poses (n, points * coordinates) and distances (n, points ** 2), n frames at a time."""
        times = batch.times
        for first in range(skip, len(times), _FRAMES_AT_ONCE):
            rows = slice(max(first - self.lookback, 0), first + _FRAMES_AT_ONCE)
            near = np.minimum(times[rows], np.arange(len(times[rows])))
            yield self._streams(batch.frames[rows], near, first - rows.start)

    def _streams(self, frames: Doubles, times: Indices, skip: int) -> tuple[Doubles, Doubles]:
        skeleton = self.skeleton
        joints = frames.reshape(len(frames), skeleton.joints, skeleton.coordinates)
        bones = measure_bones(
            joints, times, skeleton.midpoints, skeleton.bones, skeleton.origin_joint
        )
        known = ~np.isnan(bones.lengths)
        poses = self._paths @ self._complete(bones.directions, known)

        now = np.arange(skip, len(frames))
        before = now - np.minimum(times[now], skeleton.motion_gap)
        before = np.where(np.isnan(poses[before, 0, 0]), now, before)
        size = np.where(known, bones.lengths, 0).sum(1) / np.maximum(
            known @ skeleton.lengths, 1e-30
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            travel = (bones.hips[now] - bones.hips[before]) / size[now, None]
        current, earlier = (
            poses[now] + np.where(np.isfinite(travel), travel, 0)[:, None],
            poses[before],
        )
        squares = np.einsum("tjc,tjc->tj", current, current)[:, :, None] - 2 * current @ earlier.mT
        squares += np.einsum("tjc,tjc->tj", earlier, earlier)[:, None]
        distances = np.sqrt(np.abs(squares, out=squares), out=squares)
        return poses[now].reshape(len(now), -1), distances.reshape(len(now), -1)

    def _complete(self, directions: Doubles, known: np.ndarray) -> Doubles:
        """Replace unknown directions by the likeliest ones given the known."""
        shares = known.mean(1)
        rows = np.flatnonzero((shares < 1) & (shares >= _LEAST_BONES))
        if len(rows):
            mean = self.skeleton.direction_mean.reshape(directions.shape[1:])
            rank, seen = self._basis.shape[1], known[rows, :, None]
            residuals = np.where(seen, directions[rows] - mean, 0).reshape(len(rows), -1)
            grams = (known[rows] @ self._grams).reshape(-1, rank, rank) + _DIRECTION_NOISE * np.eye(
                rank
            )
            latent = np.linalg.solve(grams, (residuals @ self._basis)[..., None])[..., 0]
            guesses = mean + (latent @ self._basis.T).reshape(-1, *mean.shape)
            directions[rows] = np.where(seen, directions[rows], guesses)
        directions[shares < _LEAST_BONES] = np.nan
        return directions
