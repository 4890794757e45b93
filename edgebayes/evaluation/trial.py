"""Puts clips before a model, healthy and degraded, and keeps its answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from edgebayes.bundle import Rule
from edgebayes.dataset import (
    Example,
    Observed,
    files_under,
    list_clips,
    observe_clips,
    was_trained_on,
)
from edgebayes.errors import InputError, MediaError
from edgebayes.evaluation.answers import Answers, Jury, View
from edgebayes.evaluation.degradations import CAMERA, DEAD, MICROPHONE, DegradedExtractor, affected
from edgebayes.features import Window
from edgebayes.files import StrPath
from edgebayes.fusion import Evidence
from edgebayes.progress import Reporter
from edgebayes.runtime import Model


@dataclass(frozen=True)
class Impaired:
    """The answers with a sensor degraded, and those of the `healthy` modalities on their own."""

    answers: Answers
    healthy: tuple[str, ...]
    healthy_alone: Answers | None
    all_dead: bool


@dataclass(frozen=True)
class Trial:
    """The answers on the `examples` that could be read. `overall` is by the model's own rule."""

    examples: list[Example]
    unreadable: int
    trained_on: int
    overall: Answers
    rules: dict[Rule, Answers]
    modalities: dict[str, Answers]
    degraded: dict[str, Impaired]


def list_unknown_clips(clips: StrPath) -> list[Example]:
    """As `list_clips`, except that a folder needs no subfolders for labels."""
    root = Path(clips)
    if not root.is_dir():
        return list_clips(root)
    examples = []
    for path in files_under(root):
        folders = path.relative_to(root).parts[:-1]
        label, group = folders[0] if folders else "", folders[1] if folders[1:] else str(path)
        examples.append(Example(path, label, group))
    if not examples:
        raise InputError(f"There are no clips in {root}.")
    return examples


class Examiner:
    """Holds trials of one model, whose own fusion rule is `rule`."""

    def __init__(self, model: Model, rule: Rule, jury: Jury, reporter: Reporter) -> None:
        self._model = model
        self._rule = rule
        self._jury = jury
        self._reporter = reporter
        self._names = frozenset(model.modalities)

    def examine(self, truth: Mapping[Example, int], degrade: bool = False) -> Trial:
        """Answer each example, which `truth` maps to the index of its label."""
        model, rule = self._model, self._rule
        rules = get_args(Rule) if len(self._names) > 1 else (rule,)
        alone = {name: View(rule, self._names - {name}) for name in model.modalities}
        sensors = {kind: affected(model.bundle, kind) for kind in (*CAMERA, *MICROPHONE)}
        sensors = {kind: names for kind, names in sensors.items() if names and degrade}
        cases: dict[tuple[str, ...], frozenset[str]] = {(kind,): sensors[kind] for kind in sensors}
        if sensors.keys() >= set(DEAD):
            cases[DEAD] = frozenset().union(*sensors.values())

        views = [*map(View, rules), *alone.values(), *(View(rule, it) for it in cases.values())]
        observed = observe_clips(model.extractor, list(truth), self._reporter, dense=False)
        clips, answers = self._answer(observed, truth, list(dict.fromkeys(views)))

        spoiled = {kind: self._spoil(clips, kind, names) for kind, names in sensors.items()}
        degraded = {}
        for kinds, names in cases.items():
            damaged = clips
            for kind in kinds:
                damaged = _transplant(damaged, spoiled[kind], sensors[kind])
            healthy = tuple(name for name in model.modalities if name not in names)
            degraded[" and ".join(kinds)] = Impaired(
                self._answer(damaged, truth, [View(rule)])[1][View(rule)],
                healthy,
                answers[View(rule, names)] if healthy else None,
                all_dead=not healthy and set(kinds) <= set(DEAD),
            )
        return Trial(
            [clip.example for clip in clips],
            len(truth) - len(clips),
            sum(was_trained_on(model.bundle, clip) for clip in clips),
            answers[View(rule)],
            {each: answers[View(each)] for each in rules},
            {name: answers[view] for name, view in alone.items()},
            degraded,
        )

    def _answer(
        self, clips: Sequence[Observed], truth: Mapping[Example, int], views: Sequence[View]
    ) -> tuple[list[Observed], dict[View, Answers]]:
        """The clips that the heads accept, and the answers on them."""
        accepted, rows = [], []
        for clip in clips:
            try:
                rows.append(self._jury.hear(clip.windows))
                accepted.append(clip)
            except InputError as error:
                cause = str(error).rstrip(".")
                self._reporter.warn(f"Cannot use {clip.example.path}: {cause}. It is left out.")
        if not accepted:
            first = next(iter(truth)).path
            raise InputError(f"None of the {len(truth)} clips, from {first} on, can be used.")
        labels, evidence = np.array([truth[it.example] for it in accepted]), Evidence.stack(rows)
        return accepted, {view: self._jury.judge(evidence, view, labels) for view in views}

    def _spoil(self, clips: Sequence[Observed], kind: str, names: frozenset[str]) -> list[Observed]:
        extractor = DegradedExtractor(self._model.extractor, kind, names)
        examples = [clip.example for clip in clips]
        title = f"Features, {kind}"
        spoiled = observe_clips(extractor, examples, self._reporter, dense=False, title=title)
        if [clip.digest for clip in spoiled] != [clip.digest for clip in clips]:
            raise MediaError("Some clips changed while they were being evaluated. Run it again.")
        return spoiled


def _transplant(
    clips: Sequence[Observed], donors: Sequence[Observed], names: frozenset[str]
) -> list[Observed]:
    """`clips` with the observations of the modalities `names` taken from `donors`."""

    def merge(window: Window, donor: Window) -> Window:
        taken = {name: donor.observations[name] for name in names}
        return replace(window, observations={**window.observations, **taken})

    return [
        replace(clip, windows=list(map(merge, clip.windows, donor.windows)))
        for clip, donor in zip(clips, donors, strict=True)
    ]
