"""From labelled clips to a calibrated bundle."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import torch
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

import edgebayes
from edgebayes.bundle import Bundle, Modality, Trust, write_bundle
from edgebayes.bundle.inputs import MAX_WINDOW_SECONDS
from edgebayes.calibration import HeldOut, fit_calibration
from edgebayes.dataset import Example, Table, list_clips, tabulate, with_evidence
from edgebayes.errors import InputError
from edgebayes.files import StrPath, check_writable
from edgebayes.progress import Reporter
from edgebayes_export.backbones.pretrained import DEFAULT_AUDIO_BACKBONE, DEFAULT_VIDEO_BACKBONE
from edgebayes_export.backbones.settings import ModelChoice, Pretrained
from edgebayes_export.compression import summarise_report
from edgebayes_export.training.fitting import BAYESIAN_METHODS, Method
from edgebayes_export.training.scaling import feature_scale
from edgebayes_export.training.selection import select_head
from edgebayes_export.training.sensors import Sensors, observe_with_backbones, survey_clips
from edgebayes_export.training.tuning import split_backbones, try_tuning

_FEWEST_CLIPS = 2
_MOST_LABELS_FOR_ONE_THREAD = 64


def train(
    clips: StrPath,
    output: StrPath,
    *,
    method: Method = "variational",
    pack: bool | None = None,
    video_backbone: ModelChoice | None = DEFAULT_VIDEO_BACKBONE,
    audio_backbone: ModelChoice | None = DEFAULT_AUDIO_BACKBONE,
    window: float | None = None,
    fine_tune: int = 0,
    seed: int = 0,
    quiet: bool = False,
) -> Bundle:
    """Train on `clips`, a folder for each label or a CSV file, and write the bundle to `output`.

    The backbones, which may be anything that `Pretrained` names, stay frozen; None leaves that
    sensor out. `window` is in seconds, by default about 3 or as much as most clips fill.
    `fine_tune` also trains so many last blocks of each timm or Whisper backbone, and keeps those
    that then do better on held-out groups. The bundle's `provenance` reports what was chosen and
    measured.

    `pack` stores a Bayesian head in a few bits a weight, which is the default for "lwta".
    """
    pack = method == "lwta" if pack is None else pack
    _check_settings(method, pack, window, fine_tune, seed)
    check_writable(output)
    reporter = Reporter(quiet)
    examples = list_clips(clips)
    labels = tuple(dict.fromkeys(example.label for example in examples))
    _check_labels(labels, examples)

    video, audio = (
        None if it is None else Pretrained.of(it) for it in (video_backbone, audio_backbone)
    )
    survey = survey_clips(examples, video, audio, reporter)
    splits = split_backbones(survey.video, survey.audio, fine_tune) if fine_tune else {}
    sensors = observe_with_backbones(survey, window, reporter)
    observed = with_evidence(sensors.observed, reporter)
    _check_labels(labels, [clip.example for clip in observed])
    table = tabulate(observed, labels, reporter, seed)
    reporter.note(f"{len(observed)} clips of {len(labels)} labels, {len(table.labels)} windows.")

    backbones = {"video": str(video), "audio": str(audio)}
    provenance = {
        "edgebayes": edgebayes.__version__,
        "method": method,
        "seed": seed,
        "clips": len(observed),
        "backbones": {name: backbones[name] for name in table.columns},
    }
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        with _threads_for(labels):
            bundle, held_out = _fit_heads(
                labels, sensors, table, method, pack, provenance, reporter
            )
        if splits:
            usable = dataclasses.replace(sensors, observed=observed)
            bundle, table, held_out = try_tuning(bundle, table, held_out, usable, splits, reporter)
        bundle = fit_calibration(bundle, table, held_out, reporter)
    bundle = replace(bundle, trained_on=np.array([clip.digest for clip in observed], np.uint64))
    write_bundle(bundle, output)
    return bundle


@contextmanager
def _threads_for(labels: Sequence[str]) -> Iterator[None]:
    """A small head gains nothing from threads, and on a busy machine they spin for minutes."""
    before = torch.get_num_threads()
    threads = 1 if len(labels) <= _MOST_LABELS_FOR_ONE_THREAD else before
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _fit_heads(
    labels: tuple[str, ...],
    sensors: Sensors,
    table: Table,
    method: Method,
    pack: bool,
    provenance: dict[str, Any],
    reporter: Reporter,
) -> tuple[Bundle, dict[str, HeldOut]]:
    modalities, held_out = {}, {}
    heads: dict[str, dict[str, Any]] = {}
    for name, column in table.columns.items():
        seen = np.unique(table.labels[column.rows])
        if len(seen) < 2 or len(np.unique(table.folds[column.rows])) < 2:
            reporter.warn(f"Too few labels or groups have {name} to learn from, so it is left out.")
            continue
        spec, backbone = sensors.backbones[name]
        scale = feature_scale(spec, table, column)
        selected = select_head(name, table, scale, method, pack, reporter)
        blind_to = tuple(np.setdiff1d(np.arange(len(labels)), seen).tolist())
        modalities[name] = Modality(spec, selected.head, backbone, Trust(blind_to=blind_to))
        held_out[name] = selected.held_out
        heads[name] = {
            "kl_weight": selected.kl_weight,
            "negative_log_likelihood": selected.fit.negative_log_likelihood,
            "kl": selected.fit.kl,
        }
        reporter.note(
            f"{name}: negative log-likelihood {selected.fit.negative_log_likelihood:.3f} and "
            f"KL {selected.fit.kl:.3f} nats a clip, at a KL weight of {selected.kl_weight:g}."
        )
        if selected.compression:
            heads[name]["compression"] = selected.compression
            reporter.note(f"{name}: {summarise_report(selected.compression)}")
    for index, label in enumerate(labels):
        if all(index in modality.trust.blind_to for modality in modalities.values()):
            raise InputError(f"No sensor has usable clips of both {label!r} and another label.")

    bundle = Bundle(labels, modalities, sensors.windowing, provenance=provenance | {"heads": heads})
    return bundle, held_out


def _check_settings(
    method: str, pack: bool, window: float | None, fine_tune: int, seed: int
) -> None:
    if method not in get_args(Method):
        raise InputError(f"method must be one of {get_args(Method)}, got {method!r}.")
    if pack and method not in BAYESIAN_METHODS:
        raise InputError(f"Packing needs the variances of {BAYESIAN_METHODS}, got {method!r}.")
    if window is not None and not 0.25 <= window <= MAX_WINDOW_SECONDS:
        raise InputError(f"window must be 0.25 to {MAX_WINDOW_SECONDS:g} seconds, got {window}.")
    if type(fine_tune) is not int or fine_tune < 0:
        raise InputError(f"fine_tune must be a number of blocks, 0 or more, got {fine_tune!r}.")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be from 0 to {2**32 - 1}, got {seed}.")


def _check_labels(labels: Sequence[str], usable: Sequence[Example]) -> None:
    if len(labels) < 2:
        raise InputError(f"Training needs at least two labels, and there is only {labels[0]!r}.")
    counts = Counter(example.label for example in usable)
    for label in labels:
        if counts[label] < _FEWEST_CLIPS:
            raise InputError(
                f"The label {label!r} needs at least {_FEWEST_CLIPS} usable clips, "
                f"and has {counts[label]}."
            )
