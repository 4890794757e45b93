"""Fuse a Kinect's skeletons with a worn inertial sensor, on UTD-MHAD (Chen et al., 2015).

Usage: python fuse_sensors.py FOLDER, where FOLDER holds the data set's Skeleton/ and Inertial/.
"""

import re
import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

import edgebayes as eb
from edgebayes.assembly import bundle_classifiers
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures

KINECT_ORDER = [3, 2, 1, 0, *range(4, 20)]  # the data set lists the head first


def read(folder: Path, subjects: str) -> tuple[list, list, list, list]:
    skeletons, inertial, actions, people = [], [], [], []
    for path in sorted(folder.glob(f"Skeleton/a*_s[{subjects}]_t*_skeleton.mat")):
        action, person, _ = re.findall(r"\d+", path.name)
        twin = folder / "Inertial" / path.name.replace("skeleton", "inertial")
        skeletons.append(loadmat(path)["d_skel"].transpose(2, 0, 1)[:, KINECT_ORDER])
        inertial.append(loadmat(twin)["d_iner"])
        actions.append(action)
        people.append(person)
    return skeletons, inertial, actions, people


folder = Path(sys.argv[1])
skeletons, inertial, actions, people = read(folder, "1357")
by_skeleton = make_pipeline(SkeletonFeatures(), SequenceClassifier())
classifiers = {
    "skeleton": by_skeleton.fit(skeletons, actions, sequenceclassifier__groups=people),
    "inertial": SequenceClassifier().fit(inertial, actions, groups=people),
}
model = eb.Model(bundle_classifiers(classifiers, rate={"skeleton": 30, "inertial": 50}))

skeletons, inertial, actions, _ = read(folder, "2468")
predictions = model.predict_batch(skeleton=skeletons, inertial=inertial)
for name in model.modalities:
    labels = [prediction.modalities[name].label for prediction in predictions]
    print(f"{name}: {np.mean(np.equal(labels, actions)):.1%}")
print(f"fused: {np.mean(np.equal([it.label for it in predictions], actions)):.1%}")
