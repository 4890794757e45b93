"""Real tracks on a simulated clock."""

import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.features import Observation
from edgebayes.live.capture import Inlet
from edgebayes.live.channel import Channel
from edgebayes.media import Frame, Sound
from live import toy


@pytest.fixture
def channel(toy_model):
    def make(name="video", new_track=None):
        new_track = new_track or toy_model.extractor.media[name].track
        return Channel(Inlet(name, eb.Camera()), new_track, toy_model.bundle.windowing)

    return make


def film(channel, start, end, picture, fps=30):
    for index in range(round(start * fps), round(end * fps)):
        channel.push(Frame(index / fps, (index + 1) / fps, partial(picture, index)))


red, green = partial(toy.picture, "red"), partial(toy.picture, "green")


def test_only_sampled_frames_are_converted(channel):
    converted = []
    film(channel(), 0, 2, lambda index: converted.append(index) or red(index))
    assert len(converted) == 2 * 8


def test_a_stall_is_reported_and_no_frame_is_held_across_it(channel):
    video = channel()
    film(video, 0, 2, red)
    assert video.observe(1.25, 2.25).fault is None
    assert video.observe(2, 3).fault == "stalled"
    film(video, 5, 5.3, green)
    assert video.observe(4.25, 5.25).fault == "starting"
    film(video, 5.3, 5.6, green)
    reds, greens, _ = video.observe(4.5, 5.5).features
    assert reds < 20 < 150 < greens


def test_one_frame_a_second_is_no_stall(channel):
    video = channel()
    film(video, 0, 3, red, fps=1)
    assert video.observe(2.25, 3.25).fault is None


def test_a_frozen_picture_stays_frozen_through_a_reconnection(channel):
    video = channel()
    film(video, 0, 1, lambda _: red())
    assert video.observe(0, 1).fault == video.inlet.suspect == "frozen"
    film(video, 4, 4.8, lambda _: red())
    assert video.observe(3.75, 4.75).fault == "frozen"
    film(video, 4.8, 5, green)
    assert video.observe(4, 5).fault == "starting"
    film(video, 5, 5.5, green)
    reds, greens, _ = video.observe(4.5, 5.5).features
    assert reds < 20 < 150 < greens and video.inlet.suspect is None


def test_a_frame_is_never_read_after_its_buffer_has_gone(channel):
    video, current = channel(), None

    def read(index):
        assert index == current
        return red(index)

    for current in (0, 1, 20, 21):
        video.push(Frame(current / 30, (current + 1) / 30, partial(read, current)))
    assert video.observe(0, 0.75).fault is None


def test_memory_is_bounded_without_a_consumer(channel):
    audio = channel("audio")
    tracemalloc.start()
    for second in range(600):
        audio.push(Sound(second, toy.tone("green"), 48_000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * 48_000 * 4
    assert audio.observe(599, 600).features.argmax() == 1


def test_a_slow_backbone_neither_blocks_the_sensor_nor_piles_up_frames(channel):
    entered, released, pushed = threading.Event(), threading.Event(), []

    class SlowTrack:
        push = pushed.append

        def observe(self, start, end):
            entered.set()
            released.wait()
            return Observation(np.zeros(3))

    video = channel(new_track=SlowTrack)
    film(video, 0, 1, red)
    consumer = threading.Thread(target=video.observe, args=(0, 1))
    consumer.start()
    entered.wait()
    film(video, 1, 2, red)
    released.set()
    consumer.join()
    video.observe(0.5, 1.5)
    assert (len(pushed), video.inlet.counters.dropped) == (30 + 16, 14)


def test_items_from_the_past_are_dropped(channel):
    audio = channel("audio")
    for time in (5, 5, 1):
        audio.push(Sound(time, toy.tone("red"), 48_000))
    assert audio.inlet.counters.dropped == 2
