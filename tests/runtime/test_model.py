import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import edgebayes as eb
from edgebayes.cli import main
from edgebayes.media import open_clip
from edgebayes_export.demo.activities import KNOWN, UNSEEN
from edgebayes_export.demo.rendering import FPS, SAMPLE_RATE, Shot, film
from evaluation.arrays import write_model


@pytest.fixture(scope="module")
def clip(fresh_clips):
    return fresh_clips / "spinning" / "00.mp4"


@pytest.fixture(scope="module")
def arrays(clip):
    with open_clip(clip) as opened:
        video = np.stack([frame.pixels() for frame in opened.frames])
        audio = np.concatenate([sound.samples for sound in opened.sounds])
    return {"video": video, "fps": FPS, "audio": audio, "sample_rate": SAMPLE_RATE}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("plain") / "plain.ebm", ("a", "b", "c"))


def test_a_file_and_its_arrays_get_the_same_answer(model, clip, arrays):
    from_file, from_arrays = model.predict(clip), model.predict(**arrays)
    assert from_file.label == "spinning" and from_file.source == str(clip)
    assert from_file.probabilities == pytest.approx(from_arrays.probabilities, abs=1e-3)
    assert (from_file.start, from_file.end) == pytest.approx((0, 4), abs=0.1)


def test_a_prediction_follows_from_its_samples(model, clip):
    prediction, samples = model.predict(clip), model.sample(clip)
    for name, belief in prediction.modalities.items():
        passes = samples[name].astype(float)
        assert passes.shape == (40, 3) and passes.std(axis=0).min() > 0
        entropy = -np.sum(passes.mean(axis=0) * np.log(passes.mean(axis=0)))
        information = entropy + np.sum(passes * np.log(passes)) / len(passes)
        assert (belief.entropy, belief.mutual_information) == pytest.approx(
            (entropy, information), abs=1e-4
        )


@pytest.mark.parametrize(
    ("change", "name", "reason"),
    [
        (lambda it: {"audio": None}, "audio", "missing"),
        (lambda it: {"audio": 0 * it["audio"]}, "audio", "silent"),
        (lambda it: {"video": 0 * it["video"]}, "video", "blank"),
        (lambda it: {"video": it["video"][[0] * 48]}, "video", "frozen"),
        (lambda it: {"video": it["video"][[0, 9, 20] + [30] * 60]}, "video", "mostly frozen"),
    ],
)
def test_a_dead_sensor_is_left_out_and_the_other_answers(model, arrays, change, name, reason):
    if reason.startswith("mostly"):
        arrays = arrays | {"fps": 4, "audio": np.tile(arrays["audio"], 4)}
    prediction = model.predict(**arrays | change(arrays))
    other = model.predict(**arrays | {name: None})
    assert (prediction.label, prediction.uncertainty) == ("spinning", other.uncertainty)
    belief = prediction.modalities[name]
    assert (belief.used, belief.reason, belief.label) == (False, reason, None)


def test_a_camera_that_shows_static_is_left_out_as_unfamiliar(model, arrays):
    static = np.random.default_rng(0).integers(0, 256, arrays["video"].shape, np.uint8)
    prediction = model.predict(**arrays | {"video": static})
    assert (prediction.label, prediction.modalities["video"].reason) == ("spinning", "unfamiliar")


@pytest.mark.parametrize("fusion", ["calibrated", "threshold", "average"])
def test_neither_dead_sensors_nor_the_unseen_are_certain(bundle, tmp_path, fusion):
    model, random = eb.load(bundle, fusion=fusion), np.random.default_rng(0)
    film(tmp_path / "dead.mp4", [Shot(KNOWN["bouncing"], 3, True, True)], random)
    film(tmp_path / "unseen.mp4", [Shot(UNSEEN, 3)], random)
    dead, unseen = model.predict_batch([tmp_path / "dead.mp4", tmp_path / "unseen.mp4"])
    assert (dead.label, dead.certain, dead.uncertainty) == (None, False, 1)
    assert not unseen.certain and unseen.uncertainty > 0.9


def test_a_stream_follows_the_scene(model, tmp_path):
    shots = [Shot(KNOWN["bouncing"], 4), Shot(KNOWN["swinging"], 4)]
    film(tmp_path / "scene.mp4", shots, np.random.default_rng(3))
    predictions = list(model.stream(tmp_path / "scene.mp4"))
    assert [it.start for it in predictions] == [index / 2 for index in range(11)]
    labels = [it.label for it in predictions]
    assert labels[:3] == ["bouncing"] * 3 and labels[-3:] == ["swinging"] * 3


def test_threads_change_nothing(bundle, model, fresh_clips):
    paths = sorted(fresh_clips.glob("*/0[01].mp4"))
    expected = np.stack([it.probabilities for it in model.predict_batch(paths)])
    with ThreadPoolExecutor(4) as pool:
        shared = np.stack([it.probabilities for it in pool.map(model.predict, paths)])
    assert np.array_equal(shared, expected)
    single = eb.load(bundle, threads=1).predict(paths[0])
    assert single.probabilities == pytest.approx(expected[0], abs=1e-4)


def test_a_seed_repeats_and_none_does_not(plain):
    def passes(model):
        return model.sample(input=[1.0, 0.0, 0.5])["input"]

    first, again, other, fresh = (eb.load(plain, seed=seed) for seed in (1, 1, 2, None))
    assert np.array_equal(passes(first), passes(again))
    assert not np.array_equal(passes(first), passes(other))
    assert not np.array_equal(passes(fresh), passes(fresh))


def test_the_short_cuts_for_plain_models_agree_with_fusion(plain, tmp_path):
    model, rows = eb.load(plain), np.float32([[9, 0, 1], [0.2, 0.1, 0]])
    for row, batched in zip(rows, model.predict_batch(input=rows), strict=True):
        np.save(tmp_path / "row.npy", row)
        single, fused = model.predict(input=row).to_dict(), model.predict(tmp_path / "row.npy")
        assert single == batched.to_dict()
        for key in ("label", "certain", "uncertainty", "entropy", "mutual_information"):
            assert single[key] == pytest.approx(getattr(fused, key), abs=1e-5)
    assert model.predict_batch(input=rows[:0]) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: {"video": it["video"] / 255}, "dtype uint8"),
        (lambda it: {"video": it["video"][0]}, r"\(frames, height, width, 3\), got \(240"),
        (lambda it: {"video": it["video"][:0]}, "video of shape"),
        (lambda it: {"fps": None}, "fps="),
        (lambda it: {"fps": float("nan")}, "fps="),
        (lambda it: {"sample_rate": 0}, "sample_rate="),
        (lambda it: {"audio": np.stack([it["audio"]] * 2)}, "Transpose"),
        (lambda it: {"audio": it["audio"] * np.nan}, "NaN"),
        (lambda it: {"audio": it["audio"] * 32768}, "Scale it"),
        (lambda it: {"audio": "clip.wav"}, "audio of shape"),
        (lambda it: {"vidoe": 1}, "got vidoe="),
    ],
)
def test_bad_media_arrays_are_refused_with_the_cause(model, arrays, change, cause):
    with pytest.raises(eb.InputError, match=cause):
        model.predict(**arrays | change(arrays))


@pytest.mark.parametrize("call", ["predict", "sample"])
@pytest.mark.parametrize(
    ("example", "cause"),
    [
        (np.zeros(4), r"shape \(3,\), got \(4,\)"),
        (np.zeros((1, 3)), "predict_batch"),
        (np.array([0, np.nan, 0]), "NaN"),
        (np.array([0, 1e300, 0]), "infinity"),
        (np.array(["a", "b", "c"]), "dtype"),
        (np.zeros(3, complex), "dtype"),
        ([[1], 2, 3], "array"),
        (None, "got nothing"),
    ],
)
def test_bad_plain_arrays_are_refused_with_the_cause(plain, call, example, cause):
    with pytest.raises(eb.InputError, match=cause):
        getattr(eb.load(plain), call)(input=example)


@pytest.mark.parametrize(
    "option",
    [{"samples": 0}, {"samples": 10**9}, {"threads": 0}, {"fusion": "max"}, {"error_rate": 5}],
)
def test_bad_options_are_refused_by_name(plain, option):
    with pytest.raises(eb.InputError, match=next(iter(option))):
        eb.load(plain, **option)


def test_predict_prints_a_line_a_file_and_goes_on_past_a_bad_one(bundle, fresh_clips, tmp_path):
    (tmp_path / "bad.mp4").write_text("not a clip")
    files = [fresh_clips / "swinging/01.mp4", tmp_path / "bad.mp4", fresh_clips / "bouncing/01.mp4"]
    result = CliRunner().invoke(main, ["predict", str(bundle), *map(str, files), "--json"])
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1 and "bad.mp4" in result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(it["source"], it["label"]) for it in lines] == [
        (str(files[0]), "swinging"),
        (str(files[2]), "bouncing"),
    ]
    measures = {"label", "confidence", "entropy", "mutual_information"}
    assert lines[0].keys() >= measures | {"start", "end", "certain", "uncertainty"}
    assert sum(lines[0]["probabilities"].values()) == pytest.approx(1)
    assert lines[0]["modalities"]["audio"].keys() >= measures | {"used", "reason"}


def test_inspect_shows_the_bundle_and_names_a_broken_one(bundle, tmp_path):
    result = CliRunner().invoke(main, ["inspect", str(bundle)])
    assert "labels: bouncing, spinning, swinging" in result.stdout and "whisper" in result.stdout
    (tmp_path / "cut.ebm").write_bytes(bundle.read_bytes()[:9999])
    result = CliRunner().invoke(main, ["inspect", str(tmp_path / "cut.ebm")])
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
    assert "truncated" in result.stderr
