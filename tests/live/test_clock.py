import numpy as np
import pytest

from edgebayes.live.clock import FrameClock, SampleClock

RATE = 48_000


@pytest.mark.parametrize("parts_per_million", [-200, 200])
def test_sound_keeps_to_the_clock_for_a_day(parts_per_million):
    """Counting samples alone would end 17 s off, and arrival times alone are up to 120 ms late."""
    block, seconds = RATE // 10, 0.1 / (1 + parts_per_million * 1e-6)
    starts = 1000 + seconds * np.arange(864_000)
    lateness = np.random.default_rng(0).exponential(0.008, len(starts)).clip(max=0.12)
    arrivals = np.maximum.accumulate(starts + seconds + lateness)
    clock = SampleClock(RATE)
    stamps = np.array([clock.stamp(block, arrival) for arrival in arrivals.tolist()], float)
    assert lateness.max() > 0.1
    assert abs(stamps - starts)[10:].max() < 0.02


@pytest.mark.parametrize("lost", [0.1, 5.0])
def test_sound_that_was_lost_leaves_a_gap(lost):
    clock = SampleClock(RATE)
    for index in range(300):
        end = 0.01 * (index + 1) + (lost if index >= 100 else 0)
        stamp = clock.stamp(480, end)
    assert stamp == pytest.approx(end - 0.01)


def test_a_backlog_of_sound_is_dropped():
    clock = SampleClock(RATE)
    stamps = [clock.stamp(480, 50 + index * 1e-5) for index in range(1000)]
    assert sum(stamp is not None for stamp in stamps) < 30
    assert clock.stamp(480, 51) == pytest.approx(50.99)


def test_a_frame_after_a_gap_is_not_expected_to_last_as_long():
    clock = FrameClock()
    ends = [clock.end_of(time) - time for time in (0, 1, 1.05, 9)]
    assert ends == pytest.approx([1 / 30, 1, 0.05, 1 / 30])
