"""The joints that common pose estimators give, and the bones between them."""

from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Layout:
    """`midpoints` are numbered after the `joints`. Each of `limbs` is a run of connected joints
    that begins at one already listed; the first begins at the hips."""

    joints: int
    coordinates: int
    limbs: tuple[tuple[int, ...], ...]
    midpoints: tuple[tuple[int, int], ...] = ()

    @property
    def bones(self) -> tuple[tuple[int, int], ...]:
        return tuple(bone for limb in self.limbs for bone in pairwise(limb))


# fmt: off
LAYOUTS = {
    # The order of the Kinect SDK: hips, spine, neck, head, then left and right arm and leg.
    "kinect20": Layout(20, 3, (
        (0, 1, 2, 3), (2, 4, 5, 6, 7), (2, 8, 9, 10, 11), (0, 12, 13, 14, 15), (0, 16, 17, 18, 19),
    )),
    # Nose, then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
    "coco17": Layout(17, 2, (
        (17, 18, 0), (0, 1, 3), (0, 2, 4), (18, 5, 7, 9), (18, 6, 8, 10),
        (17, 11, 13, 15), (17, 12, 14, 16),
    ), midpoints=((11, 12), (5, 6))),
    # The face (0 to 10), then left and right shoulder, elbow, wrist, little finger, index finger,
    # thumb, hip, knee, ankle, heel and toes.
    "mediapipe33": Layout(33, 3, (
        (33, 34, 0), (0, 1, 2, 3, 7), (0, 4, 5, 6, 8), (0, 9), (0, 10),
        (34, 11, 13, 15, 17), (15, 19), (15, 21), (34, 12, 14, 16, 18), (16, 20), (16, 22),
        (33, 23, 25, 27, 29), (27, 31), (33, 24, 26, 28, 30), (28, 32),
    ), midpoints=((23, 24), (11, 12))),
    # Head, then left and right shoulder, elbow, wrist, hip, knee and ankle.
    "penn13": Layout(13, 2, (
        (13, 14, 0), (14, 1, 3, 5), (14, 2, 4, 6), (13, 7, 9, 11), (13, 8, 10, 12),
    ), midpoints=((7, 8), (1, 2))),
}
# fmt: on
