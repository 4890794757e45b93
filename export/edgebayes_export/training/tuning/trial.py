"""Tunes each modality on all folds but one, and keeps it if that fold shows it to be better."""

import dataclasses
import math
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from edgebayes.bundle import Bundle, Floats, Modality, PackedHead
from edgebayes.calibration import SAMPLES, HeldOut
from edgebayes.dataset import Column, Example, Table, observe_clips, tabulate
from edgebayes.errors import ExportError, InputError
from edgebayes.features import Extractor
from edgebayes.files import cache_folder
from edgebayes.fusion.evidence import Flags, Indices
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes.progress import Reporter
from edgebayes_export.backbones.pretrained import convert
from edgebayes_export.training.fitting import Fit, Rows, finish, fit_head, principal_components
from edgebayes_export.training.sensors import Sensors
from edgebayes_export.training.tuning.descent import Lesson, descend
from edgebayes_export.training.tuning.recording import Recording
from edgebayes_export.training.tuning.splitting import Split
from edgebayes_export.training.tuning.verdict import Verdict, compare


def try_tuning(
    bundle: Bundle,
    table: Table,
    held_out: Mapping[str, HeldOut],
    sensors: Sensors,
    splits: Mapping[str, Split],
    reporter: Reporter,
) -> tuple[Bundle, Table, dict[str, HeldOut]]:
    """From a frozen `bundle` and what would calibrate it, to the same three after tuning.

    The table is that of `sensors`. Once a tuned backbone is kept, only the fold that was spared
    may calibrate: the logits are those of its rows, and all other rows have a weight of 0.
    """
    spared = _fold_to_spare(table, held_out)
    if spared is None:
        reporter.warn("Too few groups to judge fine-tuning on, so the backbones stay frozen.")
        return bundle, table, dict(held_out)
    trial = _Trial(bundle, table, sensors, spared, reporter)
    frozen = {
        name: HeldOut(it.rows[spared[it.rows]], it.logits[spared[it.rows]], it.scale)
        for name, it in held_out.items()
    }
    candidates, fits = {}, {}
    for name in bundle.modalities:
        try:
            candidates[name], fits[name] = trial.tune(name, splits[name], frozen[name].scale)
        except (ExportError, OSError) as error:  # a full disk must not cost the frozen model too
            reporter.warn(f"{name} stays frozen, as tuning failed: {error}")

    columns = trial.observe(candidates, np.flatnonzero(spared), "Features, held out")
    kept, scored, heads = {}, dict(frozen), dict(bundle.provenance["heads"])
    findings: dict[str, Any] = {}
    for name, candidate in candidates.items():
        column, rows = columns[name], frozen[name].rows
        features = column.features[np.searchsorted(column.rows, rows)]
        logits = open_engine(candidate.head, Sampling(SAMPLES)).logits(features).copy()
        verdict = trial.judge(name, frozen[name], logits)
        terms = {"negative_log_likelihood": fits[name].negative_log_likelihood, "kl": fits[name].kl}
        findings[name] = {"blocks": splits[name].blocks, "device": trial.device} | terms
        findings[name] |= {"held_out_clips": len(np.unique(table.clips[rows]))}
        findings[name] |= dataclasses.asdict(verdict)
        if verdict.kept:
            kept[name], heads[name] = candidate, heads[name] | terms
            heads[name].pop("compression", None)  # it was measured on the frozen head
            scored[name] = dataclasses.replace(frozen[name], logits=logits)

    provenance = bundle.provenance | {"heads": heads, "fine_tuning": findings}
    bundle = replace(bundle, modalities=bundle.modalities | kept, provenance=provenance)
    if not kept:
        return bundle, table, dict(held_out)
    columns = trial.observe(kept, np.arange(len(spared)), "Features, tuned")
    table = dataclasses.replace(table, columns=columns, weights=table.weights * spared)
    return bundle, table, scored


@dataclasses.dataclass(frozen=True)
class _Trial:
    """A frozen `bundle`, the `table` of its `sensors`, and the rows `spared` the tuning."""

    bundle: Bundle
    table: Table
    sensors: Sensors
    spared: Flags
    reporter: Reporter
    device: str = dataclasses.field(
        default_factory=lambda: "cuda" if torch.cuda.is_available() else "cpu"
    )

    def tune(self, name: str, split: Split, scale: Floats) -> tuple[Modality, Fit]:
        """The tuned modality. Even the head that it starts from never sees the spared rows."""
        table, modality = self.table, self.bundle.modalities[name]
        provenance = self.bundle.provenance
        assert modality.backbone
        own = table.columns[name].rows
        rows = Rows.of(table, name)[np.flatnonzero(~self.spared[own])]
        kl_weight = provenance["heads"][name]["kl_weight"]
        projection = principal_components(rows, scale, provenance["method"])
        head = fit_head(rows, projection, provenance["method"], kl_weight).module

        labels = dict(zip(table.clips[own[~self.spared[own]]], rows.labels.tolist(), strict=True))
        # Not the system's temporary folder, which is often kept in memory.
        with tempfile.TemporaryFile(dir=cache_folder("activations")) as file:
            split.to(self.device)
            recording = Recording(
                split, modality.input, modality.backbone, self.sensors.windowing, file
            )
            lessons = [
                Lesson(windows, labels[clip])
                for clip in self.reporter.track(labels, f"Frozen blocks, {name}", len(labels))
                if (windows := recording.add(self._example(clip)))
            ]
            title = f"Fine-tuning {name} on {self.device.upper()}"
            fit = descend(
                split, recording, lessons, projection, head, kl_weight, self.reporter, title
            )
        if not math.isfinite(fit.negative_log_likelihood):
            raise ExportError("The loss diverged. Try fewer blocks.")
        self.reporter.note(
            f"{name}, tuned: negative log-likelihood {fit.negative_log_likelihood:.3f} and "
            f"KL {fit.kl:.3f} nats a clip."
        )
        backbone = convert(split.name, split.cpu().whole, recording.example, half_weights=True)
        tuned, _ = finish(
            projection, fit.module, rows.features, isinstance(modality.head, PackedHead)
        )
        return replace(modality, backbone=backbone, head=tuned), fit

    def observe(
        self, tuned: Mapping[str, Modality], rows: Indices, title: str
    ) -> dict[str, Column]:
        """The columns for `rows`, which make up whole clips, as the runtime computes them."""
        backbones = {name: (it.input, it.backbone) for name, it in tuned.items()}
        # The folds are settled, and real groups would only repeat the warnings about them.
        examples = [
            dataclasses.replace(self._example(clip), group=str(clip))
            for clip in np.unique(self.table.clips[rows])
        ]
        extractor = Extractor(self.sensors.backbones | backbones, self.sensors.windowing)
        observed = observe_clips(extractor, examples, self.reporter, title=title)
        again = tabulate(observed, self.bundle.labels, self.reporter)
        if len(again.labels) != len(rows):
            raise InputError("Some clips were changed or removed during training.")
        return {name: Column(rows[it.rows], it.features) for name, it in again.columns.items()}

    def judge(self, name: str, frozen: HeldOut, logits: Floats) -> Verdict:
        table = self.table
        rows = Rows.of(table, name)[np.searchsorted(table.columns[name].rows, frozen.rows)]
        clips = table.clips[frozen.rows]
        takes = [(self._example(clip).label, self._example(clip).group) for clip in clips]
        groups = np.unique(takes, axis=0, return_inverse=True)[1].ravel()
        verdict = compare(frozen.logits, logits, rows, groups)
        scores = (
            f"on {len(set(clips))} held-out clips, frozen {verdict.frozen}, tuned {verdict.tuned}"
        )
        if verdict.kept:
            self.reporter.note(f"{name} keeps the tuned backbone: {scores}.")
        else:
            self.reporter.warn(f"{name} stays frozen, as tuning was not clearly better: {scores}.")
        return verdict

    def _example(self, clip: int) -> Example:
        return self.sensors.observed[clip].example


def _fold_to_spare(table: Table, held_out: Mapping[str, HeldOut]) -> Flags | None:
    """The rows of the largest fold that has every modality and takes no label away from one."""

    def can_spare(spared: Flags, name: str) -> bool:
        rows = table.columns[name].rows
        left = table.labels[rows[~spared[rows]]]
        return bool(spared[held_out[name].rows].any() and np.isin(table.labels[rows], left).all())

    folds = (table.folds == fold for fold in np.unique(table.folds))
    usable = [fold for fold in folds if all(can_spare(fold, name) for name in held_out)]
    return max(usable, key=lambda fold: len(np.unique(table.clips[fold])), default=None)
