import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import Dense, Dropout
from edgebayes.cli import main
from edgebayes.dataset import list_clips, observe_clips
from edgebayes.features import Extractor
from edgebayes.media import open_clip, write_clip
from edgebayes.progress import Reporter
from edgebayes_export.demo.activities import Take, room


def copy_tracks(source, target, video, audio):
    target.parent.mkdir(parents=True, exist_ok=True)
    settings = {"size": (320, 240) if video else None, "sample_rate": 16_000 if audio else None}
    with open_clip(source) as clip, write_clip(target, **settings) as writer:
        for frame in clip.frames if video else ():
            writer.add_frame(frame.time, frame.pixels())
        for sound in clip.sounds if audio else ():
            writer.add_sound(sound.samples)
    return target


def accuracy(model, clips):
    return np.mean([model.predict(it.path).label == it.label for it in list_clips(clips)])


def test_default_training_learns_both_sensors(model, fresh_clips):
    examples = list_clips(fresh_clips)
    predictions = model.predict_batch([it.path for it in examples])
    for example, prediction in zip(examples, predictions, strict=True):
        assert {it.label for it in (prediction, *prediction.modalities.values())} == {example.label}
        assert prediction.mutual_information > 0
    assert np.mean([it.certain for it in predictions]) > 0.8
    for head in model.inspect()["provenance"]["heads"].values():
        assert head["kl"] > 0 and head["negative_log_likelihood"] < 0.5 and head["kl_weight"] > 0


@pytest.mark.parametrize(("method", "noise"), [("dropout", Dropout), ("deterministic", None)])
def test_the_baseline_methods(bundle, clips, fresh_clips, tmp_path, method, noise):
    state = torch.get_rng_state()
    trained = ebx.train(clips, tmp_path / "m.ebm", method=method, quiet=True)
    assert torch.equal(state, torch.get_rng_state())
    layers = trained.modalities["video"].head.layers
    assert all(it.weight_std is None for it in layers if isinstance(it, Dense))
    assert any(isinstance(it, Dropout) for it in layers) == bool(noise)
    assert trained.modalities["audio"].trust.measure == (
        "mutual_information" if noise else "entropy"
    )
    assert accuracy(eb.load(tmp_path / "m.ebm"), fresh_clips) == 1


def test_a_sound_only_set_with_a_bad_clip_trains_the_same_each_time(clips, fresh_clips, tmp_path):
    for example in list_clips(clips)[::2]:
        target = tmp_path / "clips" / example.label / f"{example.path.stem}.m4a"
        copy_tracks(example.path, target, video=False, audio=True)
    target.with_name("broken.m4a").write_bytes(b"no sound here")
    for name in ("first.ebm", "second.ebm"):
        command = ["train", str(tmp_path / "clips"), "-o", str(tmp_path / name)]
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0 and not result.stdout
        assert result.stderr.count("broken.m4a") == 1
        assert "negative log-likelihood" in result.stderr and "KL" in result.stderr
    assert (tmp_path / "first.ebm").read_bytes() == (tmp_path / "second.ebm").read_bytes()
    model = eb.load(tmp_path / "first.ebm")
    assert model.modalities == ["audio"] and accuracy(model, fresh_clips) == 1


def test_a_mixed_set_in_which_one_label_has_no_sound(clips, fresh_clips, tmp_path):
    for index, example in enumerate(list_clips(clips)[::2]):
        target = tmp_path / "clips" / example.label / example.path.name
        mute = example.label == "swinging"
        copy_tracks(example.path, target, video=mute or index % 5 > 0, audio=not mute)
    with write_clip(target.with_name("hung.mp4"), size=(320, 240)) as writer:
        for second in range(20):
            writer.add_frame(second, room(Take.draw(np.random.default_rng(0))))
    trained = ebx.train(tmp_path / "clips", tmp_path / "m.ebm", quiet=True)
    assert trained.modalities["video"].input.expects_motion
    assert trained.modalities["audio"].trust.blind_to == (2,)
    assert accuracy(eb.load(tmp_path / "m.ebm"), fresh_clips) == 1


def test_short_silent_clips_are_told_from_their_own_reversal(tmp_path):
    random = np.random.default_rng(0)
    for index in range(12):
        take, video = Take.draw(random), []
        for step in range(9):
            video.append(room(take))
            video[-1][30 + 12 * step :][: 2 * take.size, take.x - 30 : take.x + 30] = take.colour
        for label, pictures in (("down", video), ("up", video[::-1])):
            path = tmp_path / ("train" if index < 8 else "test") / label / str(index) / "take.mp4"
            path.parent.mkdir(parents=True)
            with write_clip(path, size=(320, 240)) as writer:
                for step, pixels in enumerate(pictures):
                    writer.add_frame(step / 8, pixels)
    trained = ebx.train(tmp_path / "train", tmp_path / "m.ebm", quiet=True)
    assert list(trained.modalities) == ["video"] and trained.windowing.length == 1
    assert accuracy(eb.load(tmp_path / "m.ebm"), tmp_path / "test") == 1


def test_a_run_resumes_from_cached_features(model, fresh_clips, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBAYES_CACHE", str(tmp_path / "cache"))
    examples = list_clips(shutil.copytree(fresh_clips, tmp_path / "clips"))[:4]
    decoded, from_file = [], Extractor.from_file

    def counting(self, path, **options):
        decoded.append(path)
        return from_file(self, path, **options)

    monkeypatch.setattr(Extractor, "from_file", counting)
    first = observe_clips(model.extractor, examples[:3], Reporter(quiet=True))
    shutil.copy(fresh_clips / "swinging" / "00.mp4", examples[1].path)
    next(tmp_path.glob(f"cache/features/*/{first[2].digest:016x}")).write_bytes(b"\x93cut")
    decoded.clear()
    second = observe_clips(model.extractor, examples, Reporter(quiet=True))
    assert sorted(decoded) == [it.path for it in examples[1:]]
    features = [run[0].windows[1].observations["video"].features for run in (first, second)]
    assert np.array_equal(*features)


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (lambda root: (root / "empty").mkdir(), {}, "'empty' has no clips"),
        (lambda root: [it.write_bytes(b"") for it in root.glob("spi*/*")], {}, "'spinning' needs"),
        (lambda root: [shutil.rmtree(it) for it in root.glob("s*")], {}, "at least two labels"),
        (lambda root: None, {"method": "bayes"}, "method must be one of"),
        (lambda root: None, {"window": 0}, "window must be"),
        (lambda root: None, {"video_backbone": "no_such_net"}, "no_such_net"),
    ],
)
def test_bad_input_is_named_and_the_old_bundle_stays(
    bundle, clips, tmp_path, spoil, options, cause
):
    spoil(shutil.copytree(clips, tmp_path / "clips"))
    (tmp_path / "m.ebm").write_text("old")
    with pytest.raises(eb.InputError, match=cause):
        ebx.train(tmp_path / "clips", tmp_path / "m.ebm", quiet=True, **options)
    assert (tmp_path / "m.ebm").read_text() == "old"


def test_the_whisper_front_end_is_whispers_own():
    from transformers import WhisperFeatureExtractor

    from edgebayes_export.backbones.whisper import WhisperLogMel

    sound = np.float32(np.random.default_rng(0).normal(size=48_000) * np.linspace(0, 0.3, 48_000))
    theirs = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    expected = theirs(sound, sampling_rate=16_000, max_length=48_000).input_features[0]
    ours = WhisperLogMel("openai/whisper-tiny")(torch.from_numpy(sound)[None])[0]
    assert np.abs(ours.numpy() - expected).max() < 1e-3
