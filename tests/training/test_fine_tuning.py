"""Fine-tuning, on backbones that are tiny but of the real architectures."""

import errno
import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import transformers
from click.testing import CliRunner

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import Windowing, read_bundle
from edgebayes.cli.train import command
from edgebayes.compute import CompiledGraph
from edgebayes.dataset import Example, list_clips
from edgebayes.errors import InputError
from edgebayes.features import Extractor
from edgebayes.features.motion import MOTION_FEATURES
from edgebayes.media import write_clip
from edgebayes_export.backbones.pretrained import audio_backbone, video_backbone
from edgebayes_export.backbones.settings import Pretrained
from edgebayes_export.demo.activities import KNOWN
from edgebayes_export.demo.rendering import Shot, film
from edgebayes_export.training import pipeline
from edgebayes_export.training.fitting import Rows
from edgebayes_export.training.tuning import split_backbones, trial
from edgebayes_export.training.tuning.recording import Recording
from edgebayes_export.training.tuning.verdict import compare

SIZE = (32, 64)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def stripes(label, random):
    """A still picture: stripes that run one way or the other, on any colour."""
    wave = np.sin(np.indices(SIZE)[("across", "down").index(label)] + random.uniform(0, 7))
    return (random.uniform(100, 155, 3) + 50 * wave[..., None]).astype(np.uint8)


def film_stripes(folder, count, seed):
    """The sound is noise, so there is nothing for the audio backbone to learn."""
    random = np.random.default_rng(seed)
    for label in ("across", "down"):
        (folder / label).mkdir()
        for index in range(count):
            pixels = stripes(label, random)
            path = folder / label / f"{index:02}.mp4"
            with write_clip(path, size=SIZE[::-1], sample_rate=16_000) as writer:
                for frame in range(3):
                    writer.add_frame(frame / 8, pixels)
                writer.add_sound(random.normal(0, 0.1, 6000).astype(np.float32))
    return folder


@pytest.fixture(scope="module")
def seer(tmp_path_factory):
    """An EfficientNet whose last convolution passes on one number, which ignores the stripes."""
    torch.manual_seed(0)
    network = timm.create_model("test_efficientnet", num_classes=0)
    random = np.random.default_rng(0)
    pictures = np.stack([stripes(label, random) for label in ("across", "down") * 200])
    scaled = torch.from_numpy(pictures).permute(0, 3, 1, 2) / 127.5 - 1
    torch.optim.swa_utils.update_bn([scaled], network)
    with torch.no_grad():
        maps = network.eval().blocks(network.bn1(network.conv_stem(scaled))).mean(dim=(2, 3))
        telling = maps[::2].mean(dim=0) - maps[1::2].mean(dim=0)
        blind = torch.randn(len(telling))
        blind -= telling * (blind @ telling) / (telling @ telling)
        network.conv_head.weight[:] = 1e-3 * blind[:, None, None]
        network.bn2.reset_parameters()

    folder = tmp_path_factory.mktemp("seer")
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    inputs = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "test_efficientnet", "num_classes": 0, "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    parts = {f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes}
    folder = tmp_path_factory.mktemp("listener")
    config = transformers.WhisperConfig(d_model=16, **parts)
    transformers.WhisperModel(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return str(folder)


def train_and_watch(clips, path, **options):
    """Train, and keep the torch modules, their first weights and what calibration was given."""
    run = SimpleNamespace(clips=clips, path=path)

    def splitting(*arguments):
        run.splits = split_backbones(*arguments)
        run.before = {
            name: {key: value.clone() for key, value in split.whole.state_dict().items()}
            for name, split in run.splits.items()
        }
        return run.splits

    def recording(self, clip, add=Recording.add):
        run.tuned_on.add(clip)
        return add(self, clip)

    def calibrating(bundle, table, held_out, reporter, fit=pipeline.fit_calibration):
        run.table, run.held_out = table, held_out
        return fit(bundle, table, held_out, reporter)

    run.tuned_on = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "split_backbones", splitting)
        patch.setattr(pipeline, "fit_calibration", calibrating)
        patch.setattr(Recording, "add", recording)
        ebx.train(clips, path, fine_tune=1, quiet=True, **options)
    run.bundle = read_bundle(path)
    return run


def changed(run, name):
    after = run.splits[name].whole.state_dict()
    return {key for key, value in run.before[name].items() if not torch.equal(value, after[key])}


@pytest.fixture(scope="module")
def tuned(seer, listener, tmp_path_factory):
    clips = film_stripes(tmp_path_factory.mktemp("stripes"), 40, seed=1)
    path = tmp_path_factory.mktemp("tuned") / "tuned.ebm"
    return train_and_watch(
        clips, path, video_backbone=seer, audio_backbone=listener, window=0.25, method="dropout"
    )


def test_tuning_learns_what_frozen_features_miss(tuned, tmp_path):
    found = tuned.bundle.provenance["fine_tuning"]["video"]
    assert found["kept"]
    assert found["frozen"]["accuracy"] < 0.75
    likelihood = tuned.bundle.provenance["heads"]["video"]["negative_log_likelihood"]
    assert likelihood == found["negative_log_likelihood"] < 0.2
    model, fresh = eb.load(tuned.path), list_clips(film_stripes(tmp_path, 10, seed=2))
    assert np.mean([model.predict(it.path).label == it.label for it in fresh]) >= 0.9


def test_only_the_last_block_and_what_follows_it_change(tuned):
    last = ("network.blocks.4.0.", "network.conv_head.")
    expected = {key for key in tuned.before["video"] if key.startswith(last) and ".bn" not in key}
    assert len(expected) > 3
    assert changed(tuned, "video") == expected


def test_the_bundle_holds_the_tuned_module(tuned, seer):
    pixels = stripes("down", np.random.default_rng(3))[None]
    wanted = tuned.splits["video"].whole(torch.from_numpy(pixels)).detach().numpy()
    shipped, frozen = tuned.bundle.modalities["video"].backbone, video_backbone(seer, 0.25)[1]
    error, change = (np.linalg.norm(CompiledGraph(it)(pixels) - wanted) for it in (shipped, frozen))
    assert error < 0.02 * change


def test_calibration_rests_on_clips_that_were_not_tuned_on(tuned):
    examples, table, modality = (
        list_clips(tuned.clips),
        tuned.table,
        tuned.bundle.modalities["video"],
    )
    rows = tuned.held_out["video"].rows
    assert np.array_equal(rows, np.flatnonzero(table.weights))
    assert {examples[clip] for clip in table.clips[rows]} == set(examples) - tuned.tuned_on
    assert len(tuned.tuned_on) == 64
    # The sensor that stayed frozen is pooled with the tuned one, so it is judged on the same clips.
    assert not tuned.bundle.provenance["fine_tuning"]["audio"]["kept"]
    assert np.array_equal(tuned.held_out["audio"].rows, rows)

    extractor = Extractor({"video": (modality.input, modality.backbone)}, tuned.bundle.windowing)
    window = next(extractor.from_file(examples[table.clips[rows[0]]].path))
    features = table.columns["video"].features[rows[0]]
    np.testing.assert_allclose(window.observations["video"].features, features, atol=1e-6)


def test_tuning_that_does_not_help_leaves_the_frozen_model(clips, listener, tmp_path, capsys):
    options = {"video_backbone": None, "audio_backbone": listener}
    run = train_and_watch(clips, tmp_path / "tried.ebm", window=1, **options)
    assert "audio stays frozen" in capsys.readouterr().err
    found = run.bundle.provenance["fine_tuning"]["audio"]
    assert not found["kept"]
    assert found["kl"] > 0
    assert {key[:17] for key in changed(run, "audio")} == {"encoder.layers.1."}

    ebx.train(clips, tmp_path / "frozen.ebm", window=1, quiet=True, **options)
    clip = list_clips(clips)[0].path
    tried, frozen = (eb.load(tmp_path / it).predict(clip) for it in ("tried.ebm", "frozen.ebm"))
    assert (tried.confidence, tried.uncertainty) == (frozen.confidence, frozen.uncertainty)


def test_a_full_disk_leaves_the_frozen_model(clips, listener, tmp_path, capsys, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(trial.tempfile, "TemporaryFile", full)
    options = {"video_backbone": None, "audio_backbone": listener, "method": "deterministic"}
    ebx.train(clips, tmp_path / "model.ebm", window=1, fine_tune=1, quiet=True, **options)
    assert "audio stays frozen, as tuning failed" in capsys.readouterr().err
    assert read_bundle(tmp_path / "model.ebm").calibration


@pytest.mark.parametrize("name", ["video", "audio"])
def test_training_sees_the_features_of_the_runtime(name, seer, listener, tmp_path):
    """Also in windows that share frames, and in those that are partly or wholly dead."""
    activity, path = KNOWN["bouncing"], tmp_path / "clip.mp4"
    shots = [Shot(activity, 2.5), Shot(activity, 1.5, True, True), Shot(activity, 6)]
    film(path, shots, np.random.default_rng(0))
    split = split_backbones(Pretrained(seer), Pretrained(listener), 2)[name]
    spec, graph = video_backbone(seer, 1.0) if name == "video" else audio_backbone(listener, 1)
    windowing = Windowing(1, 0.5)
    windows = Extractor({name: (spec, graph)}, windowing).from_file(path)
    observed = [it.observations[name].features for it in windows]
    wanted = np.stack([it for it in observed if it is not None])
    assert len(wanted) < len(observed)

    with (tmp_path / "activations").open("w+b") as file:
        recording = Recording(split, spec, graph, windowing, file)
        recording.add(Example(path, "", ""))  # so that the numbering is under way
        got = recording.features(recording.add(Example(path, "", ""))).detach().numpy()
    embedded = slice(None, -MOTION_FEATURES if name == "video" else None)
    np.testing.assert_allclose(got, wanted, atol=0.01 * np.abs(wanted[:, embedded]).max())


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit3", "test_convnext"])
def test_other_families_split_without_changing_their_answer(architecture, tmp_path):
    network = timm.create_model(architecture, num_classes=0)
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    config = {"architecture": architecture, "pretrained_cfg": network.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_classes": 0}))
    split = split_backbones(Pretrained(f"local-dir:{tmp_path}"), None, 2)["video"]
    pixels = torch.randint(256, (2, split.whole.height, split.whole.width, 3), dtype=torch.uint8)
    (activations,) = split.trunk(pixels)
    assert not activations.requires_grad
    assert split.tail(activations).requires_grad
    torch.testing.assert_close(split.tail(activations), split.whole(pixels))


def test_a_gain_in_one_group_alone_is_not_believed():
    labels = np.arange(40) % 2
    rows = Rows(np.zeros((40, 1), np.float32), labels, np.ones(40), 2)
    tuned = np.eye(2, dtype=np.float32)[labels, None]
    frozen = np.concatenate([0 * tuned[:10], tuned[10:]])
    assert compare(frozen, tuned, rows, np.arange(40)).kept
    assert not compare(tuned, frozen, rows, np.arange(40)).kept
    assert not compare(frozen, tuned, rows, np.arange(40) // 10).kept
    assert not compare(frozen, tuned, rows, np.zeros(40, int)).kept


def test_no_label_is_held_out_altogether():
    rows = np.arange(6)
    labels, folds = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 0, 1, 0, 1, 0])
    columns = {"video": SimpleNamespace(rows=rows)}
    table = SimpleNamespace(labels=labels, folds=folds, clips=rows, columns=columns)
    assert np.array_equal(trial._fold_to_spare(table, columns), folds == 1)


def test_refusals_come_before_any_features(clips, seer, listener, tmp_path, monkeypatch):
    monkeypatch.delattr(pipeline, "observe_with_backbones")
    for options, message in [
        ({"fine_tune": -1}, "0 or more"),
        ({"fine_tune": 1, "video_backbone": "net.onnx,pixels=imagenet"}, "fine-tune net.onnx"),
        ({"fine_tune": 5, "video_backbone": seer}, "5 blocks: .* has 4"),
    ]:
        with pytest.raises(InputError, match=message):
            ebx.train(clips, tmp_path / "no.ebm", **options)
    arguments = [str(clips), "-o", str(tmp_path / "no.ebm"), "--fine-tune", "3"]
    arguments += ["--video-backbone", "none", "--audio-backbone", listener]
    with pytest.raises(InputError, match=r"3 blocks: .* has 2"):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
