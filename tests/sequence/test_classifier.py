import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from edgebayes import InputError
from edgebayes.sequence import SequenceClassifier, SequenceScorer
from sequence_samples import LABELS, gesture, gestures, with_gaps

TRAIN, TEST = gestures(6), gestures(6, seed=1)


@pytest.fixture(scope="module")
def classifier():
    return SequenceClassifier().fit(*TRAIN)


def test_it_follows_the_conventions_of_scikit_learn(classifier):
    assert cross_val_score(SequenceClassifier(folds=1), *TRAIN, cv=2).tolist() == [1, 1]
    probabilities = classifier.predict_proba(TEST[0])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (classifier.classes_[probabilities.argmax(1)] == TEST[1]).all()
    for twin in (pickle.loads(pickle.dumps(classifier)), clone(classifier).fit(*TRAIN)):
        np.testing.assert_array_equal(twin.predict_proba(TEST[0]), probabilities)
    with pytest.raises(NotFittedError):
        clone(classifier).predict(TEST[0])


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-200, 0), (1e200, 0), ([1e-6, 1, 1e6], 0), (1, 1e7)]
)
def test_scale_and_offset_do_not_matter(classifier, scale, offset):
    train, test = ([x * scale + offset for x in part[0]] for part in (TRAIN, TEST))
    found = SequenceClassifier().fit(train, TRAIN[1]).predict_proba(test)
    np.testing.assert_allclose(found, classifier.predict_proba(TEST[0]), atol=1e-3)


def test_constant_and_empty_channels_are_ignored(classifier):
    def widened(sequences, constant):
        return [np.c_[x, np.full((len(x), 2), [constant, np.nan])] for x in sequences]

    found = SequenceClassifier().fit(widened(TRAIN[0], 0.1), TRAIN[1])
    expected = classifier.predict_proba(TEST[0])
    np.testing.assert_array_equal(found.predict_proba(widened(TEST[0], 7)), expected)


CHANGES = {
    "lists": lambda xs: [x.tolist() for x in xs],
    "one array": lambda xs: np.array([x[:30] for x in xs]),
    "one channel": lambda xs: [x[:, 0] for x in xs],
    "integers": lambda xs: [(x * 30).astype(np.int8) for x in xs],
    "masked": lambda xs: [np.ma.masked_equal(np.where(x > 1, 999, x), 999) for x in xs],
    "one frame": lambda xs: [x[:1] for x in xs],
    "three frames": lambda xs: [x[:3] for x in xs],
    "copied channels": lambda xs: [np.tile(x, 3) for x in xs],
    "a wild value": lambda xs: [np.r_[xs[0], [[1e30, 0, 0]]], *xs[1:]],
    "half the values missing": lambda xs: with_gaps(xs, 0.5),
    "frames missing": lambda xs: [np.where(np.arange(len(x))[:, None] % 3, x, np.nan) for x in xs],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_it_takes_series_in_any_form(change, covariance):
    model = SequenceClassifier(covariance=covariance, folds=2)
    model.fit(CHANGES[change](TRAIN[0]), TRAIN[1])
    assert model.score(CHANGES[change](TEST[0]), TEST[1]) == 1


def test_one_example_of_each_class_is_enough_but_gives_no_certainty():
    model = SequenceClassifier().fit(*gestures(1))
    assert model.score(*TEST) == 1
    assert model.predict_proba(TEST[0]).max() < 0.95


def test_it_learns_from_long_stationary_series():
    random = np.random.default_rng(0)

    def hum(period, frames):
        return np.sin(np.arange(frames) / period + random.uniform(0, 7)) + random.normal(
            0, 0.3, frames
        )

    model = SequenceClassifier().fit([hum(2, 5000), hum(3, 5000)], [2, 3])
    assert model.predict([hum(3, 100_000), hum(2, 100), hum(3, 100)]).tolist() == [3, 2, 3]


def test_probabilities_are_calibrated_on_hard_data():
    train, test = gestures(30, frames=6, noise=1.3), gestures(300, seed=1, frames=6, noise=1.3)
    model = SequenceClassifier(states=3).fit(*train)
    accuracy = model.score(*test)
    assert 0.5 < accuracy < 0.9
    assert model.predict_proba(test[0]).max(1).mean() == pytest.approx(accuracy, abs=0.06)


def test_out_of_fold_readings_have_not_seen_their_sequences():
    random = np.random.default_rng(0)
    people, labels = np.repeat(np.arange(32), 3), np.repeat(np.arange(32) // 16, 3)
    habits = random.normal(size=(32, 20, 4))
    sequences = habits[people] + random.normal(0, 0.05, (96, 20, 4))
    model = SequenceClassifier().fit(sequences, labels, groups=people)
    assert model.score(sequences, labels) > 0.9
    assert np.mean(model.out_of_fold_.logits.argmax(1) == labels) < 0.7
    assert model.predict_proba(random.normal(size=(50, 20, 4))).max(1).mean() < 0.65


def test_a_dead_sensor_is_no_evidence(classifier):
    dead = [
        np.full((40, 3), np.nan),
        np.empty((0, 3)),
        np.zeros((40, 3)),
        np.tile(TEST[0][0][5], (40, 1)),
    ]
    np.testing.assert_allclose(classifier.predict_proba(dead), 1 / 3)
    faults = SequenceScorer(classifier.model_).score(dead).faults
    assert faults.tolist() == ["missing", "missing", "frozen", "frozen"]


def test_stillness_is_evidence_if_training_had_it():
    still = [np.zeros((40, 3))] * 3
    model = SequenceClassifier().fit(TRAIN[0] + still, [*TRAIN[1], *["rest"] * 3])
    assert model.predict(still[:1]) == "rest"


def test_unfamiliar_input_is_far_and_unsure(classifier):
    random = np.random.default_rng(0)
    strange = [random.normal(size=(40, 3)) * size for size in (2, 100, 1e30)]
    scorer = SequenceScorer(classifier.model_)
    assert scorer.score(strange).novelty.min() > 10 > scorer.score(TEST[0]).novelty.max()
    assert classifier.predict_proba(strange).max() < 0.4


def test_less_training_data_leaves_more_doubt_about_the_parameters():
    sequences = [gesture(label, np.random.default_rng(5), noise=0.5) for label in LABELS]

    def doubt(each):
        model = SequenceClassifier(folds=1).fit(*gestures(each, noise=0.5)).model_
        return SequenceScorer(model).score(sequences).deviations.mean()

    assert 0 < 2 * doubt(40) < doubt(2)


@pytest.mark.parametrize(
    ("options", "sequences", "labels", "message"),
    [
        ({}, [], [], "at least one sequence"),
        ({}, TRAIN[0], TRAIN[1][1:], "18 sequences need 18 labels"),
        ({}, TRAIN[0], ["a"] * 18, "at least two classes"),
        ({}, TRAIN[0], np.linspace(0, 1, 18), "whole numbers or all strings"),
        ({}, [np.eye(3), np.eye(2)], [0, 1], r"sequence 1 must have shape \(frames, 3\)"),
        ({}, [np.eye(3), [[1, 2, np.inf]]], [0, 1], "sequence 1 holds infinity"),
        ({}, [np.eye(2), [[1, 2], [3]]], [0, 1], "sequence 1 is not a rectangular array"),
        ({}, [np.eye(2), [["a", "b"]]], [0, 1], "array of numbers"),
        ({}, [np.eye(2), [[np.nan] * 2]], [0, 1], "class 1 has no observed value"),
        ({}, [np.ones((5, 2))] * 2, [0, 1], "nothing to learn"),
        ({"lags": 0}, *TRAIN, "lags must be an integer from 1 to 8"),
        ({"covariance": "tied"}, *TRAIN, "'auto', 'diag' or 'full'"),
        ({"motion": 3}, *TRAIN, "motion must be a tuple"),
        ({"lags": 8, "states": 50}, *TRAIN, "histories to track"),
        ({"covariance": "full"}, [np.eye(1000)[:9]] * 2 + [np.eye(1000)], [0, 0, 1], "GiB"),
    ],
)
def test_bad_input_is_refused(options, sequences, labels, message):
    with pytest.raises(InputError, match=message):
        SequenceClassifier(**options).fit(sequences, labels)


def test_a_transposed_sequence_is_named(classifier):
    with pytest.raises(InputError, match="Transpose it"):
        classifier.predict([TEST[0][0].T])


def test_scoring_imports_no_scikit_learn():
    check = "import sys, edgebayes.sequence; assert not {'sklearn', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
