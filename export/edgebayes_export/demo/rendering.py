"""Films the made-up activities, with sensors that can fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgebayes.media import write_clip
from edgebayes_export.demo.activities import HEIGHT, KNOWN, WIDTH, Activity, Take, room

FPS = 12
SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class Shot:
    activity: Activity
    seconds: float
    lens_covered: bool = False
    microphone_dead: bool = False


def film(path: Path, shots: Sequence[Shot], random: np.random.Generator) -> None:
    """Write the shots, one after another, as a video with sound."""
    grain = random.integers(0, 6, (7, HEIGHT, WIDTH, 3), np.uint8)
    frames = 0
    with write_clip(path, size=(WIDTH, HEIGHT), sample_rate=SAMPLE_RATE) as writer:
        for shot in shots:
            take = Take.draw(random)
            backdrop = room(take)
            for index in range(round(shot.seconds * FPS)):
                pixels = backdrop.copy()
                shot.activity.paint(pixels, take, take.phase + take.tempo * index / FPS)
                if shot.lens_covered:
                    pixels[:] = 4
                noisy = np.asarray(cv2.add(pixels, grain[frames % len(grain)]), np.uint8)
                writer.add_frame(frames / FPS, noisy)
                frames += 1
            times = np.arange(round(shot.seconds * SAMPLE_RATE)) / SAMPLE_RATE
            sound = shot.activity.play(take.phase + take.tempo * times, take)
            sound *= random.uniform(0.5, 1)
            sound += random.normal(0, random.uniform(0.002, 0.008), len(sound))
            writer.add_sound((sound * (not shot.microphone_dead)).astype(np.float32))


def film_training_clips(folder: Path, clips_a_label: int, seed: int = 0) -> None:
    """Write clips of 4 s for each known activity, into a subfolder for each."""
    random = np.random.default_rng(seed)
    for label, activity in KNOWN.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(clips_a_label):
            film(folder / label / f"{index:02}.mp4", [Shot(activity, 4)], random)
