"""Where the logits are in what a module returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from edgebayes.errors import ExportError


def logits_of(output: Any) -> Tensor:
    """The tensor itself, the first of a tuple such as (logits, kl), or a field named `logits`."""
    if isinstance(output, Tensor):
        return output[None] if output.dim() == 1 else output  # `squeeze()` drops a batch of 1
    if isinstance(output, Mapping) and "logits" in output:
        return logits_of(output["logits"])
    for field in ("logits", "predictive"):  # vbll returns `.predictive.logits`
        if hasattr(output, field):
            return logits_of(getattr(output, field))
    if isinstance(output, tuple | list) and output:
        logits = logits_of(output[0])
        if any(isinstance(other, Tensor) and other.shape == logits.shape for other in output[1:]):
            raise ExportError(
                f"The module returns several tensors of shape {tuple(logits.shape)}. Return one, "
                "or put the members of an ensemble in edgebayes_export.nn.Ensemble."
            )
        return logits
    raise ExportError(f"The module returns a {type(output).__name__}, which holds no logits.")
