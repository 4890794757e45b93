import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from edgebayes import InputError
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures
from edgebayes.sequence.layouts import LAYOUTS
from sequence_samples import poses, with_gaps


@pytest.fixture(scope="module")
def kinect():
    sequences = poses(3, "kinect20")[0]
    return SkeletonFeatures().fit(sequences), sequences


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_works_with_joints_missing(layout):
    (train, labels), (test, truth) = poses(4, layout), poses(4, layout, seed=1)
    model = make_pipeline(SkeletonFeatures(), SequenceClassifier(folds=1))
    model.fit(with_gaps(train, 0.1), labels)
    assert model.score(test, truth) == model.score(with_gaps(test, 0.3), truth) == 1


def test_place_size_and_proportions_do_not_matter(kinect):
    features, (sequence, *_) = kinect
    moved, longer_arm = sequence * 250 + [3, -40, 7], sequence.copy()
    longer_arm[:, 5:8] += (sequence[:, 5] - sequence[:, 4])[:, None] / 2
    expected, *found = features.transform([sequence, moved, longer_arm])
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-6)


def test_a_joint_at_the_origin_is_missing_unless_the_data_is_centred_on_it(kinect):
    features, sequences = kinect
    (gappy,) = with_gaps(sequences[:1], 0.2)
    np.testing.assert_array_equal(*features.transform([gappy, np.nan_to_num(gappy)]))
    centred = [sequence - sequence[:, :1] for sequence in sequences]
    found = SkeletonFeatures().fit_transform(centred)
    np.testing.assert_allclose(found[0], features.transform(sequences)[0], atol=1e-3)


def test_hidden_legs_are_filled_in_but_an_empty_scene_is_not(kinect):
    features, (sequence, *_) = kinect
    hidden = sequence.copy()
    hidden[:, 13:16] = hidden[:, 17:] = hidden[10:20] = np.nan
    expected, found = features.transform([sequence, hidden])
    assert np.flatnonzero(np.isnan(found).any(1)).tolist() == list(range(10, 20))
    assert np.nanmean(np.abs(found - expected)[:, :3]) < 0.2 * expected[:, :3].std(0).mean()


def test_a_sequence_does_not_depend_on_its_neighbours(kinect):
    features, sequences = kinect
    sequences = with_gaps(sequences * 4, 0.3)  # long enough to be encoded in several pieces
    for sequence, together in zip(sequences, features.transform(sequences), strict=True):
        np.testing.assert_allclose(features.transform([sequence])[0], together, atol=1e-6)


def test_other_shapes_are_refused():
    with_scores = [np.ones((5, 17, 3))]
    with pytest.raises(InputError, match=r"\(17, 2\) for coco17\. Leave out any column of scores"):
        SkeletonFeatures("coco17").fit(with_scores)
    with pytest.raises(InputError, match="layout must be one of"):
        SkeletonFeatures("body25").fit(with_scores)
    with pytest.raises(InputError, match="never show two joints"):
        SkeletonFeatures().fit([np.zeros((5, 17, 2))])
