import tracemalloc

import numpy as np
import pytest

from edgebayes.sequence import SequenceClassifier, SequenceScorer, SkeletonFeatures
from sequence_samples import LABELS, gestures, poses, with_gaps


@pytest.fixture(scope="module")
def scorer():
    return SequenceScorer(SequenceClassifier().fit(*gestures(6)).model_)


def assert_same(found, expected):
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-4)
    np.testing.assert_allclose(found.deviations, expected.deviations, atol=1e-4)
    np.testing.assert_allclose(found.distance, expected.distance, atol=1e-5)


@pytest.mark.parametrize("lags", [1, 2, 3])
@pytest.mark.parametrize("block", [1, 7])
def test_a_stream_of_skeletons_equals_the_batch_score(lags, block):
    sequences, labels = poses(2, "coco17")
    features = SkeletonFeatures().fit(sequences)
    model = SequenceClassifier(lags, 4, folds=1).fit(features.transform(sequences), labels).model_
    scorer = SequenceScorer(model, features.skeleton_)
    (sequence,) = with_gaps(sequences[:1], 0.3)
    stream = scorer.stream(len(sequence))
    assert stream.read().faults == ["missing"]
    for _ in range(2):
        for first in range(0, len(sequence), block):
            stream.push(sequence[first : first + block])
            assert_same(stream.read(), scorer.score([sequence[: first + block]]))
        stream.reset()


@pytest.mark.parametrize(("window", "passes"), [(10, 4), (12, 4), (5, 1), (3, 8)])
def test_a_reading_is_about_the_last_frames(window, passes):
    sequences, labels = gestures(2)
    scorer = SequenceScorer(SequenceClassifier(folds=1).fit(sequences, labels).model_)
    stream, frames = scorer.stream(window, passes), sequences[0]
    for count in range(1, len(frames)):
        stream.push(frames[count - 1 : count])
        assert min(count, window - -(-window // passes) + 1) <= stream.frames <= window
        assert_same(stream.read(), scorer.score([frames[count - stream.frames : count]]))


def test_an_endless_stream_follows_the_action_in_constant_memory(scorer):
    stream, (sequences, labels) = scorer.stream(), gestures(40, seed=1)
    order = np.random.default_rng(0).permutation(len(labels))
    tracemalloc.start()
    used = []
    for index in order:
        stream.push(sequences[index])
        assert LABELS[stream.read().logits.argmax()] == labels[index]
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] - used[10] < 20_000

    for fault, frame in (("missing", np.nan), ("frozen", 0.5)):
        stream.push(np.full((2 * stream.window, 3), frame))
        assert stream.read().faults == [fault]
    stream.push(sequences[0])
    assert LABELS[stream.read().logits.argmax()] == labels[0]
