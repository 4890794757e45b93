"""Evaluation of models that take arrays, whose quality a test can set at will."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics as reference

import edgebayes as eb
from edgebayes.cli import main
from edgebayes.dataset import list_clips
from edgebayes.evaluation import evaluate
from evaluation.arrays import write_examples, write_model

LABELS = list("abcdefg")
BARE_INSTALL = """
import sys

class Absent:
    def find_spec(name, *_):
        if name in ("torch", "onnx", "jinja2", "matplotlib", "edgebayes_export"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent)
from edgebayes.cli import main
main()
"""


@pytest.fixture
def echo(tmp_path):
    return write_model(tmp_path / "echo.ebm", LABELS)


def statuses(evaluation):
    return {check.name: check.status for check in evaluation.verdict.checks}


def write_unknown(folder, count, scale):
    folder.mkdir()
    for index, row in enumerate(np.random.default_rng(1).normal(0, scale, (count, len(LABELS)))):
        np.save(folder / f"{index}.npy", row)
    return folder


def assert_scores_are_those_of(predictions, truth, scores):
    labels = predictions[0].labels
    indices = np.array([labels.index(label) for label in truth])
    probabilities = np.array([it.probabilities for it in predictions], float)
    one_hot = np.eye(len(labels))[indices]
    right = np.array([it.label for it in predictions]) == truth
    certain = np.array([it.certain for it in predictions])
    sets = [it.label_set for it in predictions]
    expected = {
        "top1": reference.accuracy_score(truth, [it.label for it in predictions]),
        "top5": reference.top_k_accuracy_score(indices, probabilities, k=5),
        "nll": reference.log_loss(indices, probabilities / probabilities.sum(1, keepdims=True)),
        "brier": len(labels) * reference.mean_squared_error(one_hot, probabilities),
        "pr_auc": reference.average_precision_score(one_hot, probabilities, average="micro"),
        "roc_auc": reference.roc_auc_score(one_hot, probabilities, average="micro"),
        "certain": certain.mean(),
        "error_among_certain": 1 - right[certain].mean(),
        "avu": np.mean(right & certain | ~right & ~certain),
        "set_coverage": np.mean([label in it for label, it in zip(truth, sets, strict=True)]),
        "set_size": np.mean([len(it) for it in sets]),
    }
    assert {name: getattr(scores, name).value for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("calibrated", [False, True])
def test_every_rule_and_modality_scores_what_predict_answers(tmp_path, calibrated):
    names = ("left", "right")
    bundle = write_model(tmp_path / "two.ebm", LABELS, names)
    if calibrated:
        held_out = write_examples(tmp_path / "held out", LABELS, 140, names, signal=1.5, seed=1)
        eb.calibrate(bundle, held_out, bundle, quiet=True)
    clips = write_examples(tmp_path / "clips", LABELS, 70, names, signal=1.5)
    options = {"samples": 9, "seed": 3, "error_rate": 0.3, "coverage": 0.8}

    found = evaluate(bundle, clips, fusion="average", quiet=True, **options)

    paths, truth = zip(*((it.path, it.label) for it in list_clips(clips)), strict=True)
    assert found.rules.keys() == {"calibrated", "threshold", "average"}
    assert found.overall == found.rules["average"]
    for rule, scores in found.rules.items():
        model = eb.load(bundle, fusion=rule, **options)
        assert_scores_are_those_of(model.predict_batch(paths), truth, scores)
    model = eb.load(bundle, fusion="average", **options)
    for name in names:
        alone = [model.predict(**{name: np.load(path)[name]}) for path in paths]
        assert_scores_are_those_of(alone, truth, found.modalities[name])


def test_unknown_clips_are_scored_by_uncertainty(echo, tmp_path):
    clips = write_examples(tmp_path / "clips", LABELS, 49)
    unknown = write_unknown(tmp_path / "unknown", 30, scale=5)

    found = evaluate(echo, clips, unknown=unknown, quiet=True)

    paths = [*(it.path for it in list_clips(clips)), *unknown.iterdir()]
    predictions = eb.load(echo).predict_batch(paths)
    auroc = reference.roc_auc_score(np.arange(79) >= 49, [it.uncertainty for it in predictions])
    assert found.overall.unknown.auroc.value == pytest.approx(auroc)
    assert found.overall.unknown.certain.value == np.mean([it.certain for it in predictions[49:]])
    assert statuses(found)["Unknown input"] == "failed"


def test_a_good_model_is_fit_to_ship(echo, tmp_path):
    clips = write_examples(tmp_path / "clips", LABELS, 210, signal=4)
    assert evaluate(echo, clips).verdict.headline == "Fit to ship, as far as it was tested."
    unknown = write_unknown(tmp_path / "unknown", 30, scale=0.5)
    found = evaluate(echo, clips, unknown=unknown)
    assert found.verdict.fit is True
    assert set(statuses(found).values()) == {"passed"}


@pytest.mark.parametrize(
    ("labels", "count", "group_size"),
    [(LABELS, 21, 1), (LABELS, 140, 70), (LABELS[1:], 140, 1), (LABELS, 1, 1)],
    ids=["few clips", "few groups", "a label is absent", "one clip"],
)
def test_a_thin_sample_clears_no_model(echo, tmp_path, labels, count, group_size):
    clips = write_examples(tmp_path / "clips", labels, count, group_size=group_size)
    for index in range(count):
        np.save(
            clips.parent / f"{index}.npy", 9.0 * (np.array(LABELS) == labels[index % len(labels)])
        )
    found = evaluate(echo, clips)
    assert found.overall.top1.value == 1
    assert found.verdict.fit is None
    assert statuses(found)["Enough clips"] == "in doubt"


def test_an_overconfident_model_is_not_fit_to_ship(echo, tmp_path):
    clips = write_examples(tmp_path / "clips", LABELS, 140, signal=1.5)
    for path in clips.parent.glob("*.npy"):
        np.save(path, 10 * np.load(path))
    found = evaluate(echo, clips)
    assert found.verdict.fit is False
    failed = {name for name, status in statuses(found).items() if status == "failed"}
    assert failed == {"Right when certain", "Honest confidence", "Label sets"}
    uncertainties = [mistake.uncertainty for mistake in found.mistakes]
    assert len(uncertainties) == 20
    assert uncertainties == sorted(uncertainties)
    worst = found.mistakes[0]
    assert eb.load(echo).predict(worst.path).label == worst.label != worst.truth


def test_unusable_files_are_named_and_counted(echo, tmp_path, capsys):
    clips = write_examples(tmp_path / "clips", LABELS, 14)
    np.save(clips.parent / "0.npy", np.full(7, np.nan))
    np.save(clips.parent / "1.npy", np.zeros(3))
    (clips.parent / "2.npy").unlink()
    found = evaluate(echo, clips, quiet=True)
    assert (found.sample.clips, found.sample.unreadable) == (11, 3)
    warnings = capsys.readouterr().err
    assert all(f"{index}.npy" in warnings for index in range(3))


def test_bad_arguments_are_refused(echo, tmp_path):
    clips = write_examples(tmp_path / "clips", LABELS, 7)
    (tmp_path / "empty").mkdir()
    with pytest.raises(eb.InputError, match="no clips in"):
        evaluate(echo, clips, unknown=tmp_path / "empty")
    with pytest.raises(eb.InputError, match="has no label 'z'"):
        evaluate(echo, write_examples(tmp_path / "strange", ["a", "z"], 2))
    with pytest.raises(eb.InputError, match="None of the 2 clips"):
        evaluate(echo, write_examples(tmp_path / "misshapen", ["a", "b"], 2))
    with pytest.raises(eb.InputError, match="does not exist"):
        evaluate(echo, clips, report=tmp_path / "nowhere" / "report.html")
    with pytest.raises(eb.InputError, match="would replace"):
        evaluate(echo, clips, report=echo)


@pytest.mark.parametrize("classes", [2, 1000])
def test_the_command_writes_strict_json(tmp_path, classes):
    labels = [f"label {index}" for index in range(classes)]
    bundle = write_model(tmp_path / "model.ebm", labels)
    clips = write_examples(tmp_path / "clips", labels, 12, signal=0.1)

    result = CliRunner().invoke(main, ["evaluate", str(bundle), str(clips), "--degrade", "--json"])

    (line,) = result.stdout.splitlines()
    found = json.loads(line, parse_constant=pytest.fail)
    assert found["sample"]["clips"] == 12
    assert found["overall"]["error_among_certain"] is None
    assert "nothing is degraded" in result.stderr


def test_only_the_report_needs_more_than_the_runtime(echo, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", BARE_INSTALL, "evaluate", echo, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    summary = run(write_examples(tmp_path / "clips", LABELS, 14))
    assert summary.returncode == 0
    assert summary.stdout.strip().endswith("the clips are too few to tell.")
    refusal = run(tmp_path / "never listed", "--report", tmp_path / "report.html")
    assert refusal.returncode == 1
    assert "[export]" in refusal.stderr
