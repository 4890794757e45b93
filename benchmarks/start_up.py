"""The time from a process's start to its help, and to its first prediction with a warm cache."""

import argparse

from edgebayes.cli import main as commands
from processes import compile_sources, run_python
from tables import print_table

PREDICT = "import sys, edgebayes; edgebayes.load(sys.argv[1]).predict(sys.argv[2])"
LIBRARIES = "import av, cv2, numpy, openvino, soxr"


def best(*arguments: object, runs: int = 3) -> list[float]:
    """Seconds on the clock, and of CPU time."""
    costs = [run_python(*arguments) for _ in range(runs)]
    return [min(it.seconds for it in costs), min(it.cpu_seconds for it in costs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="*", metavar="M.ebm FILE", help="for the first prediction")
    model = parser.parse_args().model
    if len(model) not in (0, 2):
        parser.error("give a bundle and a file, or neither")
    compile_sources()
    helps = (best("-m", "edgebayes", it, "--help") for it in commands.list_commands(None))
    rows = {
        "Python alone": best("-c", "pass"),
        "`edgebayes --help`": best("-m", "edgebayes", "--help"),
        "The slowest command's `--help`": max(helps),
    }
    if model:
        rows |= {
            "Importing NumPy, OpenVINO, OpenCV, PyAV and soxr": best("-c", LIBRARIES),
            "`edgebayes inspect`": best("-m", "edgebayes", "inspect", model[0]),
            "`edgebayes predict`": best("-m", "edgebayes", "predict", *model, runs=4),
            "`eb.load(...).predict(...)`": best("-c", PREDICT, *model),
        }
    cells = ([name, *(f"{it:.2f}" for it in times)] for name, times in rows.items())
    print_table(["From process start to exit", "s", "CPU s"], cells)


if __name__ == "__main__":
    main()
