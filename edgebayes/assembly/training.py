"""From labelled files of sequences to a calibrated bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from sklearn.pipeline import Pipeline

from edgebayes.assembly.classifiers import Rates, bundle_classifiers, check_timing
from edgebayes.bundle import Bundle, write_bundle
from edgebayes.bundle.sequence import Doubles
from edgebayes.dataset import Example, list_clips
from edgebayes.dataset.observing import file_digest
from edgebayes.errors import InputError, MediaError
from edgebayes.files import StrPath, check_writable
from edgebayes.progress import Reporter
from edgebayes.sequence.batch import as_frames
from edgebayes.sequence.classifier import SequenceClassifier
from edgebayes.sequence.files import SEQUENCE_SUFFIXES, Recording, read_recordings
from edgebayes.sequence.layouts import LAYOUTS
from edgebayes.sequence.skeleton_features import SkeletonFeatures

_FEWEST_SEQUENCES = 2


@dataclass(frozen=True)
class _Form:
    """What a modality's files look like: a frame's shape, and the names of its columns."""

    shape: tuple[int, ...]
    columns: tuple[str, ...] | None

    @property
    def channels(self) -> int:
        return int(np.prod(self.shape))


def holds_sequences(clips: StrPath) -> bool:
    """Whether most of the files that a folder or a CSV file lists are sequences."""
    kinds = [example.path.suffix.lower() in SEQUENCE_SUFFIXES for example in list_clips(clips)]
    return 2 * sum(kinds) > len(kinds)


def train_sequences(
    clips: StrPath,
    output: StrPath,
    *,
    name: str = "sequence",
    skeleton: str | None = None,
    rate: Rates = None,
    window: float | None = None,
    quiet: bool = False,
    **options: Any,
) -> Bundle:
    """Train on `clips`, a folder for each label or a CSV file, and write the bundle to `output`.

    A `.npy` or `.csv` file is one sequence of the modality `name`, and an `.npz` file holds one
    for each modality. `skeleton` names the layout of joints, which arrays of shape (frames,
    joints, coordinates) do not need. `options` go to `SequenceClassifier`, and
    `bundle_classifiers` explains the rest.
    """
    check_writable(output)
    if skeleton is not None and skeleton not in LAYOUTS:
        raise InputError(f"skeleton must be one of {list(LAYOUTS)}, got {skeleton!r}.")
    reporter = Reporter(quiet)
    listed = list_clips(clips)
    forms, usable = _read(listed, name, reporter)
    _check_counts(listed, usable, list(forms))
    check_timing(list(forms), rate, window)
    examples = list(usable)
    labels = [example.label for example in examples]
    reporter.note(f"{len(examples)} sequences of {len(set(labels))} labels.")

    steps = {modality: _skeleton_step(form, skeleton) for modality, form in forms.items()}
    if skeleton and not any(steps.values()):
        widths = " and ".join(str(form.channels) for form in forms.values())
        raise InputError(
            f"{skeleton} has {LAYOUTS[skeleton].joints} joints of 2 or 3 coordinates, "
            f"but the frames have {widths} values."
        )
    groups = [example.group for example in examples]
    fitted = {}
    for modality, form in reporter.track(forms.items(), "Training", len(forms)):
        absent = np.empty((0, form.channels))
        sequences = [usable[example].get(modality, absent) for example in examples]
        first = [("skeleton", step)] if (step := steps[modality]) else []
        if step:
            reporter.note(f"{modality}: a skeleton in the layout {step.layout}.")
        fitted[modality] = Pipeline([*first, ("model", SequenceClassifier(**options))]).fit(
            sequences, labels, model__groups=None if len(set(groups)) == len(groups) else groups
        )

    bundle = bundle_classifiers(fitted, rate, window, quiet=quiet)
    modalities = {
        modality: replace(it, input=replace(it.input, columns=forms[modality].columns))
        for modality, it in bundle.modalities.items()
    }
    digests = np.array([file_digest(example.path) for example in examples], np.uint64)
    bundle = replace(bundle, modalities=modalities, trained_on=digests)
    write_bundle(bundle, output)
    return bundle


def _read(
    examples: Sequence[Example], name: str, reporter: Reporter
) -> tuple[dict[str, _Form], dict[Example, dict[str, Doubles]]]:
    """Each modality's usual form, and the files that fit it. The others are named and left out."""
    files: dict[Example, dict[str, Recording]] = {}
    for example in reporter.track(examples, "Reading", len(examples)):
        try:
            recordings = read_recordings(example.path, name)
            files[example] = {key: it for key, it in recordings.items() if it.frames.ndim}
        except MediaError as error:
            reporter.warn(f"{error} It is left out.")
    votes = Counter(
        (modality, _Form(recording.frames.shape[1:], recording.columns))
        for recordings in files.values()
        for modality, recording in recordings.items()
    )
    forms = dict(sorted(dict(vote for vote, _ in reversed(votes.most_common())).items()))

    usable = {}
    for example, recordings in files.items():
        try:
            frames = {
                key: as_frames(
                    it.arranged(forms[key].columns, forms[key].channels), forms[key].channels, key
                )
                for key, it in recordings.items()
            }
            if all(np.isnan(sequence).all() for sequence in frames.values()):
                raise InputError("it has no observed value")
            usable[example] = frames
        except InputError as error:
            reporter.warn(f"Cannot use {example.path}: {str(error).rstrip('.')}. It is left out.")
    return forms, usable


def _check_counts(
    listed: Sequence[Example], usable: dict[Example, dict[str, Doubles]], modalities: list[str]
) -> None:
    counts = Counter((example.label, name) for example, it in usable.items() for name in it)
    for label in dict.fromkeys(example.label for example in listed):
        for name in modalities or ["sequence"]:
            if counts[label, name] < _FEWEST_SEQUENCES:
                raise InputError(
                    f"The label {label!r} needs at least {_FEWEST_SEQUENCES} usable files with "
                    f"{name}, and has {counts[label, name]}."
                )


def _skeleton_step(form: _Form, layout: str | None) -> SkeletonFeatures | None:
    if layout is None:
        usual = (name for name, it in LAYOUTS.items() if form.shape == (it.joints, it.coordinates))
        layout = next(usual, None)
    if layout is None:
        return None
    coordinates, rest = divmod(form.channels, LAYOUTS[layout].joints)
    return SkeletonFeatures(layout, coordinates) if coordinates in (2, 3) and not rest else None
