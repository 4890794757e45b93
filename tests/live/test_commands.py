import configparser
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgebayes.cli import main
from edgebayes.media import open_clip
from edgebayes.survey import survey
from live import rig, toy

EXAMPLES = Path(__file__).parents[2] / "examples"


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_playable_files(
    edgebayes, toy_path, toy_model, camera, sound, tmp_path, number
):
    url = camera.url.replace("//", "//admin:secret@") + "?password=secret"
    live = edgebayes(
        *("live", toy_path, "--camera", url, "--microphone", rig.MICROPHONE, "--json"),
        *("--save", tmp_path / "saved.mp4", "--keep-uncertain", tmp_path, "--error-rate", 1e-12),
    )
    live.until(lambda it: all(belief["used"] for belief in it["modalities"].values()))
    if number == signal.SIGTERM:  # and with both sensors blocked in a read
        camera.picture = lambda now: None
        sound.process.send_signal(signal.SIGSTOP)
        live.until(lambda it: it["label"] is None)
    live.process.send_signal(number)
    assert live.wait() == 0
    assert "secret" not in "".join(live.output + live.errors)
    assert "Traceback" not in "".join(live.errors)
    saved, *uncertain = sorted(tmp_path.iterdir())
    assert saved.name == "saved.mp4" and uncertain
    for file in (saved, uncertain[-1]):
        assert toy_model.predict(file).modalities["audio"].label == "red"


def test_a_file_gives_events_and_an_annotated_copy(toy_path, tmp_path):
    clip = toy.write_scenes(tmp_path / "a.mp4", [("red", 2), ("background", 1)])
    result = invoke(
        "live", toy_path, "--file", clip, "--events", "--json", "--save", tmp_path / "b.mkv"
    )
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(it["label"], it["event"]) for it in events] == [("red", "start"), ("red", "end")]
    with open_clip(tmp_path / "b.mkv") as copy:
        assert list(copy.frames)[-1].end == pytest.approx(3, abs=0.1)


def test_a_terminal_gets_the_view_until_the_duration(toy_path, camera):
    screen, terminal = pty.openpty()
    command = ["-m", "edgebayes", "live", toy_path, "--camera", camera.url, "--duration", "1.5"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, *command], stdout=terminal, env=environment, check=True)
    os.write(terminal, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(screen, 2**16)
    assert all(word in shown for word in (b"red", b"certain", b"counts", b"missing"))


def test_an_unreachable_camera_is_an_error_without_its_password(edgebayes, toy_path):
    live = edgebayes("live", toy_path, "--camera", f"rtsp://a:secret@127.0.0.1:{rig.free_port()}/x")
    assert live.wait() == 1
    (message,) = live.errors
    assert "Cannot open the camera rtsp://127.0.0.1" in message and "secret" not in message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--save", "a.txt"], "must end in .mp4"),
        (["--save", "absent/a.mp4"], "does not exist"),
        (["--file", "a.mp4", "--save", "a.mp4"], "would replace"),
        (["--file", "rtsp://a:secret@127.0.0.1"], "Only a file"),
    ],
)
def test_bad_options_are_refused_at_once(toy_path, options, words):
    result = invoke("live", toy_path, "--camera", "99", *options)
    assert result.exit_code and words in result.stderr and "secret" not in result.stderr


def test_devices_lists_what_is_there(sound):
    found = json.loads(invoke("devices", "--json").stdout)
    assert any(rig.MICROPHONE in name for name in found["microphones"]["present"])
    assert "CPU" in found["compute"]["present"] and found["simd"]["present"]


def test_devices_gives_the_remedy_for_a_permission(tmp_path):
    (tmp_path / "video0").symlink_to("absent")  # which even root cannot open
    assert "usermod -aG video" in survey(tmp_path)["cameras"].present[0]


def test_without_portaudio_only_the_microphone_is_lost(toy_path, camera, tmp_path, monkeypatch):
    hide = "import ctypes.util; ctypes.util.find_library = lambda name: None"
    (tmp_path / "sitecustomize.py").write_text(hide)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    listing = invoke("devices")
    assert listing.exit_code == 0 and "apt install libportaudio2" in listing.stdout
    assert "apt install libportaudio2" in invoke("live", toy_path, "--microphone", "0").stderr
    assert "red 100%" in invoke("live", toy_path, "--camera", camera.url, "--duration", 1).stdout


def test_the_live_example_runs_without_torch(python, bundle, camera, sound):
    example = python(EXAMPLES / "live_demo.py", bundle, camera.url, rig.MICROPHONE)
    assert "not sure" in example.line()  # it has never seen this picture or heard this tone
    assert "libtorch" not in Path(f"/proc/{example.process.pid}/maps").read_text()


def test_the_push_example(python, toy_path, camera):
    example = python(EXAMPLES / "pushed_frames.py", toy_path, camera.url)
    assert example.line().startswith("red start")
    camera.kill()
    assert example.wait() == 0 and example.output[-1].startswith("red end")


def test_the_command_of_the_systemd_unit(edgebayes, toy_path, camera, sound, monkeypatch):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(EXAMPLES / "edgebayes.service")
    values = {"/opt/edgebayes/model.ebm": toy_path, "${MICROPHONE}": rig.MICROPHONE}
    monkeypatch.setenv("EDGEBAYES_CAMERA", camera.url)
    _, *words = shlex.split(unit["Service"]["ExecStart"])
    service = edgebayes(*(values.get(word, word) for word in words))
    assert "127.0.0.1" in service.until(lambda it: it["event"] == "start")["source"]
    service.process.terminate()
    assert service.wait() == 0 and json.loads(service.output[-1])["event"] == "end"
