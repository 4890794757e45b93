import re
import subprocess
import sys

import pytest

import edgebayes as eb
from edgebayes.bundle import write_bundle
from edgebayes.compute import available_devices
from edgebayes.runtime import placement
from live import toy
from live.rig import SAMPLE_RATE

STAND_IN = "HETERO:CPU"


@pytest.fixture
def stand_in(monkeypatch):
    """A second device that really runs, in the place of an accelerator."""
    monkeypatch.setattr(placement, "available_devices", lambda: ["CPU", STAND_IN])
    monkeypatch.setattr(placement, "_ACCELERATORS", ("NPU", STAND_IN))


def on_stand_in(model):
    parts = model.devices.items()
    return {f"{name}.{part}" for name, it in parts for part in it if it[part] == STAND_IN}


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("cpu", ""),
        (" Hetero:cpu ", "video.backbone video.head audio.backbone audio.head"),
        (f"video={STAND_IN}", "video.backbone video.head"),
        (f"Backbone = {STAND_IN}", "video.backbone audio.backbone"),
        (f"head=CPU, video={STAND_IN}", "video.backbone"),
        (f"{STAND_IN},head=cpu,audio.head={STAND_IN},audio=CPU", "video.backbone audio.head"),
        ({"audio": {"head": STAND_IN}, "video.backbone": "auto"}, "audio.head video.backbone"),
        ("auto", "video.backbone audio.backbone"),
    ],
)
def test_each_part_goes_where_it_is_sent(stand_in, choice, expected):
    model = eb.Model(toy.bundle(), choice)
    assert on_stand_in(model) == set(expected.split())
    assert model.inspect()["devices"] == model.devices
    for name, parts in model.devices.items():
        assert model.extractor.media[name]._backbone.device == parts["backbone"]
        assert hasattr(model.experts[name].engine, "_compiled") == (parts["head"] == STAND_IN)
    assert model.predict(audio=toy.tone("green"), sample_rate=SAMPLE_RATE).label == "green"


def test_auto_passes_over_a_device_that_refuses(stand_in, monkeypatch, caplog):
    caplog.set_level("WARNING")  # a failed OpenVINO conversion leaves the root logger at ERROR
    monkeypatch.setattr(placement, "available_devices", lambda: ["CPU", STAND_IN, "NPUBROKEN"])
    model = eb.Model(toy.bundle(names=("audio",)), "AUTO")
    assert model.devices == {"audio": {"backbone": STAND_IN, "head": "CPU"}}
    refusal, choice = caplog.messages
    assert "NPUBROKEN cannot run" in refusal
    assert choice == f"AUTO runs the audio backbone on {STAND_IN}, audio head on CPU."
    with pytest.raises(eb.DeviceError, match="NPUBROKEN cannot run"):
        eb.Model(toy.bundle(), "NPUBROKEN")


@pytest.mark.parametrize("choice", ["TPU", "audio.head=TPU", "AUTO:NPU", "", "video="])
def test_an_absent_device_lists_those_present(choice):
    present = re.escape(", ".join(available_devices()))
    with pytest.raises(eb.DeviceError, match=f"Present: {present}"):
        eb.Model(toy.bundle(), choice)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("vidoe=CPU", "Expected one of video, audio, backbone, head"),
        ("CPU,AUTO", "both CPU and AUTO"),
        (None, "must be a name"),
        ({"video": 0}, "must be a name"),
    ],
)
def test_a_malformed_choice_is_refused(choice, message):
    with pytest.raises(eb.InputError, match=message):
        eb.Model(toy.bundle(), choice)


def test_the_command_line_says_what_auto_chose(tmp_path):
    write_bundle(toy.bundle(), tmp_path / "toy.ebm")
    clip = toy.write_scenes(tmp_path / "red.mp4", [("red", 1)])
    command = [sys.executable, "-m", "edgebayes", "predict", tmp_path / "toy.ebm", clip]
    done = subprocess.run([*command, "--device", "cpu,head=auto"], capture_output=True, text=True)
    assert done.stderr == "AUTO runs the video head on CPU, audio head on CPU.\n"
    assert len(done.stdout.splitlines()) == 1
