"""Fine-tunes the last blocks of backbones together with their heads."""

from edgebayes_export.training.tuning.splitting import split_backbones
from edgebayes_export.training.tuning.trial import try_tuning

__all__ = ["split_backbones", "try_tuning"]
