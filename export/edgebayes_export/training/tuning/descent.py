"""Trains a backbone's tail and its head together, under the head's ELBO."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from edgebayes.bundle import Dense
from edgebayes.progress import Reporter
from edgebayes_export.nn import elbo
from edgebayes_export.training.fitting import Fit, parameter_groups
from edgebayes_export.training.tuning.recording import Recipe, Recording
from edgebayes_export.training.tuning.splitting import Split

_BATCH = 16  # clips, with one window of each
_EPOCHS = 8
_STEPS = (80, 4000)
_TAIL_RATE = 1e-4
_HEAD_RATE = 1e-3
_INPUTS_A_PASS = 24  # a batch takes several passes, which bounds the memory for gradients


@dataclass(frozen=True)
class Lesson:
    """One clip's `windows`, and its label's index."""

    windows: list[Recipe]
    label: int


def descend(
    split: Split,
    recording: Recording,
    lessons: list[Lesson],
    projection: Dense,
    head: nn.Module,
    kl_weight: float,
    reporter: Reporter,
    title: str,
) -> Fit:
    """Change `head` and the tail of `split` in place. The `projection` between them is fixed."""
    device = next(split.parameters()).device
    weight, bias = (
        torch.from_numpy(it).to(device) for it in (projection.weight_mean, projection.bias_mean)
    )
    head.to(device).train()
    tail = [weights for weights in split.parameters() if weights.requires_grad]
    groups = [{"params": tail, "lr": _TAIL_RATE}, *parameter_groups(head, _HEAD_RATE)]
    optimiser = torch.optim.Adam(groups)
    steps = int(np.clip(_EPOCHS * len(lessons) / _BATCH, *_STEPS))
    # Adam's first steps move every weight by the full rate, so they are eased in.
    rates = [group["lr"] for group in optimiser.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, steps, pct_start=0.2, cycle_momentum=False
    )
    widest = max(len(window.inputs) for lesson in lessons for window in lesson.windows)
    losses = torch.zeros(steps, 2, device=device)
    for step in reporter.track(range(steps), title, steps):
        optimiser.zero_grad()
        for chosen in torch.randint(len(lessons), (_BATCH,)).split(_INPUTS_A_PASS // widest or 1):
            windows, labels = _draw(lessons[index] for index in chosen.tolist())
            logits = head(nn.functional.linear(recording.features(windows), weight, bias))
            terms = elbo(logits, torch.tensor(labels, device=device), head, len(lessons), kl_weight)
            share = len(chosen) / _BATCH
            (share * terms.loss).backward()
            likelihood = terms.negative_log_likelihood.detach()
            losses[step] += share * torch.stack([likelihood, terms.kl.detach().to(device)])
        nn.utils.clip_grad_norm_(tail, 1.0)
        optimiser.step()
        schedule.step()
    negative_log_likelihood, kl = losses[-steps // 10 :].mean(dim=0).tolist()
    return Fit(head.cpu().eval(), negative_log_likelihood, kl)


def _draw(lessons: Iterable[Lesson]) -> tuple[list[Recipe], list[int]]:
    windows, labels = [], []
    for lesson in lessons:
        windows.append(lesson.windows[int(torch.randint(len(lesson.windows), ()))])
        labels.append(lesson.label)
    return windows, labels
