"""`train --method lwta`, and the commands that then take its packed heads."""

import numpy as np
import pytest
from click.testing import CliRunner

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import Dense, LayerHead, PackedHead, Winners, read_bundle
from edgebayes.cli import main
from edgebayes.errors import InputError
from edgebayes.evaluation import evaluate
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes_export.training.packing import pack_head


def test_lwta_heads_are_pruned_packed_and_can_be_recalibrated(clips, fresh_clips, tmp_path):
    path = str(tmp_path / "m.ebm")
    options = ["--method", "lwta", "--video-backbone", "none", "-o", path]
    result = CliRunner().invoke(main, ["train", str(clips), *options])
    assert result.exit_code == 0 and "audio: Packed" in result.stderr
    head = read_bundle(path).modalities["audio"].head
    assert isinstance(head, PackedHead)
    _, projection, hidden, winners, last = head.layers
    assert projection.means.bits <= 6 and isinstance(winners, Winners)
    weights = sum(np.prod(it.original) for it in (hidden, last))
    assert hidden.weights_in_use + last.weights_in_use <= weights / 2
    assert evaluate(path, fresh_clips, quiet=True).overall.top1.value == 1

    again = str(tmp_path / "again.ebm")
    assert (
        CliRunner().invoke(main, ["calibrate", path, str(fresh_clips), "-o", again]).exit_code == 0
    )
    assert isinstance(read_bundle(again).modalities["audio"].head, PackedHead)
    assert eb.load(again).predict(next(fresh_clips.rglob("*.mp4"))).mutual_information > 0


def test_a_projection_of_uneven_features_survives_packing():
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-6, 6, 300))
    features = (sizes * (50 + rng.normal(size=(200, 300)))).astype(np.float32)
    weight = (rng.normal(size=(3, 300)) / sizes / 5).astype(np.float32)
    weight[:, 0] = 0  # a feature that never varied
    head = LayerHead(300, (Dense(weight, -weight @ features.mean(axis=0)),))
    packed = pack_head(head, features).head
    before, after = (open_engine(it, Sampling(1)).summarise(features) for it in (head, packed))
    assert np.abs(after.probabilities - before.probabilities).mean() < 0.003
    assert packed.layers[1].means.bits <= 10


def test_a_head_without_variances_is_not_packed(clips, tmp_path):
    with pytest.raises(InputError, match="Packing needs the variances"):
        ebx.train(clips, tmp_path / "m.ebm", method="dropout", pack=True)
