"""Features of labelled clips take bounded memory and bounded room on the disk."""

import os
from pathlib import Path

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.dataset import Example, Observed, observe_clips, observing, tabulate
from edgebayes.features import Observation, Window
from edgebayes.files import cache_folder
from edgebayes.progress import Reporter
from live import toy


@pytest.fixture
def observe(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBAYES_CACHE", str(tmp_path / "cache"))
    extractor = eb.Model(toy.bundle(hop=0.05, names=["audio"])).extractor
    clip = toy.write_scenes(tmp_path / "red.mp4", [("red", 5)], video=False)
    examples, quiet = [Example(clip, "red", "")], Reporter(quiet=True)
    return lambda **options: observe_clips(extractor, examples, quiet, **options)[0].windows


def test_a_long_clip_is_sampled_evenly_for_learning_but_not_for_judging(observe, monkeypatch):
    monkeypatch.setattr(observing, "_MOST_DENSE_WINDOWS", 6)
    np.testing.assert_allclose([it.start for it in observe()], 0.8 * np.arange(6))
    assert len(observe(dense=False)) == 9


def test_the_features_that_were_used_longest_ago_are_removed(observe, monkeypatch):
    monkeypatch.setattr(observing, "_MOST_BYTES_OF_OTHER_FEATURES", 250)
    for age, name in enumerate(["new", "middle", "old"]):
        (cache_folder(f"features/{name}") / "entry").write_bytes(bytes(100))
        os.utime(cache_folder(f"features/{name}"), (1000 - age, 1000 - age))
    for _ in range(2):
        observe()
    names = {it.name for it in cache_folder("features").iterdir()}
    (own,) = names - {"new", "middle"}
    assert len(names) == 3 and any(cache_folder(f"features/{own}").iterdir())


def test_a_damaged_entry_is_computed_again(observe):
    first = observe()
    (entry,) = cache_folder("features").glob("*/*")
    features = first[3].observations["audio"].features
    entry.write_bytes(entry.read_bytes().replace(features.tobytes(), bytes(features.nbytes)))
    np.testing.assert_array_equal(observe()[3].observations["audio"].features, features)


def test_thousands_of_clips_without_groups_get_even_folds():
    labels, window = ["a", "b", "c"], Window(None, None, {"input": Observation(np.ones(1, "f"))})
    examples = (Example(Path(str(it)), labels[it % 3], str(it)) for it in range(3000))
    observed = [Observed(example, digest, [window]) for digest, example in enumerate(examples)]
    table = tabulate(observed, labels, Reporter(quiet=True))
    assert np.bincount(3 * table.folds + table.labels).tolist() == [200] * 15
