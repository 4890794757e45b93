"""Loads mutated bundles and predicts with them. In `tests/`: python -m bundle.fuzzer --seconds 60

Each case must end in an `EdgeBayesError` or a valid prediction, soon and in little memory. A case
is named by its seed, so `--first SEED --cases 1` repeats it.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from bundle.mutations import mutate
from bundle.specimens import RELEASED, example_for
from edgebayes import EdgeBayesError, load

PATHS = {path.stem: path for path in sorted(RELEASED.glob("*/*.ebm"))}
SPECIMENS = {name: path.read_bytes() for name, path in PATHS.items()}
MOST_SECONDS = 5
MOST_BYTES = 2**30


def make_case(seed, names=tuple(SPECIMENS)):
    """The specimen's name, its mutated bytes, and an account of the changes."""
    chance = random.Random(seed)
    name = chance.choice(names)
    return name, *mutate(SPECIMENS[name], chance)


def try_bundle(path, specimen):
    """Returns "refused" or "predicted", and raises anything else."""
    example = example_for(PATHS[specimen])
    try:
        with warnings.catch_warnings(action="ignore"):
            model = load(path, threads=1)
            json.dumps(model.inspect())
            predictions = [model.predict(**example)]
            if model.bundle.windowing:
                predictions += itertools.islice(model.stream(**example), 2)
    except EdgeBayesError as error:
        assert len(str(error)) > 10, "an error names its cause"
        return "refused"
    for it in predictions:
        json.dumps(it.to_dict(), allow_nan=False)
        assert it.probabilities.shape == (len(model.labels),) and it.probabilities.min() >= 0
        assert np.isclose(it.probabilities.sum(), 1, atol=1e-3) and -1e-6 <= it.uncertainty <= 1
    return "predicted"


def _attempt(path, specimen):
    """In the worker, which dies if it takes too long."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 * MOST_BYTES, 4 * MOST_BYTES))
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    start = time.process_time()
    try:
        outcome = try_bundle(path, specimen)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        outcome = f"{error!r:.100} at {Path(place.filename).name}:{place.lineno}"
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > MOST_BYTES:
        outcome = "too much memory"
    return outcome, time.process_time() - start


def fuzz(seeds, seconds, names, path):
    """Count the outcomes, and print each fault."""
    outcomes, worker, spent = Counter(), None, 0.0
    for seed in seeds:
        name, content, account = make_case(seed, names)
        path.write_bytes(content)
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            outcome, cost = worker.submit(_attempt, path, name).result()
        except BrokenProcessPool:
            outcome, cost = "a crash, or too much time", 0
        outcomes[outcome] += 1
        if outcome not in ("refused", "predicted"):
            print(f"{seed} {name}: {outcome}\n    {account}", flush=True)
            worker = worker.shutdown()
        spent += cost
        if spent + time.process_time() > seconds:
            break
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of processor time")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=10**9)
    parser.add_argument("--only", nargs="+", choices=SPECIMENS, default=tuple(SPECIMENS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EDGEBAYES_CACHE"] = folder
        seeds = range(options.first, options.first + options.cases)
        outcomes = fuzz(seeds, options.seconds, options.only, Path(folder, "case.ebm"))
    print(dict(outcomes))
    return 1 if outcomes.keys() - {"refused", "predicted"} else 0


if __name__ == "__main__":
    sys.exit(main())
