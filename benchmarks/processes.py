"""The time and the peak memory of one job, in a process of its own."""

import compileall
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

import edgebayes
import edgebayes_export

# A process inherits its parent's peak memory, so every job starts from a small one.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def compile_sources() -> None:
    """As installing a wheel does."""
    for package in (edgebayes, edgebayes_export):
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def run_python(*arguments: object) -> Cost:
    """From the start of an interpreter to its end."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{arguments[:4]} failed: {ended.stderr}")
    return Cost(*map(float, ended.stdout.split()))


def run_forked(job: Callable[[], object], imports: list[str]) -> Cost:
    """Of the call alone, in a process that already has the `imports` of the first call."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(imports)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measure, job).result()


def _measure(job: Callable[[], object]) -> Cost:
    before = psutil.Process(os.getpid()).memory_info().rss / 2**20
    start, cpu_start = time.perf_counter(), time.process_time()
    job()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Cost(seconds, cpu_seconds, max(peak - before, 0))
