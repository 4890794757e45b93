"""A chain of dense layers, as the native engine runs it."""

from torch import Tensor, nn

from edgebayes.bundle import Activation, Dense, Dropout, Floats, Layer, LayerHead
from edgebayes.errors import ExportError
from edgebayes_export.nn.heads import TrainingDropout
from edgebayes_export.nn.layers import VariationalLinear


def lower_head(module: nn.Module, features: int) -> LayerHead:
    """Describe a head from (batch, features) to logits, such as `three_layer_head` makes."""
    layers: list[Layer] = []
    for name, layer in module.named_modules():
        if isinstance(layer, VariationalLinear):
            assert layer.bias_mean is not None and layer.bias_std is not None
            tensors = layer.weight_mean, layer.bias_mean, layer.weight_std, layer.bias_std
            layers.append(Dense(*map(_floats, tensors)))
        elif isinstance(layer, nn.Linear):
            layers.append(Dense(_floats(layer.weight), _floats(layer.bias)))
        elif isinstance(layer, nn.ReLU):
            layers.append(Activation("relu"))
        elif isinstance(layer, TrainingDropout | nn.Sequential):
            continue
        elif isinstance(layer, nn.Dropout):
            layers.append(Dropout(layer.p))
        else:
            raise ExportError(f"Layer {name} ({type(layer).__name__}) cannot be part of a head.")
    return LayerHead(features, tuple(layers))


def _floats(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().float().numpy().copy()
