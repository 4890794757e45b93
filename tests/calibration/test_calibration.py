import numpy as np
import pytest

import edgebayes as eb
from edgebayes.bundle import read_bundle
from edgebayes.calibration.levels import best_avu_threshold
from edgebayes.calibration.scaling import fit_temperature
from evaluation.arrays import write_examples, write_model

LABELS = ("a", "b", "c", "d")


def draw(count, signal, seed=1):
    """Truths, and inputs that are their exact log-likelihoods."""
    random = np.random.default_rng(seed)
    truths = random.integers(len(LABELS), size=count)
    noise = random.standard_normal((count, len(LABELS)))
    return truths, np.float32(signal * (signal * np.eye(len(LABELS))[truths] + noise))


def calibrated(folder, count, signal, **options):
    clips = write_examples(folder / "clips", LABELS, count, signal=signal)
    bundle = write_model(folder / "model.ebm", LABELS)
    eb.calibrate(bundle, clips, folder / "calibrated.ebm", quiet=True, **options)
    return folder / "calibrated.ebm"


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    """A model that is right about four times in five."""
    return calibrated(tmp_path_factory.mktemp("fair"), 1200, signal=2.0)


@pytest.mark.parametrize("seed", range(20))
def test_the_avu_threshold_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    uncertainty = random.integers(0, 8, 30) / 10
    accurate = random.random(30) > uncertainty + random.uniform(-0.8, 0.8)
    weights = random.uniform(0.2, 1, 30)

    def avu(threshold):
        return weights @ ((uncertainty <= threshold) == accurate)

    best = max(map(avu, [-1, *uncertainty]))
    assert avu(best_avu_threshold(uncertainty, accurate, weights)) == pytest.approx(best)


@pytest.mark.parametrize("factor", [0.05, 1, 7, 100])
def test_the_temperature_undoes_a_scaling(factor):
    truths, logits = draw(5000, 1.5)
    found = fit_temperature(np.float32(factor) * logits[:, None], truths, np.ones(5000))
    assert found == pytest.approx(factor, rel=0.06)


@pytest.mark.parametrize("error_rate", [None, 0.02, 0.12])
def test_certain_keeps_its_promise_on_new_data(fair, error_rate):
    truths, inputs = draw(20_000, 2.0)
    predictions = eb.load(fair, error_rate=error_rate).predict_batch(input=inputs)
    wrong = [it.label != LABELS[t] for it, t in zip(predictions, truths, strict=True) if it.certain]
    promised = error_rate or 0.05
    assert promised / 3 < np.mean(wrong) <= promised
    doubts = [
        [it.uncertainty for it in predictions if it.certain is side] for side in (True, False)
    ]
    assert max(doubts[0]) < min(doubts[1])


@pytest.mark.parametrize("coverage", [None, 0.97])
def test_label_sets_cover_as_often_as_promised(fair, coverage):
    truths, inputs = draw(20_000, 2.0)
    predictions = eb.load(fair, coverage=coverage).predict_batch(input=inputs)
    covered = [LABELS[t] in it.label_set for it, t in zip(predictions, truths, strict=True)]
    assert np.mean(covered) == pytest.approx((coverage or 0.9) + 0.01, abs=0.025)


def test_label_sets_still_cover_when_a_sensor_is_lost(tmp_path):
    names = ("first", "second", "third")
    clips = write_examples(tmp_path / "clips", LABELS, 300, names, signal=1.7)
    eb.calibrate(write_model(tmp_path / "m.ebm", LABELS, names), clips, tmp_path / "m.ebm")
    truths, inputs = draw(3000, 1.7)
    predictions = eb.load(tmp_path / "m.ebm").predict_batch(second=inputs)
    covered = [LABELS[t] in it.label_set for it, t in zip(predictions, truths, strict=True)]
    assert np.mean(covered) >= 0.9
    assert np.mean([len(it.label_set) for it in predictions]) < 2.5


def test_an_input_far_from_the_data_is_not_certain_however_confident(fair):
    prediction = eb.load(fair).predict(input=np.float32([90, 0, 0, 0]))
    assert prediction.confidence > 0.99
    assert not prediction.certain and prediction.modalities["input"].familiarity < 0.1


@pytest.mark.parametrize("count", [2, 4, 12, 200])
def test_a_set_without_errors_earns_only_the_confidence_that_its_size_allows(tmp_path, count):
    model = eb.load(calibrated(tmp_path, count, signal=8.0))
    assert not model.predict(input=np.float32([9000, 0, 0, 0])).certain
    predictions = model.predict_batch(input=draw(200, 8.0)[1])
    confidence = np.mean([it.confidence for it in predictions])
    assert confidence == pytest.approx(count / (count + 1), abs=1.5 / (count + 1))
    assert confidence < 1 - 0.3 / (count + 1)
    certain = np.mean([it.certain for it in predictions])
    assert {2: certain == 0, 4: certain < 0.5, 12: certain > 0.5, 200: certain > 0.8}[count]


def test_a_model_that_guesses_is_never_certain(tmp_path):
    clips = write_examples(tmp_path / "clips", LABELS, 200, signal=3.0)
    for path in clips.parent.glob("*.npy"):
        np.save(path, np.random.default_rng(int(path.stem)).permutation(np.load(path)))
    eb.calibrate(write_model(tmp_path / "m.ebm", LABELS), clips, tmp_path / "m.ebm", quiet=True)
    predictions = eb.load(tmp_path / "m.ebm").predict_batch(input=draw(200, 3.0)[1])
    assert not any(it.certain for it in predictions)


def test_pooling_weights_find_the_useless_sensor(tmp_path):
    names = ("good", "junk")
    clips = write_examples(tmp_path / "clips", LABELS, 400, names, signal=2.0)
    for path in clips.parent.glob("*.npz"):
        with np.load(path) as stored:
            good = stored["good"]
        np.savez(path, good=good, junk=draw(1, 4.0, seed=int(path.stem))[1][0])
    eb.calibrate(write_model(tmp_path / "m.ebm", LABELS, names), clips, tmp_path / "m.ebm")
    model, inputs = eb.load(tmp_path / "m.ebm"), draw(500, 2.0)[1]
    junk = draw(500, 4.0, seed=2)[1]
    both, alone = model.predict_batch(good=inputs, junk=junk), model.predict_batch(good=inputs)
    assert np.mean([a.label == b.label for a, b in zip(both, alone, strict=True)]) > 0.96
    assert not any(it.certain for it in model.predict_batch(junk=junk))


def test_training_clips_do_not_flatter_the_calibration(bundle, clips, tmp_path, capsys):
    again = eb.calibrate(bundle, clips, tmp_path / "again.ebm", error_rate=0.02)
    assert "trained on all of these clips" in capsys.readouterr().err
    assert again.calibration.error_rate == 0.02
    before = read_bundle(bundle).modalities["video"].trust
    assert again.modalities["video"].trust.temperature == before.temperature


def test_a_trained_bundle_is_recalibrated_on_new_clips(bundle, fresh_clips, clips, tmp_path):
    again = eb.calibrate(bundle, fresh_clips, tmp_path / "again.ebm", quiet=True)
    before = read_bundle(bundle).modalities["video"].trust
    assert again.modalities["video"].trust.temperature != before.temperature
    prediction = eb.load(tmp_path / "again.ebm").predict(clips / "spinning" / "00.mp4")
    assert (prediction.label, prediction.certain) == ("spinning", True)


def test_a_second_calibration_mends_one_that_lacked_a_label(tmp_path):
    bundle = write_model(tmp_path / "m.ebm", LABELS)
    clips = write_examples(tmp_path / "clips", LABELS, 120, signal=6.0)
    rows = clips.read_text().splitlines()
    clips.with_name("some.csv").write_text("\n".join(it for it in rows if ",d," not in it))
    truths, inputs = draw(200, 6.0)
    shares = []
    for listed in (clips.with_name("some.csv"), clips):
        eb.calibrate(bundle, listed, bundle, quiet=True)
        predictions = eb.load(bundle).predict_batch(input=inputs[truths == 3])
        shares.append(np.mean([it.certain for it in predictions]))
    assert shares[0] < 0.2 and shares[1] > 0.8


def test_faulty_examples_neither_stop_calibration_nor_loosen_it(tmp_path, capsys):
    clips = write_examples(tmp_path / "clips", LABELS, 90, signal=6.0)
    for index in range(12):
        np.save(clips.with_name(f"{index}.npy"), np.float32([1e-9 * index, 0, 0, 0]))
    np.save(clips.with_name("50.npy"), np.float32([np.nan, 0, 0, 0]))
    eb.calibrate(write_model(tmp_path / "m.ebm", LABELS), clips, tmp_path / "m.ebm")
    assert "50.npy: it holds NaN" in capsys.readouterr().err
    far = eb.load(tmp_path / "m.ebm").predict(input=np.float32([-20, -40, -40, -40]))
    assert far.modalities["input"].familiarity < 0.5


def test_clips_of_one_sensor_leave_the_fusion_as_it_was(tmp_path):
    names = ("first", "second")
    clips = write_examples(tmp_path / "clips", LABELS, 60, names, signal=2.0)
    bundle = write_model(tmp_path / "m.ebm", LABELS, names)
    before = eb.calibrate(bundle, clips, bundle, quiet=True)
    for path in clips.parent.glob("*.npz"):
        with np.load(path) as stored:
            second = stored["second"]
        np.savez(path, second=3 * second)
    after = eb.calibrate(bundle, clips, bundle, quiet=True)
    old, new = (it.modalities["second"].trust for it in (before, after))
    assert (new.weight, new.caution) == (old.weight, old.caution)
    assert new.temperature == pytest.approx(3 * old.temperature, rel=0.15)


def test_a_strange_label_is_refused_and_nothing_is_written(tmp_path):
    clips = write_examples(tmp_path / "clips", ("a", "b", "c", "zebra"), 8)
    with pytest.raises(eb.InputError, match="no label 'zebra'"):
        eb.calibrate(write_model(tmp_path / "m.ebm", LABELS), clips, tmp_path / "out.ebm")
    assert not (tmp_path / "out.ebm").exists()
