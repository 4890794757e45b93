"""MNIST, Fashion-MNIST and CIFAR-10 as tensors."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

VALIDATION = 10_000


@dataclass(frozen=True)
class Images:
    """`pixels` (N, channels, height, width) and their `labels` (N,)."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Tensor | slice) -> "Images":
        return Images(self.pixels[chosen], self.labels[chosen])

    def split(self) -> tuple["Images", "Images"]:
        """Training and validation images."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return self[order[VALIDATION:]], self[order[:VALIDATION]]


def mnist(data: Path, part: str, file: str = "mnist.npz") -> Images:
    """Pixels from 0 to 1."""
    arrays = np.load(data / "images" / file)
    return _images(arrays[f"x_{part}"][:, None], arrays[f"y_{part}"])


def fashion_mnist(data: Path) -> Images:
    return mnist(data, "test", "fashion_mnist_test.npz")


def cifar(data: Path, part: str) -> Images:
    """Pixels from -2 to 2."""
    pictures, names = [], []
    with tarfile.open(data / "images" / "cifar10_jpeg_files.tar.gz") as archive:
        for member in archive:
            if member.isfile() and member.name.startswith(part):
                content = np.frombuffer(archive.extractfile(member).read(), np.uint8)
                pictures.append(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))
                names.append(Path(member.name).parent.name)
    images = _images(np.stack(pictures).transpose(0, 3, 1, 2), np.unique_inverse(names)[1])
    return Images(4 * images.pixels - 2, images.labels)


def jitter(pixels: Tensor, shift: int, mirror: bool) -> Tensor:
    """Each image moved by up to `shift` pixels either way, and half of them mirrored."""
    count, _, height, width = pixels.shape
    padded = functional.pad(pixels, (shift,) * 4, mode="replicate")
    views = padded.unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * shift + 1, (2, count))
    moved = views[torch.arange(count), :, down, across]
    return torch.cat([moved[: count // 2].flip(-1), moved[count // 2 :]]) if mirror else moved


def _images(pixels: np.ndarray, labels: np.ndarray) -> Images:
    return Images(torch.tensor(pixels).contiguous() / 255, torch.tensor(labels).long())
