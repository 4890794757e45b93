import threading

import pytest
from click.testing import CliRunner

import edgebayes as eb
from edgebayes.cli import main
from edgebayes.media import Frame, Sound, open_clip
from edgebayes.recording import Recorder, Studio, UncertainClips
from edgebayes.recording.takes import label_folder
from live import rig, toy


def test_record_train_and_live_with_one_recording_a_label(edgebayes, camera, sound, tmp_path):
    sensors = "--camera", camera.url, "--microphone", rig.MICROPHONE
    clips, takes = tmp_path / "clips", 4

    def perform(label):
        camera.show(toy.pictures(label))
        sound.play(toy.tone(label), loop=True)

    def record(label, countdown):
        perform(label)
        options = "--takes", takes, "--seconds", 1.1, "--countdown", countdown
        return edgebayes("record", clips, "--label", label, *sensors, *options)

    first = record("red", countdown=1)
    rig.wait_until(lambda: "Now the background" in "".join(first.errors), 60)
    perform("background")
    assert first.wait() == record("green", countdown=0).wait() == 0
    for label in toy.LABELS:
        (recording,) = (clips / label).iterdir()
        assert sorted(it.name for it in recording.iterdir()) == [
            f"take-0{number + 1}.mp4" for number in range(takes)
        ]

    training = CliRunner().invoke(main, ["train", str(clips), "-o", str(tmp_path / "m.ebm")])
    assert training.exit_code == 0 and "optimistic" in training.stderr, training.output

    live = edgebayes("live", tmp_path / "m.ebm", *sensors, "--json")
    for label in ("green", "background", "red"):
        perform(label)
        live.until(
            lambda it, label=label: it["label"] == it["modalities"]["audio"]["label"] == label
        )


def test_a_take_with_a_dead_sensor_is_discarded(camera, tmp_path):
    with Studio(tmp_path, [eb.Camera(camera.url)]) as studio:
        camera.show(toy.pictures("red")[:1])
        frozen = studio.record("red", 1)
        threading.Timer(0.1, camera.kill).start()
        stalled = studio.record("red", 1.5)
    assert (frozen.path, frozen.faults) == (None, {"video": "frozen"})
    assert (stalled.path, stalled.faults) == (None, {"video": "stalled"})
    assert not list(tmp_path.iterdir())


def test_an_interrupted_recording_keeps_its_complete_takes(edgebayes, camera, tmp_path, toy_model):
    options = "--camera", camera.url, "--seconds", 1, "--countdown", 0
    record = edgebayes("record", tmp_path, "--label", "red", *options)
    record.line()
    record.process.terminate()
    assert record.wait() == 0
    kept = sorted(it for it in tmp_path.rglob("*") if it.is_file())
    assert [f"{it}\n" for it in kept] == record.output
    assert toy_model.predict(kept[0]).label == "red"


@pytest.mark.parametrize("label", ["", " ", "..", "a/b", ".hidden", "a\nb"])
def test_a_label_must_be_a_plain_folder_name(tmp_path, label):
    with pytest.raises(eb.InputError, match="names a folder"):
        label_folder(tmp_path, label)


def test_a_label_in_another_case_is_the_same_label(tmp_path):
    (tmp_path / "knock").mkdir()
    assert label_folder(tmp_path, "Knock ") == tmp_path / "knock"


def test_a_saved_video_goes_on_without_its_camera_and_keeps_time(tmp_path):
    with Recorder(tmp_path / "a.mp4", {"video", "audio"}, 960, draw=lambda it: it) as recorder:
        recorder.add(Frame(0, 0.1, lambda: toy.picture("red", size=(1280, 720))))
        for second in (0, 1, 4):
            recorder.add(Sound(second, toy.tone("red"), 48_000))
    with open_clip(tmp_path / "a.mp4") as clip:
        frames, sounds = list(clip.frames), list(clip.sounds)
    assert frames[0].pixels().shape == (360, 640, 3)
    assert frames[-1].time == pytest.approx(4) and frames[-1].pixels().max() < 30
    assert [round(it.time) for it in sounds if abs(it.samples).max() < 1e-3][-1] == 4
    assert sounds[-1].end == pytest.approx(5, abs=0.05)


def keep(folder, model, megabytes, uncertainties):
    """Two seconds for each uncertainty; those from 0.5 up are not certain."""
    with UncertainClips(folder, model, megabytes) as clips:
        for index in range(20 * len(uncertainties)):
            time, uncertainty = index / 10, uncertainties[index // 20]
            clips.add(Frame(time, time + 0.1, lambda: toy.picture("green")))
            clips.add(Sound(time, toy.tone("green", 0.1), 48_000))
            if index % 20 in (14, 19):
                doubt = uncertainty - 0.01 * (index % 20 == 14)
                clips.update(toy.prediction("red", time + 0.1, doubt < 0.5, doubt))
    return sorted(folder.glob("uncertain-*.mp4"))


def test_the_least_certain_clips_are_kept_within_the_quota(toy_model, tmp_path):
    story = [0.7, 0.1, 0.9, 0.6, 0.8]
    everything = keep(tmp_path / "all", toy_model, 100, story)
    assert [it.name[10:15] for it in everything] == ["0.600", "0.700", "0.800", "0.900"]
    replayed = toy_model.predict(everything[0])
    assert (replayed.label, toy.reasons(replayed)) == ("green", (None, None))
    assert replayed.end >= 1

    quota = 2.5 * everything[0].stat().st_size
    (theirs := tmp_path / "holiday.mp4").write_bytes(bytes(10**6))
    kept = keep(tmp_path, toy_model, quota / 1e6, story)
    assert [it.name[10:15] for it in kept] == ["0.800", "0.900"]
    kept = keep(tmp_path, toy_model, quota / 1e6, [0.6, 0.95])
    assert [it.name[10:15] for it in kept] == ["0.900", "0.950"]
    assert sum(it.stat().st_size for it in kept) <= quota and theirs.exists()
