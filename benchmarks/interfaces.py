"""Times every feature through Python and the command line, on small and large made-up inputs.

Each is shown beside a peer, or beside the work that it cannot do without.
"""

import argparse
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import edgebayes as eb
from edgebayes.bundle import read_bundle
from edgebayes.description import describe
from interfaces_jobs import FEATURES, Job, Workshop
from processes import Cost, compile_sources, run_forked, run_python
from tables import print_table
from timing import time_side_by_side

# As (classes, clips).
SIZES = ((2, 100), (2, 1000), (100, 1000))
LARGE_SIZES = ((2, 10_000), (1000, 10_000))
BATCH = 1024
IMPORTS = [
    "__main__",
    "edgebayes.assembly",
    "edgebayes.evaluation.report",
    "edgebayes_export.exporting",
    "edgebayes_export.training",
    "sklearn.neural_network",
    "torch._dynamo",
]


def calls(shop: Workshop) -> Iterator[tuple[str, Callable[[], object], str, Callable[[], object]]]:
    """Each quick call, with its floor."""
    rows = np.random.default_rng(0).standard_normal((BATCH, FEATURES), np.float32)
    plain, calibrated = eb.load(shop.model, threads=1), eb.load(shop.calibrated, threads=1)
    engine, row = plain.experts["input"].engine, rows[0]
    checksum = "SHA-256 of the file", lambda: hashlib.sha256(shop.calibrated.read_bytes()).digest()
    yield "load", partial(eb.load, shop.calibrated), *checksum
    yield "read and inspect", lambda: describe(read_bundle(shop.calibrated)), *checksum
    yield (
        "sample",
        partial(calibrated.sample, input=row),
        "the head",
        partial(engine.logits, rows[:1]),
    )
    for kind, model in (("", plain), (", calibrated", calibrated)):
        head = partial(engine.summarise_one, row)
        yield f"predict{kind}", partial(model.predict, input=row), "the head", head
        for size in (1, BATCH):
            call, head = (
                partial(model.predict_batch, input=rows[:size]),
                partial(engine.summarise, rows[:size]),
            )
            yield f"predict_batch of {size:,}{kind}", call, "the head", head


def time_calls(shops: list[Workshop]) -> None:
    rows: dict[tuple[str, str], list[str]] = {}
    for shop in shops:
        eb.calibrate(shop.model, shop.root / "arrays", shop.calibrated, quiet=True)
        for name, call, what, floor in calls(shop):
            seconds = time_side_by_side({"call": call, "floor": floor}, 0.2).values()
            rows.setdefault((name, what), []).extend(f"{1e6 * it:,.0f}" for it in seconds)
    columns = (title for it in shops for title in (f"µs, {it.classes:,} classes", "Floor"))
    print_table(["Call", "Its floor", *columns], ([*key, *cells] for key, cells in rows.items()))


def time_job(job: Job, shop: Workshop, arguments: argparse.Namespace) -> list[str]:
    def seconds(cost: Cost) -> str:
        return f"{cost.cpu_seconds if arguments.cpu else cost.seconds:.2f}"

    def afresh(run: Callable[..., Cost], *settings: object) -> Cost:
        shutil.rmtree(os.environ["EDGEBAYES_CACHE"], ignore_errors=True)
        return run(*settings)

    python, peer = (afresh(run_forked, it, IMPORTS) for it in (job.call, job.peer))
    command = ["", ""]
    if python.cpu_seconds < arguments.longest_twice:
        cost = afresh(run_python, "-m", "edgebayes", *job.command)
        command = [seconds(cost), f"{cost.megabytes:.0f}"]
    size = [f"{shop.classes:,}", "" if job.name == "export" else f"{job.clips or shop.clips:,}"]
    return [job.name, *size, seconds(python), f"{python.megabytes:.0f}", *command, seconds(peer)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="time 10,000 clips instead")
    parser.add_argument("--classes", type=int, help="only the sizes with so many classes")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, on a busy machine")
    parser.add_argument("--only", nargs="+", default=[""], help="the jobs that start with these")
    parser.add_argument(
        "--longest-twice", type=float, default=20, help="seconds; longer jobs skip the command line"
    )
    arguments = parser.parse_args()
    compile_sources()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EDGEBAYES_CACHE"] = f"{folder}/cache"
        os.environ["PYTHONPATH"] = str(Path(__file__).parent)

        def workshop(classes: int, clips: int) -> Workshop:
            shop = Workshop(Path(folder, f"{classes}-{clips}"), classes, clips)
            shop.fill()
            return shop

        sizes = LARGE_SIZES if arguments.large else SIZES
        shops = [workshop(*size) for size in sizes if arguments.classes in (None, size[0])]
        each_size = zip(*([(job, shop) for job in shop.jobs()] for shop in shops), strict=True)
        jobs = list(itertools.chain(*each_size))
        if not arguments.large:
            extremes = [workshop(2, 200), workshop(1000, 2000)]
            jobs += [(shop.export(), shop) for shop in extremes]
            time_calls(extremes)
        jobs = [(job, shop) for job, shop in jobs if job.name.startswith(tuple(arguments.only))]
        header = ["Job", "Classes", "Clips", "Python, s", "MB more", "Command, s", "MB", "Peer, s"]
        print_table(header, (time_job(job, shop, arguments) for job, shop in jobs))
        print_table(["Job", "Its peer"], dict.fromkeys((job.name, job.what) for job, _ in jobs))


if __name__ == "__main__":
    main()
