"""Splits a backbone into a frozen trunk and a tail that is trained."""

from typing import Any

import torch
from torch import Tensor, fx, nn

from edgebayes.errors import InputError
from edgebayes_export.backbones.pretrained import fetching
from edgebayes_export.backbones.settings import Pretrained


class Split(nn.Module):
    """`tail(*trunk(x))` is `whole(x)`, by the same weights. Only those of the tail take gradients.

    It stays in eval mode, and batch norm is frozen altogether: a few clips say little about it.
    """

    def __init__(self, name: str, blocks: int, whole: nn.Module) -> None:
        super().__init__()
        self.name, self.blocks, self.whole = name, blocks, whole.eval()

    def trunk(self, inputs: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def tail(self, *activations: Tensor) -> Tensor:
        raise NotImplementedError

    def _check_depth(self, depth: int) -> None:
        if self.blocks > depth:
            raise InputError(f"Cannot fine-tune {self.blocks} blocks: {self.name} has {depth}.")


def split_backbones(
    video: Pretrained | None, audio: Pretrained | None, blocks: int
) -> dict[str, Split]:
    """Each backbone, by modality, split before its last `blocks`."""
    for backbone in filter(None, (video, audio)):
        if not backbone.is_bare_hub_name:
            raise InputError(
                f"Cannot fine-tune {backbone}: that takes a timm or Whisper model, given by its "
                "name alone. A model file or a module can only stay frozen."
            )
    kinds = {"video": (_TimmSplit, video), "audio": (_WhisperSplit, audio)}
    with torch.random.fork_rng(devices=[]):  # a network draws weights before it loads its own
        return {name: kind(str(it), blocks) for name, (kind, it) in kinds.items() if it}


class _WhisperSplit(Split):
    def __init__(self, name: str, blocks: int) -> None:
        from edgebayes_export.backbones.whisper import WhisperEmbedding

        with fetching(name, "a Whisper model"):
            whole = WhisperEmbedding(name)
        super().__init__(name, blocks, whole.requires_grad_(False))
        self._check_depth(len(whole.encoder.layers))
        self._frozen = len(whole.encoder.layers) - blocks
        self._layers = whole.encoder.layers[-blocks:].requires_grad_(True)
        self._states, self._pool = whole.states, whole.pool

    def trunk(self, inputs: Tensor) -> tuple[Tensor, ...]:
        hidden, states = self._states(inputs, self._frozen)
        return hidden, self._pool(states)

    def tail(self, *activations: Tensor) -> Tensor:
        hidden, early = activations
        states = [hidden := layer(hidden, None) for layer in self._layers]
        means_and_deviations = [it.unflatten(1, (2, -1)) for it in (early, self._pool(states))]
        return torch.cat(means_and_deviations, dim=2).flatten(1)


class _TimmSplit(Split):
    """The tail is the last blocks and whatever follows them, such as a last convolution."""

    def __init__(self, name: str, blocks: int) -> None:
        from edgebayes_export.backbones.image import FrameEmbedding

        with fetching(name, "a timm model"):
            whole = FrameEmbedding(name)
        super().__init__(name, blocks, whole)
        features = _FeatureMaps(whole.network)
        names = _block_names(features)
        self._check_depth(len(names))
        try:
            self._before, self._after = _cut_before(features, names, names[-blocks])
        except (ValueError, TypeError, RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot fine-tune {name}: it is no plain chain of blocks.") from error
        self._before.requires_grad_(False)
        for module in whole.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.requires_grad_(False)
        self._scale, self._pool = whole.scale, whole.pool

    def trunk(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self._before(self._scale(inputs)),)

    def tail(self, *activations: Tensor) -> Tensor:
        return self._pool(self._after(*activations))


class _FeatureMaps(nn.Module):
    """A timm network up to its pooling, with no optional arguments for a tracer to follow."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, scaled: Tensor) -> Any:
        return self.network.forward_features(scaled)


def _block_names(network: nn.Module) -> list[str]:
    """The innermost members of a sequence that have several layers of weights."""
    names = [
        f"{path}.{name}"
        for path, sequence in network.named_modules()
        if isinstance(sequence, nn.Sequential | nn.ModuleList)
        for name, member in sequence.named_children()
        if sum(weights.dim() > 1 for weights in member.parameters()) > 1
    ]
    return [name for name in names if not _encloses(name, names)]


def _encloses(name: str, others: list[str]) -> bool:
    return any(other.startswith(f"{name}.") for other in others)


class _BlockTracer(fx.Tracer):
    """Looks inside a module only to reach the blocks."""

    def __init__(self, blocks: list[str]) -> None:
        super().__init__()
        self._blocks = blocks

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not _encloses(module_qualified_name, self._blocks)


def _cut_before(network: nn.Module, blocks: list[str], first: str) -> tuple[nn.Module, nn.Module]:
    """What `network` does before the block `first`, and from it on."""
    nodes = list(_BlockTracer(blocks).trace(network).nodes)
    cut = [node.target for node in nodes].index(first)
    # This raises a ValueError unless exactly one value crosses the cut.
    (crossing,) = (node for node in nodes[:cut] if any(it in nodes[cut:] for it in node.users))
    before, after = fx.Graph(), fx.Graph()
    copies = {crossing: after.placeholder("activations")}
    for node in nodes[cut:]:
        copies[node] = after.node_copy(node, copies.__getitem__)
    for node in nodes[:cut]:
        copies[node] = before.node_copy(node, copies.__getitem__)
    before.output(copies[crossing])
    return fx.GraphModule(network, before), fx.GraphModule(network, after)
