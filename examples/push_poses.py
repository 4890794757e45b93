"""Push a pose estimator's output into a model, and get its actions as they happen.

`estimate` stands in for the estimator, so that this runs without a camera. Any that gives COCO's
17 joints will do: put its (x, y) and scores in their place.
"""

import threading
import time

import numpy as np
from sklearn.pipeline import make_pipeline

import edgebayes as eb
from edgebayes.assembly import bundle_classifiers
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures

FPS = 30
FACE = [(0, 0), (3, -3), (-3, -3), (7, -1), (-7, -1)]
LEFT_SIDE = [(18, 20), (24, 48), (26, 74), (11, 75), (12, 115), (12, 155)]
STANDING = np.array(FACE + [(side * x, y) for x, y in LEFT_SIDE for side in (1, -1)], float)
MOVING = {"wave": ([7, 9], (25, -50)), "kick": ([14, 16], (-30, -20))}  # which joints, and how far

random = np.random.default_rng(0)


def estimate(action: str, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Joints (17, 2) in pixels, and a score (17,) for each."""
    joints = STANDING + np.array([320, 100]) + random.normal(0, 1, STANDING.shape)
    moving, reach = MOVING[action]
    joints[moving] += np.outer([1, 2], reach) * (0.6 + 0.4 * np.sin(2 * np.pi * seconds))
    return joints, random.uniform(0.2, 1, len(joints))


def pose(action: str, seconds: float) -> np.ndarray:
    joints, scores = estimate(action, seconds)
    return np.where(scores[:, None] > 0.3, joints, np.nan)  # a doubtful joint is a missing one


def capture(feed: eb.Feed) -> None:
    start = time.monotonic()
    for frame in range(5 * FPS):
        seconds = frame / FPS
        time.sleep(max(0, start + seconds - time.monotonic()))
        feed.push(pose=pose("wave" if seconds < 2.5 else "kick", seconds), time=start + seconds)
    feed.close()


actions = list(MOVING) * 12
takes = [
    [pose(action, at + i / FPS) for i in range(FPS)]
    for at, action in zip(random.random(24), actions, strict=True)
]
classifier = make_pipeline(SkeletonFeatures("coco17"), SequenceClassifier()).fit(takes, actions)
model = eb.Model(bundle_classifiers({"pose": classifier}, rate=FPS))

feed = eb.Feed()
with model.stream(feed) as predictions:
    threading.Thread(target=capture, args=(feed,)).start()
    for prediction in predictions:
        print(f"{prediction.end:.2f} s: {prediction.label if prediction.certain else 'unsure'}")
