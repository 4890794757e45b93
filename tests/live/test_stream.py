import asyncio
import threading
import time

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.bundle import VideoInput, Windowing
from edgebayes.compute import CompiledGraph, ov, store_graph
from edgebayes.features import Extractor
from edgebayes.live import LiveWindows
from live import rig, toy
from live.toy import reasons, until


@pytest.mark.parametrize(
    ("seconds", "tracks"), [(1.2, {}), (0.3, {}), (0.7, {"video": False}), (0.7, {"audio": False})]
)
def test_a_replay_gives_what_the_file_gives(toy_model, tmp_path, seconds, tracks):
    clip = toy.write_scenes(tmp_path / "a.mp4", [("red", seconds), ("green", seconds)], **tracks)
    expected = {it.end: it.to_dict() for it in toy_model.stream(clip)}
    began = time.monotonic()
    played = list(stream := toy_model.stream(eb.Replay(clip)))
    assert time.monotonic() - began > 2 * seconds - 0.1
    assert len(played) + stream.skipped == len(expected)
    assert [it.to_dict() for it in played] == [expected[it.end] for it in played]


def test_frames_embedded_early_are_embedded_once_and_give_the_same_windows(tmp_path):
    frame = ov.opset13.parameter([1, 16, 16, 3], np.uint8)
    colour = ov.opset13.reduce_mean(ov.opset13.convert(frame, np.float32), [1, 2])
    graph = store_graph(ov.Model(colour, [frame]))
    spec = VideoInput(16, 16, 4, per_frame=True, expects_motion=False, stride=2)
    extractor = Extractor({"video": (spec, graph)}, Windowing(1, 0.5))
    clip = toy.write_scenes(tmp_path / "a.mp4", [("red", 1), ("green", 1.3)], audio=False)
    expected = {it.end: it.observations["video"] for it in extractor.from_file(clip, dense=True)}
    with CompiledGraph(graph).recording() as embedded:
        played = list(windows := LiveWindows(extractor, [eb.Replay(clip)], {}))
    windows.close()
    assert played[-1].end == max(expected) and len(embedded) <= 5
    for window in played:
        assert np.array_equal(window.observations["video"].features, expected[window.end].features)


def test_a_slow_consumer_gets_the_newest_window(toy_model, camera):
    with toy_model.stream(eb.Camera(camera.url)) as stream:
        first = next(stream)
        camera.show(toy.pictures("green"))
        time.sleep(2)
        second = next(stream)
    assert second.end - first.end >= 2 and second.label == "green"
    assert stream.skipped >= 7
    assert reasons(second)[1] == "missing"


@pytest.mark.parametrize("ending", ["close", "with", "forget", "another thread"])
def test_the_camera_is_released(toy_model, camera, ending):
    stream = toy_model.stream(eb.Camera(camera.url))
    assert camera.viewers
    if ending == "close":
        stream.close()
        assert list(stream) == []
    elif ending == "with":
        with stream:
            pass
    elif ending == "forget":
        del stream
    else:
        threading.Timer(0.1, stream.close).start()
        assert len(list(stream)) < 20
    rig.wait_until(lambda: not camera.viewers)


def test_asyncio_goes_on_while_it_waits(toy_model, camera):
    async def main():
        other = asyncio.create_task(asyncio.sleep(0.01))
        async with toy_model.stream(eb.Camera(camera.url)) as stream:
            async for prediction in stream:
                if prediction.certain:
                    return prediction.label, other.done()
        return None

    assert asyncio.run(main()) == ("red", True)
    rig.wait_until(lambda: not camera.viewers)


def test_arrays_stream_under_asyncio_too(toy_model):
    async def main():
        stream = toy_model.stream(audio=toy.tone("green", 1.5), sample_rate=48_000)
        return [(it.end, it.label) async for it in stream]

    assert asyncio.run(main()) == [(1, "green"), (1.25, "green"), (1.5, "green")]


def test_two_cameras_go_by_name_and_a_spare_microphone_is_not_opened(camera):
    model = eb.Model(toy.bundle(names=("front", "rear")), threads=1)
    other = rig.LoopbackCamera(None).start()
    other.show(toy.pictures("green"))
    spare = eb.Microphone("absent")
    with model.stream(eb.Camera(camera.url), spare, front=eb.Camera(other.url)) as stream:
        beliefs = until(stream, lambda it: reasons(it) == (None, None))[-1].modalities
    other.kill()
    assert (beliefs["front"].label, beliefs["rear"].label) == ("green", "red")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.stream("absent.mp4"), eb.MediaError, "no such file"),
        (lambda m: m.stream(eb.Replay("absent.mp4")), eb.MediaError, "no such file"),
        (lambda m: m.stream(), eb.InputError, "got nothing"),
        (lambda m: m.stream("a.mp4", "b.mp4"), eb.InputError, "one file"),
        (lambda m: m.stream(audio=np.ones(9000)), eb.InputError, "sample_rate"),
        (lambda m: m.stream(eb.Feed(), "a.mp4"), eb.InputError, "cannot be mixed"),
        (lambda m: m.stream(audio=eb.Camera(99)), eb.InputError, "cannot be audio="),
        (lambda m: m.stream(eb.Camera(98), eb.Camera(99)), eb.InputError, "no use for"),
        (lambda m: m.stream(eb.Camera(99)), eb.DeviceError, "Cameras here"),
        (lambda m: m.stream(eb.Camera(__file__)), eb.DeviceError, "Replay"),
        (lambda m: eb.Camera(-1), eb.InputError, "index"),
        (lambda m: eb.Camera("ftp://camera"), eb.InputError, "rtsp"),
        (lambda m: eb.Microphone(1.5), eb.InputError, "index or name"),
    ],
)
def test_bad_arguments_raise_at_the_call(toy_model, call, error, words):
    with pytest.raises(error, match=words):
        call(toy_model)


def test_a_model_needs_a_source_of_its_kind():
    with pytest.raises(eb.InputError, match=r"takes audio, and got .*Camera"):
        eb.Model(toy.bundle(names=["audio"])).stream(eb.Camera(99))


def test_pushed_frames_and_sound_are_judged_and_buffers_may_be_reused(toy_model):
    feed = eb.Feed()
    stream = toy_model.stream(feed)
    began, buffer = time.monotonic(), toy.picture("green")
    block = (32767 * toy.tone("green", 0.05)).astype(np.int16)
    for index in range(30):
        time.sleep(max(0, began + (index + 1) / 20 - time.monotonic()))
        buffer[:] = toy.picture("green", index)
        feed.push(video=buffer, audio=block, sample_rate=48_000, time=began + index / 20)
        buffer[:] = 0
    feed.close()
    last = list(stream)[-1]
    assert (last.label, last.certain, reasons(last)) == ("green", True, (None, None))
    assert last.end == pytest.approx(1.5, abs=0.3)
    assert stream.counters["video"].received == 30


def test_a_feed_that_falls_quiet_is_stalled_not_certain(toy_model):
    feed = eb.Feed()
    with toy_model.stream(feed) as stream:
        time.sleep(0.2)
        feed.push(audio=toy.tone("red", 0.1), sample_rate=48_000)
        last = until(stream, lambda it: it.label is None)[-1]
    assert reasons(last) == ("missing", "stalled") and not last.certain


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"video": np.zeros((9, 9), np.uint8)}, r"\(height, width, 3\)"),
        ({"audio": np.zeros(480)}, "sample_rate"),
        ({"frame": 1}, "takes video= or audio=, got frame="),
        ({"video": toy.picture("red"), "time": time.time()}, "monotonic"),
    ],
)
def test_a_bad_push_raises_in_the_pusher(toy_model, values, words):
    with toy_model.stream(feed := eb.Feed()), pytest.raises(eb.InputError, match=words):
        feed.push(**values)


def test_a_feed_serves_one_stream_at_a_time(toy_model):
    with toy_model.stream(feed := eb.Feed()), pytest.raises(eb.InputError, match="already"):
        toy_model.stream(feed)
