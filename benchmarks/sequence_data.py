"""The four public action data sets, read straight from their archives, with the paper's splits."""

import io
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.io import loadmat

# Where each joint of the Kinect-20 layout stands in a data set's own order.
UTD_JOINTS = [3, 2, 1, 0, *range(4, 20)]
MSR_JOINTS = [6, 3, 2, 19, 0, 7, 9, 11, 1, 8, 10, 12, 4, 13, 15, 17, 5, 14, 16, 18]
PENN_LEFT_OUT = {"bench_press", "pushup", "squat", "strum_guitar"}


@dataclass(frozen=True)
class Actions:
    """`groups` are subjects where they are known. `layout` is None if these are not skeletons."""

    name: str
    sequences: list[np.ndarray]
    labels: np.ndarray
    groups: np.ndarray
    in_training: np.ndarray
    layout: str | None = None

    def select(self, chosen: np.ndarray) -> "Actions":
        return replace(
            self,
            sequences=[self.sequences[index] for index in np.flatnonzero(chosen)],
            labels=self.labels[chosen],
            groups=self.groups[chosen],
            in_training=self.in_training[chosen],
        )

    def official_split(self) -> list[tuple["Actions", "Actions"]]:
        return [(self.select(self.in_training), self.select(~self.in_training))]

    def training_folds(self) -> list[tuple["Actions", "Actions"]]:
        """Each training group held out in turn. The test split plays no part."""
        training = self.select(self.in_training)
        return [
            (training.select(training.groups != group), training.select(training.groups == group))
            for group in np.unique(training.groups)
        ]


def masked(actions: Actions, share: float, seed: int) -> Actions:
    """With that share of the values missing, each independently; of the joints, for skeletons."""
    random = np.random.default_rng(seed)
    sequences = [sequence.copy() for sequence in actions.sequences]
    for sequence in sequences:
        sequence[random.random(sequence.shape[:2]) < share] = np.nan
    return replace(actions, sequences=sequences)


def utd_skeletons(data: Path) -> Actions:
    files = _read(data, "utd_mhad", "_skeleton.mat")
    poses = {
        name: _matlab(file)["d_skel"].transpose(2, 0, 1)[:, UTD_JOINTS] for name, file in files
    }
    return _by_subject("UTD-MHAD", poses, "kinect20")


def utd_inertial(data: Path) -> Actions:
    """In the same order as the skeletons."""
    files = _read(data, "utd_mhad", "_inertial.mat")
    return _by_subject("UTD-MHAD inertial", {name: _matlab(file)["d_iner"] for name, file in files})


def msr_action3d(data: Path) -> Actions:
    files = dict(_read(data, "msr_action3d", ".txt"))
    poses = {}
    for name in files["files_used_in_cvpr12_paper.txt"].decode().split():
        rows = np.loadtxt(io.BytesIO(files[f"{name}_skeleton3D.txt"]))
        joints = rows.reshape(-1, 20, 4)[:, MSR_JOINTS, :3]
        poses[name] = joints[joints.any((1, 2))]  # a frame of zeros is one with nobody tracked
    return _by_subject("MSR Action3D", poses, "kinect20")


def g3d(data: Path) -> Actions:
    """Ready-made features. Each class lists three repeats by each subject in turn."""
    files = {name: _matlab(file) for name, file in _read(data, "g3d_features", ".mat")}
    sequences, labels = [], []
    for part in ("train", "test"):
        sequences += [item.T for item in files[f"g3d_data_{part}_missing_0.mat"][f"data_{part}"]]
        labels.append(files[f"true_labels_{part}.mat"][f"true_labels_{part}"])
    index = np.arange(len(sequences))
    return Actions("G3D", sequences, np.concatenate(labels), index // 3 % 5, index < len(labels[0]))


def penn_action(data: Path) -> Actions:
    """Subjects are not known, so the groups are four runs of consecutive clips in each class."""
    clips = [_matlab(file) for _, file in sorted(_read(data, "penn_action", ".mat"))]
    clips = [clip for clip in clips if clip["action"] not in PENN_LEFT_OUT]
    poses = [np.stack([clip["x"], clip["y"]], -1).astype(float) for clip in clips]
    for pose in poses:
        pose[(pose <= 1).all(-1)] = np.nan  # a joint that was not marked is put in the corner
    labels = np.array([clip["action"] for clip in clips])
    in_training = np.array([clip["train"] == 1 for clip in clips])
    groups = np.zeros(len(clips), int)
    for label in np.unique(labels):
        members = np.flatnonzero(in_training & (labels == label))
        groups[members] = np.arange(len(members)) * 4 // len(members)
    return Actions("Penn Action", poses, labels, groups, in_training, "penn13")


def _by_subject(name: str, files: dict[str, np.ndarray], layout: str | None = None) -> Actions:
    """File names hold action, subject and repeat. Odd subjects are for training."""
    numbered = {tuple(map(int, re.findall(r"\d+", file))): array for file, array in files.items()}
    keys = sorted(numbered)
    actions, subjects, _ = np.transpose(keys)
    sequences = [numbered[key].astype(float) for key in keys]
    return Actions(name, sequences, actions, subjects, subjects % 2 == 1, layout)


def _read(data: Path, archive: str, ending: str) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(data / f"{archive}.tar.xz") as members:
        for member in members:
            if member.name.endswith(ending):
                yield Path(member.name).name, members.extractfile(member).read()


def _matlab(file: bytes) -> dict[str, np.ndarray]:
    return loadmat(io.BytesIO(file), squeeze_me=True)
