"""Exports the paper's model at full size, with random weights, and streams a clip through it."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes_export.architectures import WINDOW_SECONDS, audio_model, paper_sources, video_model

CLASSES, SECONDS = 54, 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", help="keep the bundle here")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    sources = paper_sources(video_model(CLASSES), audio_model(CLASSES))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(options.output or Path(folder, "paper.ebm"))
        start = time.perf_counter()
        ebx.export_modalities(sources, path, window=WINDOW_SECONDS)
        seconds, size = time.perf_counter() - start, path.stat().st_size
        print(f"exported and checked in {seconds:.0f} s, {size / 1e6:.0f} MB")
        model = eb.load(path, threads=options.threads)

    generator = np.random.default_rng(0)
    video = generator.integers(256, size=(10 * SECONDS, 120, 160, 3), dtype=np.uint8)
    audio = generator.uniform(-0.3, 0.3, 16_000 * SECONDS).astype(np.float32)
    start = time.perf_counter()
    for prediction in model.stream(video=video, fps=10, audio=audio, sample_rate=16_000):
        information = {name: it.mutual_information for name, it in prediction.modalities.items()}
        print(
            f"{prediction.start:4.1f} to {prediction.end:4.1f} s in "
            f"{1e3 * (time.perf_counter() - start):4.0f} ms, mutual information: "
            + ", ".join(f"{name} {value:.4f}" for name, value in information.items())
        )
        start = time.perf_counter()


if __name__ == "__main__":
    main()
