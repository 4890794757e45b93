"""Sequences in a bundle: through Model, fusion, the push interface and the command line."""

import json
import subprocess
import sys
import time

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from sklearn.pipeline import make_pipeline

import edgebayes as eb
from edgebayes.assembly import bundle_classifiers, merge
from edgebayes.bundle import read_bundle, write_bundle
from edgebayes.cli import main
from edgebayes.features.sequence import Samples
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures
from live import toy
from sequence_samples import LABELS, gesture, gestures, poses

WRIST, POSES = gestures(12, seed=1), poses(12, "coco17")
NEW_WRIST, NEW_POSES = gestures(2, seed=2)[0], poses(2, "coco17", seed=3)[0]
TRUTH = np.repeat(LABELS, 2).tolist()


@pytest.fixture(scope="module")
def classifiers():
    return {
        "pose": make_pipeline(SkeletonFeatures(), SequenceClassifier(states=5)).fit(*POSES),
        "wrist": SequenceClassifier(states=5).fit(*WRIST),
    }


@pytest.fixture(scope="module")
def stored(classifiers, tmp_path_factory):
    path = tmp_path_factory.mktemp("sequences") / "model.ebm"
    write_bundle(bundle_classifiers(classifiers, rate=100), path)
    return path


@pytest.fixture(scope="module")
def fused(stored):
    return eb.load(stored)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_bundle_answers_as_its_classifiers_do(fused, classifiers):
    predictions = fused.predict_batch(pose=NEW_POSES, wrist=NEW_WRIST)
    assert [it.label for it in predictions] == TRUTH
    assert all(it.certain and 0 < it.mutual_information < it.entropy for it in predictions)
    for name, sequences in (("pose", NEW_POSES), ("wrist", NEW_WRIST)):
        found = [it.modalities[name].probabilities for it in predictions]
        np.testing.assert_allclose(found, classifiers[name].predict_proba(sequences), atol=0.02)
    assert fused.sample(wrist=NEW_WRIST[0])["wrist"].shape == (40, 3)


@pytest.mark.parametrize(
    ("wrist", "reason"),
    [
        (None, "missing"),
        (np.full((40, 3), np.nan), "missing"),
        (np.zeros((40, 3)), "frozen"),
        (np.random.default_rng(0).normal(0, 5, (40, 3)), "unfamiliar"),
    ],
)
def test_a_broken_sensor_is_left_out(fused, wrist, reason):
    prediction = fused.predict(pose=NEW_POSES[-1], wrist=wrist)
    assert (prediction.label, prediction.modalities["wrist"].reason) == (TRUTH[-1], reason)
    if wrist is not None:
        alone = fused.predict(wrist=wrist)
        assert not alone.certain
        assert alone.uncertainty > 0.9


def test_a_long_recording_gets_a_prediction_every_hop(fused):
    random = np.random.default_rng(0)
    recording = np.concatenate([gesture(label, random, 40) for label in LABELS for _ in range(3)])
    predictions = list(fused.stream(wrist=recording))
    assert predictions[-1].end == pytest.approx(3.6, abs=0.1)
    for prediction in predictions:
        first, last = (int(it / 1.2) for it in (prediction.start, prediction.end - 0.01))
        assert first != last or prediction.label == LABELS[first]
    short = NEW_WRIST[0][:30]
    (streamed,) = fused.stream(wrist=short)
    np.testing.assert_allclose(
        streamed.probabilities, fused.predict(wrist=short).probabilities, 1e-4
    )


def observed(fused, times, frames):
    track = fused.extractor.sequences["wrist"].track()
    for at, frame in zip(times, frames, strict=True):
        track.push(Samples(at, 0.01, frame[None]))
    return track.observe(0, 0.35).features


def test_pushed_frames_are_put_on_the_rate_of_the_model(fused):
    frames = gesture("shake", np.random.default_rng(0), 35, noise=0)
    times = np.arange(35) / 100
    expected = fused.extractor.sequences["wrist"].observe(frames).features
    jitter = np.r_[0, np.random.default_rng(0).uniform(0, 0.03, 34)]
    np.testing.assert_allclose(observed(fused, times + jitter, frames), expected, atol=1e-4)
    for step in (0.03, 0.003):
        track = fused.extractor.sequences["wrist"].track()
        for at in np.arange(0, 2.1, step):
            track.push(Samples(at, step, np.interp(at, [0, 3], [0, 3]) * np.ones((1, 3))))
        placed = np.concatenate([block for _, block in track._waiting])[:, 0]
        np.testing.assert_allclose(np.diff(placed[100:200:20]), 0.2, atol=0.01)


@pytest.mark.parametrize("rate", [5, 30, 200])
def test_with_no_rate_given_frames_are_taken_as_they_come(classifiers, rate):
    model = eb.Model(bundle_classifiers({"wrist": classifiers["wrist"]}))
    encoder, frames = model.extractor.sequences["wrist"], NEW_WRIST[0][:30]
    track = encoder.track()
    for index, frame in enumerate(frames):
        track.push(Samples(index / rate, 1 / rate, frame[None]))
    track.observe(0, 10 / rate)
    found = track.observe(5 / rate, 30 / rate).features
    np.testing.assert_allclose(found, encoder.observe(frames).features, atol=1e-4)
    assert track.observe(30 / rate, 60 / rate).fault == "missing"
    (streamed,) = model.stream(wrist=frames)
    assert streamed.confidence == pytest.approx(model.predict(wrist=frames).confidence)


def test_a_frozen_skeleton_is_no_evidence(fused):
    prediction = fused.predict(pose=np.repeat(NEW_POSES[0][:1], 37, axis=0))
    assert (prediction.label, prediction.modalities["pose"].reason) == (None, "frozen")


def test_frames_come_in_through_a_feed(fused):
    feed = eb.Feed()
    with fused.stream(feed) as stream:
        start = time.monotonic()
        with pytest.raises(eb.InputError, match="one frame of 3 values, got 2"):
            feed.push(wrist=[1, 2])
        for index, (joints, wrist) in enumerate(zip(NEW_POSES[2], NEW_WRIST[2], strict=False)):
            feed.push(pose=joints, wrist=wrist, time=start + index / 100)
        feed.close()
        predictions = list(stream)
    assert predictions[0].label == TRUTH[2]
    assert all(belief.used for belief in predictions[0].modalities.values())


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("model.posterior.transitions", np.ones((3, 2, 5, 6)), "transitions must have shape"),
        ("model.posterior.transitions", np.ones((3, 9, 5, 5)), "1 to 8 lags"),
        ("model.posterior.initial", np.zeros((3, 5)), "initial must be above 0"),
        ("model.front_end.kept", (-1,), "no such channel"),
        ("skeleton.bones", ((0, 1),) * 18, "must reach every joint"),
        ("skeleton.motion_axes", None, "the skeleton gives"),
        ("rate", 0.0, "the rate must lie in"),
    ],
)
def test_records_check_themselves(fused, path, value, message):
    def changed(record, name, *rest):
        new = changed(getattr(record, name), *rest) if rest else value
        return type(record)(**msgspec.structs.asdict(record) | {name: new})

    with pytest.raises(eb.BundleError, match=message):
        changed(fused.bundle.modalities["pose"].input, *path.split("."))


def test_unlike_classifiers_are_not_bundled(classifiers):
    other = SequenceClassifier(folds=1).fit(*gestures(2))
    with pytest.raises(eb.InputError, match="fitted to other examples"):
        bundle_classifiers(classifiers | {"other": other})
    with pytest.raises(eb.InputError, match="wrist needs a rate"):
        bundle_classifiers(classifiers, rate={"pose": 30})


def save_tables(folder, sequences, labels, columns="time,x,y,z"):
    for index, (sequence, label) in enumerate(zip(sequences, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        named = dict(zip("xyz", sequence.T, strict=True), time=1e9 + np.arange(len(sequence)))
        rows = np.transpose([named[name] for name in columns.split(",")])
        np.savetxt(
            folder / label / f"{index}.csv", rows, delimiter=",", header=columns, comments=""
        )
    return sorted(folder.glob("*/*.csv"))


def test_the_command_line_trains_on_tables_without_torch(tmp_path):
    save_tables(tmp_path / "train", *gestures(4))
    (tmp_path / "train" / "shake" / "notes.csv").write_text("nothing here")
    program = "import sys, edgebayes.cli as cli; cli.main(standalone_mode=False)\n"
    program += "assert 'torch' not in sys.modules"
    arguments = ["train", tmp_path / "train", "-o", tmp_path / "m.ebm", "--rate", "50"]
    trained = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert trained.returncode == 0, trained.stderr
    assert "notes.csv" in trained.stderr

    files = save_tables(tmp_path / "new", NEW_WRIST, TRUTH, columns="z,x,y")
    lines = run("predict", tmp_path / "m.ebm", *files, "--json").stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == TRUTH
    run("calibrate", tmp_path / "m.ebm", tmp_path / "new", "-o", tmp_path / "n.ebm")
    report = json.loads(run("evaluate", tmp_path / "m.ebm", tmp_path / "new", "--json").stdout)
    assert report["overall"]["top1"]["value"] == 1
    assert "rate: 50" in run("inspect", tmp_path / "n.ebm").stdout
    files = save_tables(tmp_path / "less", NEW_WRIST, TRUTH, columns="x,y")
    assert "no column 'z'" in run("predict", tmp_path / "m.ebm", files[0], status=1).stderr
    assert "does not apply" in run(*arguments, "--method", "dropout", status=2).stderr


def test_the_command_line_trains_on_several_sensors(tmp_path):
    for index, label in list(enumerate(POSES[1]))[::4]:
        (tmp_path / label).mkdir(exist_ok=True)
        np.savez(tmp_path / label / f"{index}", pose=POSES[0][index], wrist=WRIST[0][index])
    run("train", tmp_path, "-o", tmp_path / "m.ebm", "--rate", "pose=30", "--rate", "wrist=50")
    pose, wrist = (it.input for it in read_bundle(tmp_path / "m.ebm").modalities.values())
    assert (pose.rate, pose.skeleton.joints, wrist.rate, wrist.skeleton) == (30, 17, 50, None)
    np.savez(tmp_path / "new.npz", pose=NEW_POSES[-1], wrist=NEW_WRIST[-1])
    assert eb.load(tmp_path / "m.ebm").predict(tmp_path / "new.npz").label == TRUTH[-1]


def test_a_sequence_is_fused_with_video_and_audio(tmp_path):
    media, random = toy.bundle(sorted(toy.LABELS)), np.random.default_rng(0)

    def recording(index):
        seen = toy.LABELS[index]
        return {
            "video": np.array([toy.picture(seen, seed, (16, 16)) for seed in range(8)]),
            "audio": toy.tone(seen, rate=8000),
            "wrist": gesture(LABELS[index], random, 30),
            "fps": 8,
            "sample_rate": 8000,
        }

    labels = [media.labels[LABELS.index(label)] for label in WRIST[1]]
    own = bundle_classifiers({"wrist": SequenceClassifier(states=5).fit(WRIST[0], labels)})
    for name, bundle in (("media", media), ("wrist", own)):
        write_bundle(bundle, tmp_path / name)
    run("merge", tmp_path / "media", tmp_path / "wrist", "-o", tmp_path / "all.ebm")
    for take in range(12):
        (folder := tmp_path / "clips" / media.labels[take % 3]).mkdir(parents=True, exist_ok=True)
        np.savez(folder / str(take), **recording(take % 3))
    run("calibrate", tmp_path / "all.ebm", tmp_path / "clips", "-o", tmp_path / "all.ebm")

    model = eb.load(tmp_path / "all.ebm")
    for prediction in (model.predict(**recording(1)), *model.stream(**recording(1))):
        assert prediction.label == media.labels[1]
        assert [name for name, it in prediction.modalities.items() if it.used] == [
            "video",
            "audio",
            "wrist",
        ]
    clip = toy.write_scenes(tmp_path / "clip.mp4", [("red", 1)])
    assert model.predict(clip).modalities["wrist"].reason == "missing"

    with pytest.raises(eb.InputError, match="same labels"):
        merge([media, replace(own, labels=own.labels[::-1])])
    with pytest.raises(eb.InputError, match="modality named 'wrist'"):
        merge([own, own])
