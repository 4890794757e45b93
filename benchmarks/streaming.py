"""Streams files through edgebayes and through the scripts that one would write without it.

    python benchmarks/streaming.py M.ebm DATA

M.ebm is `edgebayes train DATA/ucf7/train.csv` with the defaults. Everything uses all cores.
"""

import argparse
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
from msgspec.structs import replace

import edgebayes as eb
from edgebayes.bundle import Bundle, read_bundle
from edgebayes.compute import cpu_precision
from edgebayes.cores import available_cores
from streaming_footage import footage
from streaming_peers import OpenVinoScripts, Script, decode_only, torch_script
from tables import print_table

SECONDS = {"240p": 32, "1080p": 16, "4K": 8, "1080p, still": 16}
OURS = "edgebayes"

_ROUNDS = 3
_PATIENCE = 2.5  # seconds that a script may have taken on a file, and still get another run


@dataclass
class Runs:
    labels: list[int] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)
    processor: list[float] = field(default_factory=list)


def ours(path: Path) -> Script:
    bundle = read_bundle(path)
    video = bundle.modalities["video"]
    # A still scene would otherwise count as a frozen camera, and cost no backbone at all.
    patient = replace(video, input=replace(video.input, expects_motion=False))
    model = eb.Model(replace(bundle, modalities=bundle.modalities | {"video": patient}))
    return lambda file: [int(np.argmax(it.probabilities)) for it in model.stream(file)]


def contenders(path: Path, bundle: Bundle) -> dict[str, Script]:
    default = OpenVinoScripts(bundle)
    scripts = {
        OURS: ours(path),
        "torch, Flipout": torch_script(bundle, available_cores()),
        "OpenVINO, afresh": default.afresh,
        "OpenVINO, cached": default.cached,
        "OpenVINO, cached and queued": OpenVinoScripts(
            bundle, PERFORMANCE_HINT="THROUGHPUT"
        ).queued,
    }
    if cpu_precision() != "f32":
        exact = OpenVinoScripts(bundle, INFERENCE_PRECISION_HINT="f32")
        with mock.patch.dict(os.environ, EDGEBAYES_FLOAT32="1"):
            scripts[f"{OURS}, float32"] = ours(path)
        scripts["OpenVINO, afresh, float32"] = exact.afresh
        scripts["OpenVINO, cached, float32"] = exact.cached
    return scripts | {"Decoding every frame, alone": decode_only}


def race(scripts: dict[str, Script], file: Path) -> dict[str, Runs]:
    runs = {name: Runs() for name in scripts}
    for _ in range(_ROUNDS):
        for name, script in scripts.items():
            if sum(runs[name].wall) < _PATIENCE:
                wall, processor = time.perf_counter(), time.process_time()
                runs[name].labels = script(file)
                runs[name].wall.append(time.perf_counter() - wall)
                runs[name].processor.append(time.process_time() - processor)
    return runs


def print_times(title: str, races: dict[str, dict[str, Runs]], clock: str) -> None:
    def cell(name: str, kind: str) -> str:
        best, own = (min(getattr(races[kind][it], clock)) for it in (name, OURS))
        return f"{1e3 * best / SECONDS[kind]:.0f}" + f" ({best / own:.2f}x)" * (name != OURS)

    names = next(iter(races.values()))
    print_table([title, *races], ([it, *(cell(it, kind) for kind in races)] for it in names))


def print_agreement(races: dict[str, dict[str, Runs]]) -> None:
    def cell(name: str, kind: str) -> str:
        own, theirs = races[kind][OURS].labels, races[kind][name].labels
        # edgebayes adds a last window that ends with the file, if that is between two hops.
        assert len(own) - len(theirs) in (0, 1), f"{name} has other windows in {kind}"
        return f"{np.equal(own[: len(theirs)], theirs).sum()} of {len(theirs)}"

    _, *peers, _ = next(iter(races.values()))
    rows = ([it, *(cell(it, kind) for kind in races)] for it in peers)
    print_table(["Windows with our label", *races], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=SECONDS, default=SECONDS)
    options = parser.parse_args()
    scripts = contenders(options.bundle, read_bundle(options.bundle))
    for script in scripts.values():
        script(footage(options.data, "240p", 4))
    races = {it: race(scripts, footage(options.data, it, SECONDS[it])) for it in options.kinds}
    print(f"{available_cores()} cores. OpenVINO's default precision is {cpu_precision()}.\n")
    print_times("ms for a second of video", races, "wall")
    print_times("Processor ms for a second of video", races, "processor")
    print_agreement(races)


if __name__ == "__main__":
    main()
