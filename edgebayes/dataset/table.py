"""The windows of a labelled set as arrays, split into folds by group."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats
from edgebayes.dataset.listing import Example
from edgebayes.dataset.observing import Observed
from edgebayes.errors import InputError
from edgebayes.fusion.evidence import Indices
from edgebayes.progress import Reporter
from edgebayes.text import plain_spelling

FOLDS = 5
# Placing groups one by one takes 0.3 ms each, and clips without groups have no need of it.
_MOST_CLIPS_PLACED_SINGLY = 2000


@dataclass(frozen=True)
class Column:
    """One modality's `features` (n, F), and the table's `rows` (n,) that they belong to."""

    rows: Indices
    features: Floats


@dataclass(frozen=True)
class Table:
    """A row for each window with any evidence. Each array has one entry a row.

    The `weights` of a clip's windows add up to 1, so that totals count clips.
    """

    classes: int
    labels: Indices
    clips: Indices
    folds: Indices
    weights: NDArray[np.float64]
    columns: dict[str, Column]


def label_indices(examples: Sequence[Example], labels: Sequence[str]) -> Indices:
    """Each example's position in `labels`, which it may spell in another letter case."""
    loosely = {plain_spelling(label): index for index, label in enumerate(labels)}
    exactly = {label: index for index, label in enumerate(labels)}
    found = [exactly.get(it.label, loosely.get(plain_spelling(it.label))) for it in examples]
    if None in found:
        stranger = examples[found.index(None)].label
        raise InputError(f"The model has no label {stranger!r}. Its labels: {', '.join(labels)}.")
    return np.array(found, np.intp)


def with_evidence(observed: Sequence[Observed], reporter: Reporter) -> list[Observed]:
    """The clips in which some sensor worked. The others are named."""
    kept = []
    for clip in observed:
        if any(it.features is not None for w in clip.windows for it in w.observations.values()):
            kept.append(clip)
        else:
            faults = {f"{n} {it.fault}" for w in clip.windows for n, it in w.observations.items()}
            causes = ", ".join(sorted(faults))
            reporter.warn(f"{clip.example.path} holds no evidence ({causes}). It is left out.")
    return kept


def tabulate(
    observed: Sequence[Observed], labels: Sequence[str], reporter: Reporter, seed: int = 0
) -> Table:
    """Stack the windows of clips that hold evidence."""
    clip_labels = label_indices([clip.example for clip in observed], labels)
    clip_folds = _assign_folds(clip_labels, _groups(observed, reporter), seed)
    clips: list[int] = []
    cells: dict[str, dict[int, Floats]] = defaultdict(dict)
    for index, clip in enumerate(observed):
        rows = [
            {name: it.features for name, it in w.observations.items() if it.features is not None}
            for w in clip.windows
        ]
        for row in filter(None, rows):
            for name, features in row.items():
                cells[name][len(clips)] = features
            clips.append(index)
    owner = np.array(clips)
    columns = {
        name: Column(np.array(list(cells[name])), np.stack(list(cells[name].values())))
        for name in observed[0].windows[0].observations
        if name in cells
    }
    weights = 1 / np.bincount(owner)[owner]
    return Table(len(labels), clip_labels[owner], owner, clip_folds[owner], weights, columns)


def _groups(observed: Sequence[Observed], reporter: Reporter) -> list[str]:
    """Each clip's group. Groups that hold copies of one file are one, or the copy would be tested
    on what was learnt from the original."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and evaluation needs no folds

    linked = DisjointSet(clip.example.group for clip in observed)
    originals: dict[int, Example] = {}
    groups: dict[str, set[str]] = defaultdict(set)
    for clip in observed:
        original = originals.setdefault(clip.digest, clip.example)
        linked.merge(original.group, clip.example.group)
        if original.label != clip.example.label:
            reporter.warn(f"{clip.example.path} is a copy of {original.path} under another label.")
    for clip in observed:
        groups[clip.example.label].add(linked[clip.example.group])

    clips = Counter(clip.example.label for clip in observed)
    lone = {label for label in groups if len(groups[label]) == 1 and clips[label] > 1}
    if lone:
        reporter.warn(
            f"Each of these labels has one group only, so it is split by takes and its calibration "
            f"is optimistic: {', '.join(sorted(lone))}. Record it again at another time or place."
        )
    examples = (clip.example for clip in observed)
    return [str(it.path) if it.label in lone else linked[it.group] for it in examples]


def _assign_folds(labels: Indices, groups: list[str], seed: int) -> Indices:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    count = min(FOLDS, len(set(groups)), int(np.bincount(labels).max()))
    if count < 2:
        return np.arange(len(labels)) % FOLDS  # every clip is a class of its own
    # Numbered in order of appearance, so the folds do not depend on where the files are kept.
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    is_simple = len(numbers) == len(groups) > _MOST_CLIPS_PLACED_SINGLY
    kind = StratifiedKFold if is_simple else StratifiedGroupKFold
    splitter = kind(count, shuffle=True, random_state=seed)
    folds = np.zeros(len(labels), np.intp)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of small classes, groups
        splits = splitter.split(labels, labels, [numbers[group] for group in groups])
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return folds
