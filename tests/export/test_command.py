"""`edgebayes export`, from factories, checkpoints and descriptions."""

import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import edgebayes as eb
from edgebayes.bundle import read_bundle
from edgebayes.cli import main
from edgebayes_export.formats import draw_inputs

FACTORIES = """
from torch import nn
from bayesian_torch.layers import LinearFlipout

def table():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), LinearFlipout(8, 3))

def watcher(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten(), nn.Dropout(), nn.Linear(16, classes))

def frames():
    return nn.Unflatten(1, (8, 100))

def listener():
    return nn.Sequential(nn.Conv1d(8, 2, 96), nn.Flatten(), nn.Dropout(), nn.Linear(10, 3))
"""
DESCRIPTION = """
labels = ["knock", "clap", "wave"]
window = 0.1

[modalities.video]
module = "factories:watcher"
arguments = { classes = 3 }
checkpoint = "watcher.safetensors"
input = { type = "video", height = 16, width = 16, fps = 10, layout = "CHW", std = [0.2, 0.3, 0.4] }

[modalities.audio]
module = "factories:listener"
input = { type = "audio", sample_rate = 8000, front_end = "factories:frames" }

[modalities.imu]
module = "factories:table"
input = { type = "array", shape = [6] }
"""


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture
def factories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("factories.py").write_text(FACTORIES)
    namespace = {}
    exec(FACTORIES, namespace)
    yield namespace
    sys.modules.pop("factories", None)


def export(line):
    return CliRunner().invoke(main, ["export", *line.split()], catch_exceptions=False)


def test_a_factory_with_a_nested_checkpoint(factories):
    module = factories["table"]()
    weights = {f"module.{key}": value for key, value in module.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": weights}, "c.pt")
    row = np.linspace(-3, 3, 6, dtype=np.float32)
    np.save("row.npy", row)
    result = export("factories:table --checkpoint c.pt --example row.npy --labels a,b,c -o m.ebm")
    assert (result.exit_code, result.stdout) == (0, "")
    model = eb.load("m.ebm", samples=2000)
    with torch.no_grad():
        expected = torch.cat([module(torch.tensor(row[None]))[0].softmax(-1) for _ in range(500)])
    assert model.labels == ["a", "b", "c"]
    np.testing.assert_allclose(model.predict(input=row).probabilities, expected.mean(0), atol=0.01)


def test_several_modalities_go_into_one_bundle_and_one_onnx_file(factories):
    watcher = factories["watcher"](3)
    safetensors.torch.save_file(watcher.state_dict(), "watcher.safetensors")
    Path("m.toml").write_text(DESCRIPTION, "utf-8-sig", newline="\r\n")
    assert export("m.toml -o m.ebm").exit_code == 0
    assert export("m.ebm -o m.graph --format onnx --samples 2000").exit_code == 0

    frame = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8)
    sound = 0.2 * torch.randn(800)
    inputs = {
        "video": frame.numpy(),
        "audio": sound.numpy(),
        "imu": np.ones(6, "f"),
    }
    beliefs = eb.load("m.ebm", samples=2000).predict(**inputs, fps=10, sample_rate=8000).modalities
    pixels = (frame / 255 / torch.tensor([0.2, 0.3, 0.4])).permute(0, 3, 1, 2)
    expected = watcher(pixels.expand(4000, -1, -1, -1)).softmax(-1).mean(0).detach()
    np.testing.assert_allclose(beliefs["video"].probabilities, expected, atol=0.02)

    feed = {name: x[None] for name, x in inputs.items()} | draw_inputs(read_bundle("m.ebm"), 2000)
    session = onnxruntime.InferenceSession("m.graph")
    for name, belief in beliefs.items():
        (probabilities,) = session.run([f"{name}.probabilities"], feed)
        np.testing.assert_allclose(probabilities[0], belief.probabilities, atol=1e-3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("factories:table --shape 6 --checkpoint code.pt", "could run code"),
        ("factories:table --shape 6 --checkpoint other.pt", "lacks 0.weight"),
        ("factories:table --shape 6 --checkpoint cut.pt", "damaged"),
        ("factories:table --shape 6 --checkpoint absent.pt", "no such file"),
        ("factories:table --shape 7", "fails on an input of shape (1, 7)"),
        ("factories:table --shape 99999,99999", "a shape of 1 to"),
        ("factories:table --shape six", "such as 3,32,32"),
        ("factories:table --example other.pt", "as a .npy file"),
        ("factories:table --shape 6 --checkpoint m.bin --format openvino", "would overwrite"),
        ("factories:table", "--shape"),
        ("factories:absent --shape 6", "no attribute 'absent'"),
        ("absent:table --shape 6", "No module named 'absent'"),
        ("other.pt --shape 6", "package.module:factory"),
        ("other.pt", "not a bundle"),
        ("typo.toml", "unknown field `lables`"),
    ],
)
def test_bad_input_gets_one_message(line, cause, factories):
    torch.save({"state_dict": RunsCode()}, "code.pt")
    torch.save({"weight": torch.zeros(99)}, "other.pt")
    Path("cut.pt").write_bytes(Path("other.pt").read_bytes()[:300])
    Path("typo.toml").write_text(DESCRIPTION.replace("labels", "lables"))
    result = export(f"{line} -o m.ebm")
    assert result.exit_code != 0
    assert cause in result.stderr
    assert not Path("m.ebm").exists()
    assert not Path("unpickled").exists()
