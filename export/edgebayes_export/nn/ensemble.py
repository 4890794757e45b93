"""An ensemble as a stochastic layer: each pass is one member's opinion."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary

from edgebayes.errors import InputError
from edgebayes_export.nn.outputs import logits_of


class Ensemble(nn.Module):
    """Trained `members` that each give logits (batch, classes). An example gets one at random.

    Once exported, the members take equal turns, so their average carries no sampling error.
    """

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        if not self.members:
            raise InputError("An ensemble needs at least one member.")

    def forward(self, x: Tensor) -> Tensor:
        chosen = choose_member(x, len(self.members))
        first, *rest = (
            logits_of(member(x)) * chosen[:, index : index + 1]
            for index, member in enumerate(self.members)
        )
        return sum(rest, first)


def choose_member(x: Tensor, members: int) -> Tensor:
    """A one-hot row (batch, members) for each example. The exporter overrides this function."""
    if has_torch_function_unary(x):
        return handle_torch_function(choose_member, (x,), x, members)
    return nn.functional.one_hot(torch.randint(members, x.shape[:1], device=x.device), members)
