"""bayesian-torch's ResNet-20, in which every layer is Bayesian: its own loop against its export."""

import argparse
import tempfile
from pathlib import Path

import torch
from bayesian_torch.models.bayesian import resnet_flipout, resnet_variational

import edgebayes as eb
import edgebayes_export as ebx
from timing import time_side_by_side

SAMPLES = 40


def compare(name: str, module: torch.nn.Module, path: Path, threads: int) -> None:
    image = torch.randn(1, 3, 32, 32)
    ebx.export(module.eval(), path, example_input=image)
    seeded, fresh = (eb.load(path, "CPU", SAMPLES, seed, threads) for seed in (0, None))
    row = image[0].numpy()

    @torch.inference_mode()
    def own_loop() -> torch.Tensor:
        return torch.cat([module(image)[0].softmax(-1) for _ in range(SAMPLES)]).mean(0)

    times = time_side_by_side(
        {
            "bayesian-torch's loop": own_loop,
            "edgebayes": lambda: seeded.predict(input=row),
            "edgebayes, seed=None": lambda: fresh.predict(input=row),
        },
        seconds=10,
    )
    baseline = times["bayesian-torch's loop"]
    print(f"{name}, T = {SAMPLES}, threads = {threads}")
    for contender, seconds in times.items():
        print(f"  {contender:24}{1e3 * seconds:8.1f} ms{baseline / seconds:7.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, family in (
            ("Reparameterisation", resnet_variational),
            ("Flipout", resnet_flipout),
        ):
            compare(name, family.resnet20(), Path(folder, "resnet20.ebm"), threads)


if __name__ == "__main__":
    main()
