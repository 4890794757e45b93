"""Made-up activities with sound, drawn in a made-up room."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgebayes.media import Pixels

WIDTH, HEIGHT = 320, 240
_FLOOR = 190

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Take:
    """What differs from one performance to the next. `tempo` is in cycles a second."""

    x: int
    size: int
    colour: tuple[int, ...]
    wall: tuple[int, ...]
    tempo: float
    phase: float
    pitch: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Take":
        return cls(
            x=int(random.integers(110, 210)),
            size=int(random.integers(22, 32)),
            colour=tuple((random.integers(-35, 35, 3) + np.array([215, 90, 60])).tolist()),
            wall=tuple((random.integers(-20, 20, 3) + np.array([175, 190, 205])).tolist()),
            tempo=random.uniform(0.6, 0.9),
            phase=random.uniform(),
            pitch=random.uniform(0.85, 1.15),
        )


@dataclass(frozen=True)
class Activity:
    """`paint` draws the moment that is so many cycles in; `play` gives the sound at such times."""

    paint: Callable[[Pixels, Take, float], None]
    play: Callable[[Times, Take], Times]


def room(take: Take) -> Pixels:
    pixels = np.full((HEIGHT, WIDTH, 3), take.wall, np.uint8)
    pixels[_FLOOR:] = (120, 95, 70)
    cv2.rectangle(pixels, (15, 30), (70, 100), (235, 240, 250), -1)
    cv2.rectangle(pixels, (15, 30), (70, 100), (80, 70, 60), 3)
    return pixels


def _tone(cycles: Times, take: Take, hertz: float) -> Times:
    return np.sin(2 * np.pi * hertz * take.pitch * cycles / take.tempo)


def _paint_ball(pixels: Pixels, take: Take, cycles: float) -> None:
    centre = (take.x, _FLOOR - take.size - int(120 * abs(np.sin(np.pi * cycles))))
    cv2.circle(pixels, centre, take.size, take.colour, -1, cv2.LINE_AA)
    cv2.ellipse(pixels, centre, (take.size, take.size // 2), 90 * cycles, 0, 360, (40, 30, 30), 2)


def _play_thuds(cycles: Times, take: Take) -> Times:
    return 0.6 * np.exp(-12 * (cycles % 1)) * _tone(cycles, take, 110)


def _paint_pendulum(pixels: Pixels, take: Take, cycles: float) -> None:
    angle = 0.6 * np.sin(2 * np.pi * cycles)
    x, y = take.x + int(135 * np.sin(angle)), 15 + int(135 * np.cos(angle))
    cv2.line(pixels, (take.x, 15), (x, y), (50, 50, 50), 5, cv2.LINE_AA)
    cv2.rectangle(pixels, (x - take.size, y), (x + take.size, y + take.size), take.colour, -1)


def _play_ticks(cycles: Times, take: Take) -> Times:
    return 0.4 * np.exp(-50 * (2 * cycles % 1)) * _tone(cycles, take, 2400)


def _paint_fan(pixels: Pixels, take: Take, cycles: float) -> None:
    cv2.line(pixels, (take.x, 100), (take.x, _FLOOR), (70, 70, 80), 8)
    reach = (2 * take.size, 2 * take.size)
    for blade in range(3):
        turn = 120 * blade + 200 * cycles
        cv2.ellipse(pixels, (take.x, 100), reach, turn, 0, 55, take.colour, -1, cv2.LINE_AA)


def _play_hum(cycles: Times, take: Take) -> Times:
    buzz = sum(_tone(cycles, take, 180 * harmonic) / harmonic for harmonic in range(1, 7))
    return 0.1 * buzz * (1 + 0.3 * np.sin(18 * np.pi * cycles))


def _paint_confetti(pixels: Pixels, take: Take, cycles: float) -> None:
    pixels //= 4
    pieces = np.random.default_rng(take.x).integers(0, 256, (150, 5))
    for x, y, *colour in pieces.tolist():
        corner = (x * WIDTH // 256, int(y + 90 * cycles) % HEIGHT)
        cv2.drawMarker(pixels, corner, colour, cv2.MARKER_STAR, 14, 2)


def _play_siren(cycles: Times, take: Take) -> Times:
    return 0.3 * np.sign(_tone(cycles + 0.05 * np.sin(2 * np.pi * cycles), take, 900))


KNOWN = {
    "bouncing": Activity(_paint_ball, _play_thuds),
    "spinning": Activity(_paint_fan, _play_hum),
    "swinging": Activity(_paint_pendulum, _play_ticks),
}
UNSEEN = Activity(_paint_confetti, _play_siren)
