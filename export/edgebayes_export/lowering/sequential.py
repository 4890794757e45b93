"""Heads that `train` builds. They are read off directly, which takes no tracing."""

from torch import Tensor, nn

from edgebayes.bundle import Activation, Dense, Dropout, Floats, Layer, LayerHead, Winners
from edgebayes.errors import ExportError
from edgebayes_export.nn.heads import TrainingDropout
from edgebayes_export.nn.layers import VariationalLinear
from edgebayes_export.nn.stick_breaking import StickBreakingLinear


def lower_head(module: nn.Module, features: int) -> LayerHead:
    """Describe a `Sequential` from (batch, features) to logits, as `ebx.nn`'s heads are."""
    layers: list[Layer] = []
    for name, layer in module.named_modules(remove_duplicate=False):
        if isinstance(layer, VariationalLinear):
            layers.append(
                _dense(layer.weight_mean, layer.bias_mean, layer.weight_std, layer.bias_std)
            )
        elif isinstance(layer, StickBreakingLinear):
            mean, std, bias = layer.posterior()
            layers.append(_dense(mean, bias, std))
            if layer.units > 1:
                layers.append(Winners(layer.units))
        elif isinstance(layer, nn.Linear):
            layers.append(_dense(layer.weight, layer.bias))
        elif isinstance(layer, nn.ReLU):
            layers.append(Activation("relu"))
        elif isinstance(layer, TrainingDropout | nn.Sequential):
            continue
        elif isinstance(layer, nn.Dropout):
            layers.append(Dropout(layer.p))
        else:
            raise ExportError(
                f"Layer {name!r} ({type(layer).__name__}) needs `export` to trace it."
            )
    return LayerHead(features, tuple(layers))


def _dense(weight: Tensor, bias: Tensor | None, *stds: Tensor | None) -> Dense:
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    return Dense(_floats(weight), _floats(bias), *(s if s is None else _floats(s) for s in stds))


def _floats(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().float().numpy().copy()
