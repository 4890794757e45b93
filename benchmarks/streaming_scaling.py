"""Time and memory of `stream` and `predict` on short and long files, beside their floors.

python benchmarks/streaming_scaling.py M.ebm DATA           1x and 10x, at 240p and 4K
python benchmarks/streaming_scaling.py M.ebm DATA --hour    `stream` on an hour at 240p
"""

import argparse
import re
import time
import timeit
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import edgebayes as eb
from edgebayes.bundle import Bundle, read_bundle
from edgebayes.compute import CompiledGraph
from edgebayes.cores import available_cores
from edgebayes.media import open_clip
from streaming_footage import footage
from tables import print_table

FILES = [("240p", 1), ("240p", 30), ("240p", 300), ("4K", 1), ("4K", 3), ("4K", 30)]


def measure(bundle: Path, file: Path, warm_up: Path, call: str) -> str:
    """Run in a process of its own, whose peak of memory is then this call's."""
    model = eb.load(bundle)
    model.predict(warm_up)
    wall, processor = time.perf_counter(), time.process_time()
    if call == "stream":
        deque(model.stream(file), maxlen=0)
    else:
        model.predict(file)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    # getrusage would count the parent's peak as well.
    megabytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return f"{wall:.2f} s ({processor:.2f}), {megabytes:.0f} MB"


def decoding_seconds(file: Path, fps: float) -> float:
    start = time.process_time()
    with open_clip(file, threads=1, rates=[fps]) as clip:
        deque(clip.frames, maxlen=0)
        deque(clip.sounds, maxlen=0)
    return time.process_time() - start


def backbone_seconds(bundle: Bundle) -> dict[str, float]:
    """One call of each on one thread, with warm caches."""
    seconds = {}
    for name, modality in bundle.modalities.items():
        graph = CompiledGraph(modality.backbone, threads=1)
        ones = np.ones(graph.inputs[0].shape, graph.inputs[0].element_type.to_dtype())
        call = partial(graph, ones)
        seconds[name] = min(timeit.repeat(call, timer=time.process_time, repeat=30, number=1))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--hour", action="store_true")
    options = parser.parse_args()
    bundle, warm_up = read_bundle(options.bundle), footage(options.data, "240p", 1)
    video, windowing = bundle.modalities["video"].input, bundle.windowing
    once = backbone_seconds(bundle)
    hops = {"stream": windowing.hop} | ({} if options.hour else {"predict": windowing.length / 2})

    def row(kind: str, seconds: int) -> list[str]:
        file = footage(options.data, kind, seconds)
        cells = [f"{kind}, {seconds} s", f"{decoding_seconds(file, video.fps):.2f}"]
        for call, hop in hops.items():
            windows = 1 + max(seconds - windowing.length, 0) // hop
            floor = seconds * video.fps / video.stride * once["video"] + windows * once["audio"]
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                measured = pool.submit(measure, options.bundle, file, warm_up, call).result()
            cells += [measured, f"{floor:.2f}"]
        return cells

    print(f"{available_cores()} cores. In brackets and in the floors: processor seconds.\n")
    columns = [title for call in hops for title in (f"`{call}`", "Its backbones alone")]
    files = [("240p", 3600)] if options.hour else FILES
    print_table(["File", "Decoding alone", *columns], (row(*file) for file in files))


if __name__ == "__main__":
    main()
