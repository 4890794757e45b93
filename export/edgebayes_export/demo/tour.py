"""Renders clips, trains on them, and streams a scene in which things go wrong."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgebayes
from edgebayes.display import annotate_clip
from edgebayes.files import StrPath
from edgebayes_export.demo.activities import KNOWN, UNSEEN
from edgebayes_export.demo.rendering import Shot, film, film_training_clips
from edgebayes_export.training import train

_CLIPS_A_LABEL = 12
_SHOT_SECONDS = 5
SCENE = {
    "a ball bounces": Shot(KNOWN["bouncing"], _SHOT_SECONDS),
    "a pendulum swings; the lens is covered": Shot(
        KNOWN["swinging"], _SHOT_SECONDS, lens_covered=True
    ),
    "a fan spins; the microphone is dead": Shot(
        KNOWN["spinning"], _SHOT_SECONDS, microphone_dead=True
    ),
    "confetti and a siren, never seen in training": Shot(UNSEEN, _SHOT_SECONDS),
    "both sensors are dead": Shot(KNOWN["bouncing"], _SHOT_SECONDS, True, True),
}


@dataclass(frozen=True)
class Tour:
    """The files left behind, and the predictions for the windows that lie within each shot."""

    bundle: Path
    video: Path
    timeline: dict[str, list[edgebayes.Prediction]]


def run_tour(output: StrPath) -> Tour:
    """Take the tour, leaving a bundle, the scene and its annotated copy in the folder `output`."""
    Path(output).mkdir(parents=True, exist_ok=True)
    bundle, video = Path(output, "demo.ebm"), Path(output, "demo.mp4")
    with tempfile.TemporaryDirectory() as clips:
        film_training_clips(Path(clips), _CLIPS_A_LABEL)
        train(clips, bundle)
    scene = Path(output, "scene.mp4")
    film(scene, list(SCENE.values()), np.random.default_rng(1))
    predictions = list(edgebayes.load(bundle).stream(scene))
    annotate_clip(scene, predictions, video)

    def within(shot: int, prediction: edgebayes.Prediction) -> bool:
        assert prediction.start is not None and prediction.end is not None
        begins = shot * _SHOT_SECONDS
        return begins < prediction.start and prediction.end <= begins + _SHOT_SECONDS

    timeline = {
        story: [prediction for prediction in predictions if within(shot, prediction)]
        for shot, story in enumerate(SCENE)
    }
    return Tour(bundle, video, timeline)
