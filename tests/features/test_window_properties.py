"""What holds for the windows of any clip, at any length and hop."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebayes.bundle import Windowing
from edgebayes.features.audio import AudioTrack
from edgebayes.features.observation import Observation
from edgebayes.features.windows import slide, slide_ahead
from edgebayes.media import Sound

RATE = 1000
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
windowings = st.builds(
    lambda hop, more: Windowing((hop + more) / RATE, hop / RATE),
    st.integers(100, 2000),
    st.integers(0, 3000),
)
pieces = st.lists(st.integers(1, 1500), min_size=1, max_size=12)


class Verbatim:
    """In place of a backbone: a window's features are its samples."""

    sample_rate = RATE
    encode = Observation


def windows_of(sizes, windowing, slider=slide):
    signal = np.random.default_rng(0).uniform(-1, 1, sum(sizes)).astype(np.float32)
    cuts = pairwise(np.cumsum([0, *sizes]).tolist())
    sounds = [Sound(first / RATE, signal[first:last], RATE) for first, last in cuts]
    return signal, list(slider({"audio": AudioTrack(Verbatim())}, {"audio": sounds}, windowing))


@seeded
@given(pieces, windowings)
def test_windows_cover_the_clip_a_hop_apart(sizes, windowing):
    signal, windows = windows_of(sizes, windowing)
    seconds, steps = len(signal) / RATE, np.diff([it.start for it in windows])
    assert windows[0].start == 0 and seconds - 0.1 - 1e-6 <= windows[-1].end <= seconds + 1e-6
    assert np.allclose([it.end - it.start for it in windows], min(windowing.length, seconds))
    assert np.allclose(steps[:-1], windowing.hop)
    assert np.all((steps > 0) & (steps <= windowing.hop + 1e-6))


@seeded
@given(pieces, windowings, st.sampled_from([slide, slide_ahead]))
def test_a_window_holds_its_own_samples_however_they_arrive(sizes, windowing, slider):
    signal, windows = windows_of(sizes, windowing, slider)
    _, at_once = windows_of([sum(sizes)], windowing)
    assert [it.end for it in windows] == pytest.approx([it.end for it in at_once])
    for window in windows:
        own = signal[round(window.start * RATE) : round(window.end * RATE)]
        found = window.observations["audio"].features
        np.testing.assert_allclose(found, own - own.mean(), atol=1e-5)
