"""An image network from timm as a per-frame video backbone, or with its own classifier."""

from typing import Any

import timm
import torch
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn


class FrameEmbedding(nn.Module):
    """RGB uint8 (batch, height, width, 3) to the embeddings that the network's classifier took."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        network = _create(name, num_classes=0)
        self.network = network
        config = resolve_model_data_config(self.network)
        _, self.height, self.width = config["input_size"]
        if not network.pretrained_cfg.get("fixed_input_size"):
            self.width += 32  # frames are wider than tall, so this stretches them less
        for buffer in ("mean", "std"):
            self.register_buffer(buffer, 255 * torch.tensor(config[buffer]).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool(self.network.forward_features(self.scale(pixels)))

    def scale(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def pool(self, maps: Tensor) -> Tensor:
        whole = self.network.forward_head(maps)
        if maps.dim() != 4 or maps.shape[1] != self.network.num_features:
            return whole
        # Cameras are pointed at what matters, so the middle counts twice.
        top, left = int(maps.shape[2]) // 4, int(maps.shape[3]) // 3
        middle = maps[:, :, top : maps.shape[2] - top, left : maps.shape[3] - left]
        return (whole + self.network.forward_head(middle)) / 2


def timm_classifier(name: str) -> tuple[nn.Module, list[str]]:
    """The network as it was trained, and the names of its classes if timm knows them."""
    network = _create(name)
    labels = list(network.pretrained_cfg.get("label_names") or ())
    if not labels and (subset := infer_imagenet_subset(network)):
        known = ImageNetInfo(subset)
        labels = [known.index_to_description(index) for index in range(known.num_classes())]
        labels = [synonyms.partition(",")[0] for synonyms in labels]
    return network, labels


def _create(name: str, **options: Any) -> Any:
    source = f"hf-hub:{name}" if "/" in name and ":" not in name else name
    return timm.create_model(source, pretrained=True, **options)
