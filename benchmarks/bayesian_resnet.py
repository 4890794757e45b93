"""bayesian-torch's ResNet-20, in which every layer is Bayesian: its own loop against its export."""

import argparse
import tempfile
from pathlib import Path

import torch
from bayesian_torch.models.bayesian import resnet_flipout, resnet_variational

import edgebayes as eb
import edgebayes_export as ebx
from tables import print_table
from timing import time_side_by_side

SAMPLES = 40


def compare(module: torch.nn.Module, path: Path, threads: int) -> list[str]:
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
    loop, *ours = times.values()
    return [f"{1e3 * loop:.0f}", *(f"{1e3 * it:.1f} ({loop / it:.1f}x)" for it in ours)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    families = {"reparameterisation": resnet_variational, "Flipout": resnet_flipout}
    print(f"Milliseconds an image. T = {SAMPLES}, threads = {threads}.\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet20.ebm")
        print_table(
            ["Layers", "bayesian-torch's loop", "edgebayes", "with `seed=None`"],
            ([name, *compare(it.resnet20(), path, threads)] for name, it in families.items()),
        )


if __name__ == "__main__":
    main()
