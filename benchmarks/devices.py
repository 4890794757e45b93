"""How long a bundle takes to load, with and without the cache, and how two callers share it."""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import edgebayes as eb
from edgebayes.bundle import read_bundle
from edgebayes.compute import CompiledGraph
from timing import time_side_by_side

CALLS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--device", default="CPU")
    options = parser.parse_args()

    def load(cache: str) -> None:
        os.environ["EDGEBAYES_CACHE"] = cache
        eb.load(options.bundle, options.device)

    with tempfile.TemporaryDirectory() as folder:
        times = time_side_by_side(
            {"load, no cache": lambda: load(os.devnull), "load, cached": lambda: load(folder)}
        )
        backbone = next(iter(read_bundle(options.bundle).modalities.values())).backbone
        graph = CompiledGraph(backbone, "CPU", threads=1)
        (port,) = graph.inputs
        inputs = [np.zeros(port.shape, port.element_type.to_dtype())] * CALLS
        with ThreadPoolExecutor(2) as pool:
            times |= time_side_by_side(
                {
                    f"{CALLS} backbone calls, one caller": lambda: list(map(graph, inputs)),
                    f"{CALLS} backbone calls, two callers": lambda: list(pool.map(graph, inputs)),
                }
            )
    for name, seconds in times.items():
        print(f"{name:32}{1e3 * seconds:8.1f} ms")


if __name__ == "__main__":
    main()
