"""Whether INT8 is faster depends on the machine, so these tests set the speed-up that it needs."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from msgspec.structs import replace
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import read_bundle
from edgebayes.cli import main
from edgebayes.compute import CompiledGraph
from edgebayes.dataset import list_clips, observe_clips
from edgebayes.progress import Reporter
from edgebayes_export.int8 import pipeline, quantize_bundle
from edgebayes_export.int8.comparison import Comparison, Outcome, Windows
from edgebayes_export.int8.graphs import is_quantized, record_inputs
from live import toy

LABELS = ("a", "b", "c")
QUIET = Reporter(quiet=True)


@pytest.fixture(autouse=True)
def any_speed_will_do(monkeypatch):
    monkeypatch.setattr(pipeline, "_LEAST_SPEEDUP", 0)
    monkeypatch.setattr("edgebayes_export.int8.graphs._TIMING_SECONDS", 0)


def blobs(count, seed):
    labels = np.arange(count) % 3
    rows = np.eye(3, 16)[labels] * 3 + np.random.default_rng(seed).normal(size=(count, 16))
    return np.float32(rows), labels


def write_rows(folder, rows, labels):
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        (folder / LABELS[label]).mkdir(exist_ok=True, parents=True)
        np.save(folder / LABELS[label] / f"{index}.npy", row)
    return folder


def network():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Unflatten(1, (16, 1)), nn.Conv1d(16, 32, 1), nn.ReLU())
    module = nn.Sequential(backbone, nn.Flatten(), nn.Dropout(0.2), nn.Linear(32, 3))
    rows, labels = map(torch.from_numpy, blobs(300, seed=0))
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(rows), labels).backward()
        optimiser.step()
    return module


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"), *blobs(90, seed=1))


@pytest.fixture(scope="module")
def in_float(tmp_path_factory):
    path = tmp_path_factory.mktemp("float") / "float.ebm"
    ebx.export(network(), path, torch.ones(1, 16), LABELS)
    return path


def test_the_command_quantizes_reports_and_calibrates(in_float, rows, tmp_path):
    output = tmp_path / "int8.ebm"
    result = CliRunner().invoke(main, f"export {in_float} --int8 {rows} -o {output}".split())
    assert result.exit_code == 0, result.output
    assert not result.stdout
    for word in ("runs in INT8", "accuracy", "ece", "uncertainty", "milliseconds"):
        assert word in result.stderr

    model, (new, labels) = eb.load(output), blobs(300, seed=2)
    assert is_quantized(model.bundle.modalities["input"].backbone)
    assert model.bundle.calibration
    answers = [[it.label for it in m.predict_batch(input=new)] for m in (model, eb.load(in_float))]
    assert np.mean(np.equal(*answers)) > 0.97

    assert not any(it.certain for it in model.predict_batch(input=20 * new))

    reported = model.bundle.provenance["int8"]["input"]["float"]
    given, labels = blobs(90, seed=1)
    predictions = eb.load(in_float).predict_batch(input=given)
    truth = [it.probabilities[label] for it, label in zip(predictions, labels, strict=True)]
    assert reported["nll"] == pytest.approx(-np.log(truth).mean(), rel=1e-3)

    again = quantize_bundle(model.bundle, rows, QUIET)
    assert again.provenance["int8"]["input"] == {"refused": "it is quantized already"}


def test_a_module_goes_to_int8_directly(rows, tmp_path):
    ebx.export(network(), tmp_path / "m.ebm", torch.ones(1, 16), LABELS, int8=rows)
    assert is_quantized(read_bundle(tmp_path / "m.ebm").modalities["input"].backbone)


def test_a_slower_backbone_stays_in_float(in_float, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_LEAST_SPEEDUP", np.inf)
    bundle = ebx.quantize(in_float, rows, tmp_path / "m.ebm")
    assert bundle.provenance["int8"]["input"]["refused"] == "INT8 is not faster here"
    assert not is_quantized(bundle.modalities["input"].backbone)


def test_a_harmed_backbone_stays_in_float(tmp_path):
    module, (given, labels) = network(), blobs(60, seed=1)
    module[0][1].weight.data[:, -1] = 0
    given[:, -1] = 2000  # an input that the model ignores, but that takes up all 256 levels
    clips = write_rows(tmp_path / "clips", given, labels)
    ebx.export(module, tmp_path / "m.ebm", torch.ones(1, 16), LABELS, int8=clips)
    bundle = read_bundle(tmp_path / "m.ebm")
    assert "points of accuracy" in bundle.provenance["int8"]["input"]["refused"]
    assert not is_quantized(bundle.modalities["input"].backbone)


@pytest.fixture(scope="module")
def trained_on_rows(in_float, rows, tmp_path_factory):
    bundle = eb.calibrate(in_float, rows, tmp_path_factory.mktemp("m") / "m.ebm", error_rate=0.02)
    observed = observe_clips(eb.Model(bundle).extractor, list_clips(rows), QUIET)
    return replace(bundle, trained_on=np.array([it.digest for it in observed], np.uint64))


def test_training_clips_only_correct_the_calibration(trained_on_rows, rows, tmp_path):
    bundle = quantize_bundle(trained_on_rows, rows, QUIET)
    before, after = (it.modalities["input"].trust for it in (trained_on_rows, bundle))
    assert bundle.calibration is trained_on_rows.calibration
    assert after.familiarity.typical != before.familiarity.typical
    assert after.temperature == pytest.approx(before.temperature, rel=0.02)

    renewed = quantize_bundle(trained_on_rows, write_rows(tmp_path, *blobs(45, seed=3)), QUIET)
    assert renewed.calibration is not trained_on_rows.calibration
    assert renewed.calibration.error_rate == 0.02


def comparison(modality, seed, distort):
    """On training clips, with `distort` in the place of INT8."""
    given, labels = blobs(600, seed)
    features = np.concatenate(list(map(CompiledGraph(modality.backbone), given[:, None])))
    windows = Windows(labels, np.ones(600), np.zeros(600, bool))
    both = (features, np.float32(distort(features)))
    return Comparison(windows, *(Outcome(modality, it, windows) for it in both))


def noisy(size):
    return lambda x: x + size * np.random.default_rng(0).normal(size=x.shape)


def test_on_training_clips_harm_is_judged_by_agreement(trained_on_rows):
    modality = trained_on_rows.modalities["input"]
    assert comparison(modality, 1, noisy(0.02)).harm() is None
    assert "moves the" in comparison(modality, 1, noisy(1)).harm()


def test_the_corrected_calibration_holds_on_new_clips(trained_on_rows):
    modality = trained_on_rows.modalities["input"]
    trust = comparison(modality, 1, noisy(0.25)).carry_over(modality.trust)
    new = comparison(modality, 4, noisy(0.25))
    corrected = comparison(replace(modality, trust=trust), 4, noisy(0.25)).after.novelty
    wanted, drifted = np.median(new.before.novelty), np.median(new.after.novelty)
    assert abs(np.median(corrected) - wanted) < 0.3 * abs(drifted - wanted)


def test_ranges_come_from_the_runtimes_own_preprocessing(tmp_path):
    (tmp_path / "red").mkdir()
    toy.write_scenes(tmp_path / "red/both.mp4", [("red", 1)])
    toy.write_scenes(tmp_path / "red/mute.mp4", [("red", 1)], audio=False)
    model, examples = eb.Model(toy.bundle()), list_clips(tmp_path)
    backbones = {name: CompiledGraph(it.backbone) for name, it in model.bundle.modalities.items()}
    inputs = record_inputs(model.extractor, backbones, {"video": examples, "audio": examples[:1]})
    assert [len(it) for it in inputs.values()] == [2, 1]
    (window,) = model.extractor.from_file(examples[0].path)
    for name, backbone in backbones.items():
        features = window.observations[name].features
        np.testing.assert_array_equal(backbone(inputs[name][0]).ravel(), features)


def test_nncf_may_send_nothing(monkeypatch):
    """In a process of its own, because NNCF keeps quiet wherever it finds pytest."""
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    script = (
        "import edgebayes_export.int8.graphs, nncf.telemetry as it\n"
        "assert not it.telemetry._impl._send_allowed(force_send=True)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
