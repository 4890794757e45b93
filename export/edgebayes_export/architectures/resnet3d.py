"""The 3D ResNet-101 of Hara et al. (2018). Attribute names follow its public checkpoints."""

from torch import Tensor, nn
from torch.nn import functional

_EXPANSION = 4
_BLOCKS_PER_STAGE = (3, 4, 23, 3)


class ResNet3d(nn.Module):
    """From clips (batch, 3, frames, height, width) to features (batch, 32 * channels)."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        self.conv1 = _convolution(3, channels, 7, stride=(1, 2, 2))
        self.bn1 = nn.BatchNorm3d(channels)
        self.features = channels
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._stage(channels << index, blocks, stride=2 if index else 1)
            for index, blocks in enumerate(_BLOCKS_PER_STAGE)
        )

    def forward(self, clips: Tensor) -> Tensor:
        x = functional.max_pool3d(self.bn1(self.conv1(clips)).relu(), 3, stride=2, padding=1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3, 4))

    def _stage(self, channels: int, blocks: int, stride: int) -> nn.Sequential:
        inputs, self.features = self.features, _EXPANSION * channels
        rest = (_Bottleneck(self.features, channels, 1) for _ in range(blocks - 1))
        return nn.Sequential(_Bottleneck(inputs, channels, stride), *rest)


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        outputs = _EXPANSION * channels
        self.conv1, self.bn1 = _convolution(inputs, channels, 1), nn.BatchNorm3d(channels)
        self.conv2, self.bn2 = _convolution(channels, channels, 3, stride), nn.BatchNorm3d(channels)
        self.conv3, self.bn3 = _convolution(channels, outputs, 1), nn.BatchNorm3d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if inputs != outputs:
            projection = _convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm3d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn1(self.conv1(x)).relu()
        branch = self.bn2(self.conv2(branch)).relu()
        return (self.bn3(self.conv3(branch)) + self.downsample(x)).relu()


def _convolution(
    inputs: int, outputs: int, size: int, stride: int | tuple[int, int, int] = 1
) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, size, stride, padding=size // 2, bias=False)
