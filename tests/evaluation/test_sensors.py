"""Evaluation of a trained model of video and sound."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from edgebayes.bundle import write_bundle
from edgebayes.dataset import list_clips
from edgebayes.evaluation import evaluate
from edgebayes.evaluation.degradations import CAMERA, MICROPHONE, degrade
from edgebayes.media import open_clip, write_clip


@pytest.fixture(scope="module")
def few_clips(fresh_clips, tmp_path_factory):
    """A clip as it was filmed, and one whose sound outlasts its picture by a window."""
    folder = tmp_path_factory.mktemp("few")
    for label in ("bouncing", "spinning"):
        (folder / label).mkdir()
    shutil.copy(fresh_clips / "bouncing" / "00.mp4", folder / "bouncing")
    uneven = write_clip(folder / "spinning" / "uneven.mp4", size=(320, 240), sample_rate=16_000)
    with open_clip(fresh_clips / "spinning" / "00.mp4") as clip, uneven as writer:
        for frame in clip.frames:
            if frame.time < 2.5:
                writer.add_frame(frame.time, frame.pixels())
        for sound in clip.sounds:
            writer.add_sound(sound.samples)
    return folder


@pytest.fixture(scope="module")
def degraded(bundle, few_clips):
    return evaluate(bundle, few_clips, degrade=True, quiet=True)


def assert_agree(scores, predictions, examples):
    truth = [
        it.probabilities[it.labels.index(example.label)]
        for it, example in zip(predictions, examples, strict=True)
    ]
    assert scores.nll.value == pytest.approx(-np.log(truth, dtype=float).mean())
    assert scores.certain.value == np.mean([it.certain for it in predictions])


def test_healthy_clips_score_what_predict_answers(degraded, model, few_clips):
    examples = list_clips(few_clips)
    assert_agree(degraded.overall, [model.predict(it.path) for it in examples], examples)
    assert degraded.sample.trained_on == 0


@pytest.mark.parametrize("kind", [*CAMERA, *MICROPHONE])
def test_recomputing_one_sensor_equals_running_the_degraded_clip(degraded, model, few_clips, kind):
    def predict(path):
        with open_clip(path) as clip:
            return model.judge(model.extractor.from_clip(degrade(clip, kind)))

    examples, case = list_clips(few_clips), degraded.degradations[kind]
    assert_agree(case.scores, [predict(it.path) for it in examples], examples)
    assert case.scores.nll != degraded.overall.nll
    healthy = "audio" if kind in CAMERA else "video"
    assert case.healthy.modalities == (healthy,)
    assert case.healthy.top1 == degraded.modalities[healthy].top1


def test_a_clip_without_evidence_is_wrong_and_not_certain(degraded):
    # One clip has the first label, which equal probabilities would otherwise get right.
    dead = degraded.degradations["covered and muted"]
    assert dead.all_dead
    assert dead.healthy is None
    for figure in ("heard", "top1", "top5", "certain"):
        assert getattr(dead.scores, figure).value == 0
    assert dead.scores.set_size.value == 3


def test_a_lone_microphone_is_degraded_in_array_files_too(model, tmp_path):
    audio = {"audio": model.bundle.modalities["audio"]}
    write_bundle(replace(model.bundle, modalities=audio), tmp_path / "audio.ebm")
    (tmp_path / "bouncing").mkdir()
    sound = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    np.savez(tmp_path / "bouncing" / "hiss.npz", audio=sound, sample_rate=16_000)
    report = tmp_path / "report.html"

    found = evaluate(tmp_path / "audio.ebm", tmp_path, degrade=True, report=report, quiet=True)

    heard = {kind: case.scores.heard.value for kind, case in found.degradations.items()}
    assert heard == {"muted": 0, "noisy": 1, "clipped": 1}
    assert "When muted, it is certain of 0.0%" in report.read_text(encoding="utf-8")


def test_training_clips_are_called_out_under_any_name(bundle, clips, tmp_path, capsys):
    (tmp_path / "swinging").mkdir()
    shutil.copy(clips / "swinging" / "03.mp4", tmp_path / "swinging" / "renamed.mp4")
    found = evaluate(bundle, tmp_path, quiet=True)
    assert found.sample.trained_on == 1
    assert not found.verdict.fit
    assert "train" in found.verdict.headline
    assert "trained on 1 of these clips" in capsys.readouterr().err
