"""VB-CD-HMM on four action data sets, beside the paper's Tables 3 and 5, and fused on UTD-MHAD."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

import edgebayes as eb
from edgebayes.assembly import bundle_classifiers
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures
from sequence_data import (
    Actions,
    g3d,
    masked,
    msr_action3d,
    penn_action,
    utd_inertial,
    utd_skeletons,
)
from tables import print_table
from trust_common import data_parser

# Chosen with --training, and the same for all four data sets. Everything else is a default.
SETTINGS = {"mixtures": 3}
# With 0, 10, 30 and 50% of the features missing.
PAPER = {
    "UTD-MHAD": (92.7, 92.55, 91.6, 90.2),
    "MSR Action3D": (82.5, 81.7, 80.1, 79.1),
    "G3D": (90.6, 90.2, 89.3, 88.5),
    "Penn Action": (92.0,),
}

Split = Callable[[Actions], list[tuple[Actions, Actions]]]


def featured(train: Actions, test: Actions) -> tuple[Actions, Actions]:
    if train.layout is None:
        return train, test
    features = SkeletonFeatures(train.layout).fit(train.sequences)
    return tuple(replace(it, sequences=features.transform(it.sequences)) for it in (train, test))


def classify(pairs: list[tuple[Actions, Actions]], lags: int = 2) -> tuple[float, float]:
    """Accuracy and mean confidence, in percent."""
    right, confidence = [], []
    for train, test in pairs:
        model = SequenceClassifier(lags, **SETTINGS).fit(
            train.sequences, train.labels, train.groups
        )
        probabilities = model.predict_proba(test.sequences)
        right.extend(model.classes_[probabilities.argmax(1)] == test.labels)
        confidence.extend(probabilities.max(1))
    return 100 * np.mean(right), 100 * np.mean(confidence)


def complete(sets: list[Actions], split: Split) -> None:
    rows = []
    for actions in sets:
        pairs = [featured(*pair) for pair in split(actions)]
        (accuracy, confidence), (first_order, _) = classify(pairs), classify(pairs, lags=1)
        figures = PAPER[actions.name][0], accuracy, first_order, confidence
        rows.append([actions.name, *(f"{figure:.1f}" for figure in figures)])
    print("Accuracy, %", end="\n\n")
    print_table(["Data set", "Paper", "lags=2", "lags=1", "Mean confidence"], rows)


def features_missing(sets: list[Actions], split: Split) -> None:
    rows = []
    for actions in sets:
        pairs, cells = [featured(*pair) for pair in split(actions)], []
        for share, paper in zip((0.1, 0.3, 0.5), PAPER[actions.name][1:], strict=False):
            gappy = [(masked(train, share, 0), masked(test, share, 1)) for train, test in pairs]
            cells.append(f"{classify(gappy)[0]:.1f} ({paper})")
        rows += [[actions.name, *cells]] if cells else []
    print("Features missing in training and test (paper)", end="\n\n")
    print_table(["Data set", "10%", "30%", "50%"], rows)


def joints_missing(sets: list[Actions], split: Split) -> None:
    rows = []
    for actions in (it for it in sets if it.layout):
        rows.append([actions.name])
        for in_training, in_test in ((0.1, 0.1), (0.3, 0.3), (0, 0.3)):
            pairs = [
                featured(masked(train, in_training, 0), masked(test, in_test, 1))
                for train, test in split(actions)
            ]
            rows[-1].append(f"{classify(pairs)[0]:.1f}")
    print("Raw joints missing", end="\n\n")
    print_table(["Data set", "10%", "30%", "30%, in test only"], rows)


def fused(skeletons: Actions, inertial: Actions, split: Split) -> None:
    """Through a bundle and `Model`, as a user would."""
    answers: dict[str, list[tuple[bool, bool]]] = {"skeleton": [], "inertial": [], "fused": []}
    for (joints, new_joints), (wrist, new_wrist) in zip(
        split(skeletons), split(inertial), strict=True
    ):
        steps = [("features", SkeletonFeatures()), ("model", SequenceClassifier(**SETTINGS))]
        classifiers = {
            "skeleton": Pipeline(steps).fit(
                joints.sequences, joints.labels, model__groups=joints.groups
            ),
            "inertial": SequenceClassifier().fit(wrist.sequences, wrist.labels, wrist.groups),
        }
        model = eb.Model(bundle_classifiers(classifiers, {"skeleton": 30, "inertial": 50}))
        predictions = model.predict_batch(
            skeleton=new_joints.sequences, inertial=new_wrist.sequences
        )
        for prediction, label in zip(predictions, new_joints.labels.astype(str), strict=True):
            for name, answer in (*prediction.modalities.items(), ("fused", prediction)):
                answers[name].append((answer.label == label, prediction.certain))
    rows = [[name, f"{100 * np.mean(it, axis=0)[0]:.1f}"] for name, it in answers.items()]
    right, certain = np.transpose(answers["fused"])
    rows.append(
        [
            f"fused, on the {certain.mean():.0%} that are certain",
            f"{100 * right[certain].mean():.1f}",
        ]
    )
    print("UTD-MHAD with two sensors", end="\n\n")
    print_table(["Modality", "Accuracy, %"], rows)


def main() -> None:
    tables = {"complete": complete, "features": features_missing, "joints": joints_missing}
    parser = data_parser(__doc__, "skeletons/utd_mhad.tar.xz")
    parser.add_argument("--only", choices=[*tables, "fused"], help="print this table alone")
    parser.add_argument(
        "--training", action="store_true", help="cross-validate on training subjects"
    )
    options = parser.parse_args()
    split = Actions.training_folds if options.training else Actions.official_split
    sets = [read(options.data) for read in (utd_skeletons, msr_action3d, g3d, penn_action)]
    with threadpool_limits(1):
        for name, table in tables.items():
            if options.only in (None, name):
                table(sets, split)
        if options.only in (None, "fused"):
            fused(sets[0], utd_inertial(options.data), split)


if __name__ == "__main__":
    main()
