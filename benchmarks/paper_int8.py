"""One window of the paper's model, with random weights: torch against its export in INT8."""

import argparse
import copy
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from bayesian_torch.layers import LinearFlipout
from torch import Tensor, nn

import edgebayes as eb
from edgebayes.progress import Reporter
from edgebayes_export.architectures import (
    WINDOW_SECONDS,
    VggishLogMel,
    audio_model,
    paper_sources,
    video_model,
)
from edgebayes_export.demo.rendering import film_training_clips
from edgebayes_export.exporting import build_bundle
from edgebayes_export.int8 import quantize_bundle
from edgebayes_export.nn import VariationalLinear
from tables import print_table
from timing import time_side_by_side

CLASSES, SAMPLES, FRAMES, RATE, TARGET = 54, 40, 16, 16_000, 3


def in_torch(backbone: nn.Module, head: nn.Module, x: Tensor) -> Callable[[], Tensor]:
    """The backbone once, then all passes as one batch through Flipout layers of the same sizes."""
    sizes = [(it.in_features, it.out_features) for it in head if isinstance(it, VariationalLinear)]
    layers = [LinearFlipout(*size) for size in sizes]

    @torch.inference_mode()
    def run() -> Tensor:
        hidden = layers[0](backbone(x).expand(SAMPLES, -1), return_kl=False)
        for layer in layers[1:]:
            hidden = layer(hidden.relu(), return_kl=False)
        return hidden.softmax(-1).mean(0)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    video, audio = video_model(CLASSES).eval(), audio_model(CLASSES).eval()
    with tempfile.TemporaryDirectory() as folder:
        film_training_clips(Path(folder), 2)
        labels = sorted(path.name for path in Path(folder).iterdir())
        labels += map(str, range(len(labels), CLASSES))
        in_float = build_bundle(paper_sources(video, audio), labels, window=WINDOW_SECONDS)
        in_int8 = quantize_bundle(in_float, folder, Reporter())
    ours_float, ours_int8 = (eb.Model(it, "CPU", SAMPLES, 0, threads) for it in (in_float, in_int8))

    generator = np.random.default_rng(0)
    frames = generator.integers(256, size=(FRAMES, 112, 112, 3), dtype=np.uint8)
    sound = generator.uniform(-0.3, 0.3, round(RATE * WINDOW_SECONDS)).astype(np.float32)
    window = {"video": frames, "fps": FRAMES / WINDOW_SECONDS, "audio": sound, "sample_rate": RATE}
    assert all(it.label for it in ours_int8.predict(**window).modalities.values())

    # torch is handed its pixels ready, while `predict` checks, resizes and scales them.
    clip = torch.from_numpy(frames).permute(3, 0, 1, 2)[None].float().contiguous() - 110
    hear = in_torch(
        nn.Sequential(VggishLogMel(), audio.backbone), audio.head, torch.from_numpy(sound)[None]
    )
    see = in_torch(video.backbone, video.head, clip)
    last = {"memory_format": torch.channels_last_3d}
    see_last = in_torch(copy.deepcopy(video.backbone).to(**last), video.head, clip.to(**last))
    times = time_side_by_side(
        {
            "torch": lambda: (see(), hear()),
            "torch, channels last": lambda: (see_last(), hear()),
            "edgebayes, float": lambda: ours_float.predict(**window),
            "edgebayes, INT8": lambda: ours_int8.predict(**window),
        },
        seconds=15,
    )
    baseline = min(times["torch"], times["torch, channels last"])
    print(f"One window of video and audio. T = {SAMPLES}, threads = {threads}.\n")
    rows = ([name, f"{1e3 * it:.0f}", f"{baseline / it:.1f}x"] for name, it in times.items())
    print_table(["", "ms", ""], rows)
    outcome = "met" if baseline >= TARGET * times["edgebayes, INT8"] else "MISSED"
    print(f"The target of {TARGET}x the faster torch is {outcome}.")


if __name__ == "__main__":
    main()
