import itertools
import threading
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

from edgebayes.bundle import AudioInput, VideoInput, Windowing
from edgebayes.compute import CompiledGraph, ov, store_graph
from edgebayes.errors import MediaError
from edgebayes.features import Extractor
from edgebayes.features.motion import block_sizes
from edgebayes.features.windows import slide, slide_ahead
from edgebayes.media import Clip, Frame, Sound

VIDEO = VideoInput(64, 64, fps=4, per_frame=True, stride=2)
RATE = 8000
TEXTURE = np.random.default_rng(0).integers(0, 60, (16, 16, 1), np.uint8).repeat(4, 0).repeat(4, 1)


@pytest.fixture(scope="module")
def graphs():
    """A picture's features are its mean colour, and a sound's are its samples."""
    ops = ov.opset13
    frame, wave = ops.parameter([1, 64, 64, 3], np.uint8), ops.parameter([1, 3 * RATE], np.float32)
    colour = ops.reduce_mean(ops.convert(frame, np.float32), [1, 2])
    return store_graph(ov.Model(colour, [frame])), store_graph(ov.Model(ops.abs(wave), [wave]))


def extractor_of(graphs, video=VIDEO):
    backbones = {"video": (video, graphs[0]), "audio": (AudioInput(RATE), graphs[1])}
    return Extractor(backbones, Windowing(3, 0.5))


@pytest.fixture(scope="module")
def extractor(graphs):
    return extractor_of(graphs)


def picture(level, shift=0):
    return np.roll(TEXTURE, shift, axis=0).repeat(3, 2) + np.uint8(level)


def frames(times, draw):
    return (Frame(a, b, lambda a=a: draw(a)) for a, b in itertools.pairwise(times))


def brightening(time):
    return picture(round(10 * time) % 190)


def tone(seconds, rate=RATE):
    return np.float32(0.5 * np.sin(2 * np.pi * 200 * np.arange(round(seconds * rate)) / rate))


def only(extractor, name, **inputs):
    (window,) = extractor.from_arrays(inputs)
    return window.observations[name]


def described(window):
    seen = window.observations.values()
    values = [it.fault if it.features is None else it.features.tobytes() for it in seen]
    return window.start, window.end, values


@pytest.mark.parametrize(
    ("seconds", "spans"),
    [
        (0.4, [(0, 0.4)]),
        (3, [(0, 3)]),
        (3.05, [(0, 3)]),
        (4, [(0, 3), (0.5, 3.5), (1, 4)]),
        (3.8, [(0, 3), (0.5, 3.5), (0.8, 3.8)]),
    ],
)
def test_windows_cover_a_clip_of_any_length(extractor, seconds, spans):
    windows = extractor.from_arrays({"audio": tone(seconds), "sample_rate": RATE}, dense=True)
    assert [(it.start, it.end) for it in windows] == spans


@pytest.mark.parametrize(
    "times", [np.arange(37) / 12, np.arange(181) / 60, np.r_[0, 0.01, 0.02, np.arange(2, 13) / 4]]
)
def test_features_follow_time_and_not_the_frame_count(extractor, times):
    (window,) = extractor.from_clip(Clip(frames(times, brightening)))
    seen = window.observations["video"].features[0] - TEXTURE.mean()
    assert seen == pytest.approx(np.mean([0, 5, 10, 15, 20, 25]), abs=0.01)


@pytest.mark.parametrize("size", [(16, 16), (90, 161), (1081, 1920)])
def test_a_smooth_picture_stays_smooth_at_any_size(extractor, size):
    ramp = np.uint8((np.arange(size[1]) + 0.5) * 256 / size[1])[:, None]
    resized = extractor.media["video"].resize(np.tile(ramp, (size[0], 1, 3)))
    assert resized.shape == (64, 64, 3)
    assert resized[32, 2:-2, 0] == pytest.approx(4 * np.arange(2, 62) + 2, abs=2)


def test_a_frame_stays_on_show_until_the_next(extractor):
    (window,) = extractor.from_clip(Clip(frames([0, 0.1, 1, 2, 3], brightening)))
    seen = window.observations["video"].features[0] - TEXTURE.mean()
    assert seen == pytest.approx(np.mean([0, 1, 10, 10, 20, 20]), abs=0.01)


def test_each_frame_is_converted_and_embedded_at_most_once(extractor, graphs):
    drawn = []
    clip = Clip(frames(np.arange(301) / 30, lambda time: drawn.append(time) or brightening(time)))
    with CompiledGraph(graphs[0]).recording() as embedded:
        windows = list(extractor.from_clip(clip, dense=True))
    assert (len(windows), len(drawn), len(embedded)) == (15, 40, 20)


def test_only_a_picture_repeated_to_the_bit_shares_an_embedding(graphs):
    patient = extractor_of(graphs, replace(VIDEO, expects_motion=False))
    video = np.stack([picture(50)] * 24)
    video[12:, 0, 0, 0] += 1
    with CompiledGraph(graphs[0]).recording() as embedded:
        first, *_, last = patient.from_arrays({"video": video, "fps": 4}, dense=True)
    assert len(embedded) == 2
    assert last.observations["video"].features[0] > first.observations["video"].features[0]


def feeds(seconds):
    video = frames((index / 10 for index in range(round(10 * seconds) + 1)), brightening)
    noise = np.random.default_rng(0).uniform(-1, 1, (int(seconds), RATE)).astype(np.float32)
    return {"video": video, "audio": (Sound(at, row, RATE) for at, row in enumerate(noise))}


@pytest.mark.parametrize("seconds", [0.4, 3, 3.8, 20.3])
def test_working_ahead_gives_the_same_windows(extractor, seconds):
    plain, ahead = (
        [described(it) for it in slider(extractor.tracks(), feeds(seconds), Windowing(3, 0.5))]
        for slider in (slide, slide_ahead)
    )
    assert plain and plain == ahead


def test_work_runs_only_a_little_ahead_and_its_threads_end(extractor):
    tracks, before = extractor.tracks(), set(threading.enumerate())
    windows = slide_ahead(tracks, feeds(60), Windowing(3, 0.5))
    leads = [tracks["video"].end - next(windows).end for _ in range(20)]
    lanes = set(threading.enumerate()) - before
    assert len(lanes) == 2 and 0 < max(leads) < 2
    del windows
    for lane in lanes:
        lane.join(30)
        assert not lane.is_alive()


def test_an_error_met_ahead_comes_after_the_windows_before_it(extractor):
    def failing():
        yield from feeds(6)["video"]
        raise MediaError("cut")

    ends = []
    with pytest.raises(MediaError, match="cut"):
        for window in slide_ahead(extractor.tracks(), {"video": failing()}, Windowing(3, 0.5)):
            ends.append(window.end)
    assert ends == [3, 3.5, 4, 4.5, 5, 5.5, 6]


def test_a_shared_window_equals_one_computed_afresh(extractor):
    video = np.stack([picture(index, 2 * index) for index in range(24)])
    shared = list(extractor.from_arrays({"video": video, "fps": 4}, dense=True))[4]
    afresh = only(extractor, "video", video=video[8:20], fps=4)
    assert np.array_equal(shared.observations["video"].features, afresh.features)


@pytest.mark.parametrize("ahead", [False, True])
def test_memory_does_not_grow_with_the_length(extractor, ahead):
    def peak(seconds):
        sounds = (Sound(second, tone(1), RATE) for second in range(seconds))
        clip = Clip(frames((index / 4 for index in range(4 * seconds + 1)), brightening), sounds)
        tracemalloc.start()
        try:
            windows = extractor.from_clip(clip, dense=True, ahead=ahead)
            assert sum(1 for _ in windows) == 2 * seconds - 5
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(150) < 1.2 * peak(15)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 96000])
@pytest.mark.parametrize(
    "store",
    [
        lambda wave: wave.astype(np.float64),
        lambda wave: np.int16(wave * 2**15),
        lambda wave: np.int32(wave * 2**31),
        lambda wave: np.uint8(np.round(wave * 128 + 128)),
        lambda wave: np.stack([2 * wave, 0 * wave], axis=1),
    ],
)
def test_sound_is_the_same_at_any_rate_and_in_any_form(extractor, rate, store):
    heard = only(extractor, "audio", audio=store(tone(3, rate)), sample_rate=rate).features
    assert heard[100:-100] == pytest.approx(np.abs(tone(3))[100:-100], abs=0.01)


def test_a_track_that_ends_early_is_missing_from_then_on(extractor):
    clip = Clip(frames(np.arange(21) / 4, brightening), [Sound(0, tone(1.05), RATE)])
    faults = [it.observations["audio"].fault for it in extractor.from_clip(clip, dense=True)]
    assert faults == [None, None, "too short", "missing", "missing"]


@pytest.mark.parametrize("level", [0, 0.3])
@pytest.mark.parametrize("dither", [0, 3e-5])
def test_a_muted_or_stuck_microphone_is_silent(extractor, level, dither):
    wave = level + dither * np.random.default_rng(0).standard_normal(44100)
    assert only(extractor, "audio", audio=wave, sample_rate=44100).fault == "silent"


@pytest.mark.parametrize("level", [0, 10, 128, 245])
def test_a_covered_or_blinded_camera_is_blank(extractor, level):
    video = level + np.random.default_rng(0).integers(0, 10, (8, 240, 320, 3), np.uint8)
    assert only(extractor, "video", video=video, fps=4).fault == "blank"


def test_a_still_picture_is_frozen_only_where_motion_is_expected(extractor, graphs):
    still = np.stack([picture(50)] * 12)
    assert only(extractor, "video", video=still, fps=4).fault == "frozen"
    assert only(extractor, "video", video=still[:1], fps=4).fault is None
    patient = extractor_of(graphs, replace(VIDEO, expects_motion=False))
    assert only(patient, "video", video=still, fps=4).fault is None


@pytest.mark.parametrize("disguise", ["noise", "clock", "two frames"])
def test_a_frozen_picture_is_found_under_small_changes(extractor, disguise):
    video = np.stack([picture(50)] * 12)
    if disguise == "noise":
        video += np.random.default_rng(0).integers(0, 4, video.shape, np.uint8)
    elif disguise == "clock":
        video[:, :3, :3] = 20 * np.arange(12).reshape(-1, 1, 1, 1)
    else:
        video[::2] = picture(50, shift=9)
    assert only(extractor, "video", video=video, fps=4).fault == "frozen"


def test_a_moment_of_small_changes_is_no_fault(extractor):
    video = np.stack([picture(50 + index) for index in range(5)])
    assert only(extractor, "video", video=video, fps=4).fault is None
    assert only(extractor, "video", video=video[[0] * 5], fps=4).fault == "frozen"


def test_a_camera_stays_frozen_to_its_last_frame(extractor):
    inputs = {
        "video": np.stack([picture(50)] * 13),
        "fps": 4,
        "audio": tone(7),
        "sample_rate": RATE,
    }
    faults = [it.observations["video"].fault for it in extractor.from_arrays(inputs, dense=True)]
    assert faults == ["frozen"] * 7 + ["missing"] * 2


def test_time_reversal_negates_the_trend_and_turns_the_motion_round(extractor):
    falling = np.stack([picture(3 * index, 2 * index) for index in range(11)])
    blocks = []
    for video in (falling, falling[::-1]):
        features = only(extractor, "video", video=video, fps=4).features
        blocks.append(np.split(features, np.cumsum(block_sizes(len(features)))[:2]))
    (look, trend, motion), (look_back, trend_back, motion_back) = blocks
    assert look == pytest.approx(look_back)
    assert trend.min() > 1 and trend == pytest.approx(-trend_back, rel=1e-4)
    down, up = 2, 6
    assert (motion[:8].argmax(), motion_back[:8].argmax()) == (down, up)
