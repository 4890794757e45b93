"""Looks at the clips, to decide which sensors a model gets and how long its window is."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from edgebayes.bundle import Graph, Input, VideoInput, Windowing
from edgebayes.dataset import Example, Observed, observe_clips
from edgebayes.errors import InputError, MediaError
from edgebayes.features import Extractor
from edgebayes.media import Contents, probe
from edgebayes.progress import Reporter
from edgebayes_export.backbones.fitting import fit_audio, fit_video, sound_seconds
from edgebayes_export.backbones.pretrained import audio_backbone, video_backbone
from edgebayes_export.backbones.reading import read_network
from edgebayes_export.backbones.settings import Pretrained

_LONGEST_WINDOW = 3
_HOP = 0.5
_STILL_SHARE = 0.2  # of a label's clips; that many are still scenes, not a frozen camera


@dataclass(frozen=True)
class Sensors:
    """Each modality's input and backbone, and the clips as they see them."""

    backbones: dict[str, tuple[Input, Graph | None]]
    windowing: Windowing
    observed: list[Observed]


@dataclass(frozen=True)
class Survey:
    """What each readable clip holds, and the chosen backbones that have a track to work on."""

    contents: dict[Example, Contents]
    video: Pretrained | None
    audio: Pretrained | None


def survey_clips(
    examples: Sequence[Example],
    video: Pretrained | None,
    audio: Pretrained | None,
    reporter: Reporter,
) -> Survey:
    """This decodes nothing, so it is quick."""
    contents = _probe_all(examples, reporter)
    video = video if any(it.has_video for it in contents.values()) else None
    audio = audio if any(it.has_sound for it in contents.values()) else None
    if not video and not audio:
        raise InputError("None of the clips has a track that the chosen backbones take.")
    return Survey(contents, video, audio)


def observe_with_backbones(survey: Survey, window: float | None, reporter: Reporter) -> Sensors:
    """Fetch the backbones, and compute the features of the clips."""
    contents, video, audio = survey.contents, survey.video, survey.audio
    backbones, windowing = _open(video, audio, window, list(contents.values()), reporter)

    observed = observe_clips(Extractor(backbones, windowing), list(contents), reporter)
    if _shows_still_scenes(observed):
        reporter.note("Some activities are motionless, so a still picture is no fault.")
        spec, graph = backbones["video"]
        assert isinstance(spec, VideoInput)
        backbones["video"] = replace(spec, expects_motion=False), graph
        readable = [clip.example for clip in observed]
        observed = observe_clips(Extractor(backbones, windowing), readable, reporter)
    return Sensors(backbones, windowing, observed)


def _open(
    video: Pretrained | None,
    audio: Pretrained | None,
    window: float | None,
    contents: Sequence[Contents],
    reporter: Reporter,
) -> tuple[dict[str, tuple[Input, Graph | None]], Windowing]:
    seer, listener = (
        read_network(it) if it and not it.is_bare_hub_name else None for it in (video, audio)
    )
    if window is None:
        window = _typical_window(contents)
        if tile := listener and sound_seconds(listener):
            window = tile * max(1, round(window / tile))
    windowing = Windowing(window, min(_HOP, window))
    backbones: dict[str, tuple[Input, Graph | None]] = {}
    if video:
        reporter.note(f"Video backbone: {video}")
        backbones["video"] = (
            fit_video(seer, window, pooled=True)[:2] if seer else video_backbone(str(video), window)
        )
    if audio:
        reporter.note(f"Audio backbone: {audio}")
        backbones["audio"] = (
            fit_audio(listener, window)[:2] if listener else audio_backbone(str(audio), window)
        )
    return backbones, windowing


def _probe_all(examples: Sequence[Example], reporter: Reporter) -> dict[Example, Contents]:
    contents, errors = {}, []
    for example in examples:
        try:
            contents[example] = probe(example.path)
        except MediaError as error:
            errors.append(error)
    if not contents:
        raise InputError(f"None of the {len(examples)} clips can be read. {errors[0]}")
    for unreadable in errors:
        reporter.warn(f"{unreadable} It is left out.")
    return contents


def _typical_window(contents: Sequence[Contents]) -> float:
    """Whole seconds that most clips can fill."""
    durations = [it.duration for it in contents if it.duration] or [_LONGEST_WINDOW]
    return float(min(max(int(statistics.median(durations) + 0.1), 1), _LONGEST_WINDOW))


def _shows_still_scenes(observed: Sequence[Observed]) -> bool:
    def is_still(clip: Observed) -> bool:
        faults = [[it.fault for it in window.observations.values()] for window in clip.windows]
        return 2 * sum("frozen" in row for row in faults) >= len(faults)

    clips = Counter(clip.example.label for clip in observed)
    still = Counter(clip.example.label for clip in observed if is_still(clip))
    return any(count >= max(2, _STILL_SHARE * clips[label]) for label, count in still.items())
