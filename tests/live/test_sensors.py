"""The real OpenCV and PortAudio, on a loopback camera and a virtual microphone."""

import signal
import time

import numpy as np
import psutil
import pytest

import edgebayes as eb
from edgebayes.live.addresses import without_secrets
from edgebayes.media import open_clip
from live import rig, toy
from live.toy import reasons, until


@pytest.fixture
def stream(toy_model, camera, sound):
    with toy_model.stream(eb.Camera(camera.url), eb.Microphone(rig.MICROPHONE)) as stream:
        yield stream


def both_count(prediction):
    return reasons(prediction) == (None, None) and prediction.certain


def test_a_clip_played_live_gets_the_labels_of_the_file(toy_model, camera, sound, stream, tmp_path):
    path = toy.write_scenes(tmp_path / "a.mp4", [("green", 2), ("background", 2), ("red", 2)])
    expected = {it.end: it.label for it in toy_model.stream(path)}
    with open_clip(path) as clip:
        pictures = [rig.jpeg(frame.pixels()) for frame in clip.frames]
        samples = np.concatenate([it.samples for it in clip.sounds])
    began = next(stream).end
    camera.show(pictures)
    sound.play(samples)
    played = until(stream, lambda it: it.end >= began + 6)
    # Around a change of scene, the answer depends on the exact moment at which playing began.
    compared = [
        (it, expected[time])
        for it in played
        if (time := it.end - began) in expected and expected[time] == expected.get(time - 0.5)
    ]
    assert [it.label for it, _ in compared] == [label for _, label in compared]
    assert {it.label for it, _ in compared if both_count(it)} == set(toy.LABELS)


def test_sound_and_picture_share_a_clock(camera, sound, stream):
    offsets = rig.clapperboard(stream.live.capture, camera, sound, claps=5)
    assert min(map(abs, offsets)) < 0.05  # on a busy machine the player itself may be late


def test_killed_servers_are_reported_and_rejoin(camera, sound, stream):
    seen = until(stream, both_count)
    camera.kill()
    seen += until(stream, lambda it: reasons(it) == ("disconnected", None))
    assert (seen[-1].label, seen[-1].certain) == ("red", True)
    sound.kill()
    seen += until(stream, lambda it: reasons(it) == ("disconnected", "disconnected"))
    gone = [next(stream) for _ in range(5)]
    assert [(it.label, it.certain, it.uncertainty) for it in gone] == [(None, False, 1)] * 5
    camera.show(toy.pictures("green"))
    camera.start()
    sound.start().play(toy.tone("green"), loop=True)
    back = until(stream, both_count)
    assert "red" not in [it.modalities["video"].label for it in back]
    assert back[-1].label == "green"
    assert np.diff([it.end for it in seen + gone + back]).max() <= 2
    assert all(it.reopened >= 1 for it in stream.counters.values())


def test_stalled_servers_are_reported_and_rejoin(camera, sound, stream):
    until(stream, both_count)
    camera.picture = lambda now: None
    sound.process.send_signal(signal.SIGSTOP)
    assert not until(stream, lambda it: reasons(it) == ("stalled", "stalled"))[-1].certain
    waiting = until(stream, lambda it: reasons(it) == ("disconnected", "disconnected"))
    assert not any(it.certain for it in waiting)
    camera.show(toy.pictures("red"))
    sound.process.send_signal(signal.SIGCONT)
    until(stream, both_count)


def test_frozen_and_silent_sensors_are_reported_and_reopened(camera, sound, stream):
    camera.show(toy.pictures("red")[:1])
    sound.hush()
    until(stream, lambda it: reasons(it) == ("frozen", "silent"))
    dead = until(stream, lambda _: all(it.reopened for it in stream.counters.values()))
    assert {it.label for it in dead} == {None}
    camera.show(toy.pictures("red"))
    sound.play(toy.tone("red"), loop=True)
    until(stream, both_count)


def test_closing_ends_the_microphone_even_on_a_stalled_server(sound, stream):
    (helper,) = [it for it in psutil.Process().children() if "portaudio" in str(it.cmdline())]
    sound.process.send_signal(signal.SIGSTOP)
    time.sleep(0.1)
    stream.close()
    rig.wait_until(lambda: not helper.is_running())


def test_a_wrong_microphone_lists_the_right_ones_and_frees_the_camera(toy_model, camera, sound):
    with pytest.raises(eb.DeviceError, match=r"'webcam'.*Microphones here: .*\d 'vmic'"):
        toy_model.stream(eb.Camera(camera.url), eb.Microphone("webcam"))
    rig.wait_until(lambda: not camera.viewers)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:secret@camera:554/live", "rtsp://camera:554"),
        ("rtsp://admin:se@cret@camera/live", "rtsp://camera"),
        ("rtsp://admin:se/cr#et@camera/live", "rtsp://..."),
        ("http://camera/video?user=a&pwd=secret", "http://camera"),
        ("http://camera/video?pwd=se@cret", "http://..."),
        ("rtsp://camera/user=admin_password=secret_channel=1", "rtsp://camera"),
        ("admin:secret@camera/live", "camera"),
        ("/dev/video0", "/dev/video0"),
    ],
)
def test_a_name_holds_no_password(address, shown):
    assert without_secrets(address) == eb.Camera(address).name == shown
