"""VB-CD-HMM beside hmmlearn on one thread: speed at equal size, and the defaults on raw series."""

import logging
import time
from dataclasses import replace
from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import edgebayes as eb
from edgebayes.assembly import bundle_classifiers
from edgebayes.sequence import SequenceClassifier, SequenceScorer, SkeletonFeatures
from sequence_data import Actions, masked, utd_inertial, utd_skeletons
from tables import print_table
from timing import time_side_by_side
from trust_common import data_parser

STATES, ITERATIONS = 12, 10


class Peer:
    """One of hmmlearn's models for each class, on standardised channels."""

    def __init__(self, covariance: str) -> None:
        self.covariance = covariance

    def fit(self, sequences: list[np.ndarray], labels: np.ndarray) -> "Peer":
        frames = np.concatenate(sequences)
        self.centre, self.scale, self.classes = frames.mean(0), frames.std(0), np.unique(labels)
        self.models = []
        for label in self.classes:
            own = [self.standardised(sequences[i]) for i in np.flatnonzero(labels == label)]
            # The tiny prior keeps a state that is never left from breaking its row of transitions.
            model = GaussianHMM(
                STATES,
                self.covariance,
                transmat_prior=1.001,
                n_iter=ITERATIONS,
                tol=0,
                random_state=0,
            )
            self.models.append(model.fit(np.concatenate(own), list(map(len, own))))
        return self

    def standardised(self, sequence: np.ndarray) -> np.ndarray:
        return (sequence - self.centre) / self.scale

    def predict(self, sequences: list[np.ndarray], implementation: str = "log") -> np.ndarray:
        for model in self.models:
            model.implementation = implementation
        scores = [[it.score(x) for it in self.models] for x in map(self.standardised, sequences)]
        return self.classes[np.argmax(scores, axis=1)]


def timed_fit(model, actions: Actions) -> float:
    start = time.process_time()
    model.fit(actions.sequences, actions.labels)
    return time.process_time() - start


def scoring_times(peer: Peer, ours: dict, sequences: list[np.ndarray]) -> dict[str, float]:
    """Seconds a sequence, one call each. hmmlearn gets the faster of its two implementations."""

    def one_by_one(predict) -> None:
        for sequence in sequences:
            predict([sequence])

    contenders = {name: partial(one_by_one, model.predict) for name, model in ours.items()}
    contenders["log"] = partial(one_by_one, peer.predict)
    try:
        peer.predict(sequences, "scaling")
        contenders["scaling"] = partial(one_by_one, partial(peer.predict, implementation="scaling"))
    except ValueError:
        pass  # it underflows on unlikely sequences
    times = {name: it / len(sequences) for name, it in time_side_by_side(contenders, 1).items()}
    return times | {"hmmlearn": min(times["log"], times.get("scaling", np.inf))}


def at_equal_size(name: str, actions: Actions, covariance: str) -> list[str]:
    """Equal features and iterations. Our fit includes the four more that calibrate it."""
    equal = {"mixtures": 1, "motion": (), "iterations": ITERATIONS, "tolerance": 0}
    peer = Peer(covariance)
    ours = {
        lags: SequenceClassifier(lags, STATES, covariance=covariance, **equal) for lags in (1, 2)
    }
    ours["defaults"] = SequenceClassifier()
    fitting, own_fitting = timed_fit(peer, actions), timed_fit(ours[1], actions)
    for model in (ours[2], ours["defaults"]):
        timed_fit(model.set_params(folds=1), actions)
    times = scoring_times(peer, ours, actions.sequences[:: max(1, len(actions.sequences) // 4)])
    ratios = [f"{times['hmmlearn'] / times[key]:.1f}x" for key in ours]
    figures = (
        f"{fitting:.1f} s",
        f"{fitting / own_fitting:.1f}x",
        f"{1000 * times['hmmlearn']:.1f} ms",
    )
    return [name, covariance, *figures, *ratios]


def drifting(classes: int, frames: int, channels: int) -> Actions:
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(classes), 4)
    phases = [np.outer(np.arange(frames), np.linspace(1, 2 + it, channels)) / 40 for it in labels]
    sequences = [np.sin(it) + random.normal(0, 0.5, it.shape) for it in phases]
    return Actions("", sequences, labels, labels, labels >= 0)


def raw_series(inertial: Actions) -> None:
    ((train, test),) = inertial.official_split()
    peer, ours = Peer("diag"), SequenceClassifier()
    fitting = timed_fit(peer, train), timed_fit(ours, train)
    gappy_train, gappy_test = masked(train, 0.3, 0), masked(test, 0.3, 1)
    gappy = SequenceClassifier()
    gappy_fitting = timed_fit(gappy, gappy_train)
    times = scoring_times(peer, {"ours": ours}, test.sequences[::50])

    def row(name: str, model, actions: Actions, *rest: str) -> list[str]:
        return [name, f"{np.mean(model.predict(actions.sequences) == actions.labels):.1%}", *rest]

    rows = [
        row(
            "hmmlearn, 12 diagonal states",
            peer,
            test,
            f"{fitting[0]:.1f} s",
            f"{1000 * times['hmmlearn']:.2f} ms",
        ),
        row("Defaults", ours, test, f"{fitting[1]:.1f} s", f"{1000 * times['ours']:.2f} ms"),
        row("30% missing in training and test", gappy, gappy_test, f"{gappy_fitting:.1f} s", ""),
        row("30% missing in test only", ours, gappy_test, "", ""),
    ]
    print("UTD-MHAD's raw inertial series", end="\n\n")
    print_table(["Model", "Accuracy", "Fitting", "A sequence"], rows)


def with_uncertainty(skeletons: Actions) -> None:
    pipeline = make_pipeline(SkeletonFeatures(), SequenceClassifier(folds=1))
    pipeline.fit(skeletons.sequences, skeletons.labels)
    model = eb.Model(bundle_classifiers({"pose": pipeline}), threads=1)
    stream = SequenceScorer(pipeline[1].model_, pipeline[0].skeleton_).stream()
    sequence = skeletons.sequences[0]
    recording = np.concatenate(skeletons.sequences[:8])
    times = time_side_by_side(
        {
            f"`pipeline.predict`, {len(sequence)} frames": lambda: pipeline.predict([sequence]),
            f"`model.predict`, {len(sequence)} frames": lambda: model.predict(pose=sequence),
            f"`model.stream`, {len(recording)} frames": lambda: list(model.stream(pose=recording)),
            "`stream.push` and `read`, one frame": lambda: (
                stream.push(sequence[:1]),
                stream.read(),
            ),
        }
    )
    rows = [[name, f"{1000 * seconds:.2f} ms"] for name, seconds in times.items()]
    print("UTD-MHAD's skeletons, features included", end="\n\n")
    print_table(["Call", "Time"], rows)


def main() -> None:
    parser = data_parser(__doc__, "skeletons/utd_mhad.tar.xz")
    parser.add_argument("--only", choices=["equal", "calls", "raw"], help="print this table alone")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # hmmlearn reports every dip in its likelihood
    skeletons, inertial = utd_skeletons(options.data), utd_inertial(options.data)
    joints, wrist = (it.select(it.in_training) for it in (skeletons, inertial))
    with threadpool_limits(1):
        if options.only in (None, "equal"):
            features = SkeletonFeatures(pose_components=20, motion_components=15)
            wide = replace(joints, sequences=features.fit_transform(joints.sequences))
            rows = [
                at_equal_size("Skeletons: 27 classes, 35 features", wide, "diag"),
                at_equal_size("The same, 9 classes", wide.select(wide.labels <= 9), "full"),
                at_equal_size(
                    "Inertial: 9 classes, 6 channels", wrist.select(wrist.labels <= 9), "diag"
                ),
                at_equal_size("2 classes, 3 channels, 30 frames", drifting(2, 30, 3), "diag"),
                at_equal_size("3 classes, 8 channels, 5,000 frames", drifting(3, 5000, 8), "diag"),
            ]
            header = ["Data", "Covariance", "hmmlearn fits in", "lags=1", "hmmlearn scores in"]
            print("Times as fast as hmmlearn", end="\n\n")
            print_table([*header, "lags=1", "lags=2", "Defaults"], rows)
        if options.only in (None, "calls"):
            with_uncertainty(joints)
        if options.only in (None, "raw"):
            raw_series(inertial)


if __name__ == "__main__":
    main()
