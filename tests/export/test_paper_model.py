"""The paper's architectures. Export runs on narrow copies; benchmarks/ has the full size."""

import numpy as np
import pytest
import torch
from transformers import audio_utils

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes_export.architectures import (
    WINDOW_SECONDS,
    ResNet3d,
    Vggish,
    VggishLogMel,
    audio_model,
    paper_sources,
    video_model,
)


def test_the_front_end_matches_an_independent_log_mel():
    time = np.arange(48_000) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * 900 * time**2) + np.random.default_rng(0).normal(
        0, 1e-3, 48_000
    )
    filters = audio_utils.mel_filter_bank(257, 64, 125, 7500, 16_000, None, "htk", True)
    window = audio_utils.window_function(400, "hann", periodic=True)
    bands = audio_utils.spectrogram(sound, window, 400, 160, 512, center=False, mel_filters=filters)
    expected = np.log(bands.T[:288] + 0.01).reshape(1, 3, 96, 64)
    np.testing.assert_allclose(
        VggishLogMel()(torch.tensor(sound[None]).float()), expected, atol=1e-3
    )


def test_full_size_layouts_are_those_of_the_public_checkpoints():
    with torch.device("meta"):
        resnet, vggish = ResNet3d(), Vggish()
    shapes = {key: tuple(value.shape) for key, value in resnet.state_dict().items()}
    assert shapes["conv1.weight"] == (64, 3, 7, 7, 7)
    assert shapes["layer1.0.downsample.0.weight"] == (256, 64, 1, 1, 1)
    assert shapes["layer3.22.conv2.weight"] == (256, 256, 3, 3, 3)
    assert shapes["layer4.2.bn3.running_var"] == (2048,)
    assert sum(len(shape) == 5 for shape in shapes.values()) == 100 + 4
    weights = {key: tuple(it.shape) for key, it in vggish.state_dict().items() if "weight" in key}
    assert [key.split(".")[1] for key in weights] == ["0", "3", "6", "8", "11", "13", "0", "2", "4"]
    assert weights["features.13.weight"] == (512, 512, 3, 3)
    assert weights["embeddings.0.weight"] == (4096, 12288)


def test_a_checkpoint_in_the_published_form_loads(tmp_path):
    source = ResNet3d(channels=2)
    weights = {f"module.{k}": v for k, v in source.state_dict().items() if "num_batches" not in k}
    weights |= {"module.fc.weight": torch.zeros(400, 64), "module.fc.bias": torch.zeros(400)}
    checkpoint = {"epoch": 200, "arch": "resnet-101", "state_dict": weights}
    torch.save(checkpoint, tmp_path / "kinetics.pth", _use_new_zipfile_serialization=False)
    loaded = video_model(5, tmp_path / "kinetics.pth", channels=2).backbone
    torch.testing.assert_close(loaded.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_both_modalities_export_and_stream_as_torch_computes_them(tmp_path):
    modules = {"video": video_model(5, channels=2), "audio": audio_model(5, channels=2)}
    ebx.export_modalities(paper_sources(**modules), tmp_path / "m.ebm", window=WINDOW_SECONDS)
    model = eb.load(tmp_path / "m.ebm", samples=2000)

    frames = torch.randint(256, (32, 112, 112, 3), dtype=torch.uint8)
    sound = 0.2 * torch.randn(96_000)
    first, *rest = model.stream(
        video=frames.numpy(), fps=16 / 3, audio=sound.numpy(), sample_rate=16_000
    )
    assert [prediction.end for prediction in (first, *rest)] == pytest.approx([3, 4.5, 6])
    pixels = frames[:16] - torch.tensor([114.7748, 107.7354, 99.4750])
    inputs = {
        "video": pixels.permute(3, 0, 1, 2)[None],
        "audio": VggishLogMel()(sound[None, :48_000]),
    }
    for name, module in modules.items():
        with torch.no_grad():
            features = module.eval().backbone(inputs[name])
            expected = module.head(features.expand(4000, -1)).softmax(-1).mean(0)
        np.testing.assert_allclose(first.modalities[name].probabilities, expected, atol=3e-3)
