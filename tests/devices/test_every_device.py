"""The same checks on each device that is present, against the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

import edgebayes as eb
from edgebayes.compute import available_devices
from edgebayes.head.graph_layers import as_graph_head
from live import toy
from live.rig import SAMPLE_RATE

pytestmark = pytest.mark.parametrize("device", [*available_devices(), "AUTO"])

FLOAT16_TOLERANCE = 0.02


def scene(label):
    video = np.stack([toy.picture(label, seed) for seed in range(8)])
    return {"video": video, "fps": 8, "audio": toy.tone(label), "sample_rate": SAMPLE_RATE}


@pytest.mark.parametrize("part", ["", "backbone=", "head=", "audio="])
def test_passes_agree_with_the_cpu(device, part):
    bundle = toy.bundle()
    expected, model = eb.Model(bundle), eb.Model(bundle, part + device.lower())
    for label in toy.LABELS:
        assert model.predict(**scene(label)).label == label
        for name, passes in model.sample(**scene(label)).items():
            wanted = expected.sample(**scene(label))[name]
            np.testing.assert_allclose(passes, wanted, atol=FLOAT16_TOLERANCE)


def test_a_graph_head_agrees_with_the_kernels(device):
    bundle = toy.bundle()
    graphs = {n: replace(m, head=as_graph_head(m.head)) for n, m in bundle.modalities.items()}
    got = eb.Model(replace(bundle, modalities=graphs), device).predict(**scene("red"))
    wanted = eb.Model(bundle).predict(**scene("red"))
    np.testing.assert_allclose(got.probabilities, wanted.probabilities, atol=FLOAT16_TOLERANCE)


def test_the_default_model_agrees_with_the_cpu(device, bundle, model, fresh_clips):
    there = eb.load(bundle, device)
    for folder in sorted(fresh_clips.iterdir()):
        clip = min(folder.iterdir())
        got, wanted = there.predict(clip), model.predict(clip)
        assert got.label == wanted.label
        np.testing.assert_allclose(got.probabilities, wanted.probabilities, atol=0.05)


@pytest.mark.parametrize("threads", [None, 1])
def test_threads_that_share_a_model_get_their_own_answers(device, threads):
    model = eb.Model(toy.bundle(), device, threads=threads)
    scenes = [scene(label) for label in toy.LABELS]
    wanted = [model.predict(**it).probabilities for it in scenes]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda it: model.predict(**it).probabilities, scenes * 20))
    np.testing.assert_array_equal(got, wanted * 20)
