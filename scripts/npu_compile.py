"""Asks Intel's NPU compiler whether it accepts each graph of a bundle. It runs nothing.

Only OpenVINO's Windows wheel has that compiler, so this fetches the wheel with pip and runs it
under Wine. On Debian: apt-get install wine wine64 gcc-mingw-w64-x86-64-win32
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from edgebayes.bundle import Bundle, Graph, read_bundle
from edgebayes.errors import EdgeBayesError
from edgebayes.files import cache_folder
from edgebayes.head.graph_engine import graph_for
from edgebayes.head.graph_layers import as_graph_head

CROSS_COMPILER = "x86_64-w64-mingw32-gcc"


def npu_graphs(bundle: Bundle, samples: int) -> Iterator[tuple[str, Graph]]:
    """What the runtime would compile for an NPU. Audio front ends stay on the CPU."""
    for name, modality in bundle.modalities.items():
        if modality.backbone:
            yield f"{name} backbone", modality.backbone
        yield f"{name} head", graph_for(as_graph_head(modality.head), samples)


def build_driver() -> Path:
    version = importlib.metadata.version("openvino")
    folder = cache_folder(f"npu-compiler-{version}")
    libraries = folder / "openvino" / "libs"
    if not libraries.exists():
        download = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--dest",
            folder,
        ]
        windows = ["--only-binary=:all:", "--platform=win_amd64", f"openvino=={version}"]
        subprocess.run([*download, *windows], check=True)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [it for it in archive.namelist() if "/libs/" in it])
        wheel.unlink()
    driver, source = libraries / "npu_compile.exe", Path(__file__).with_suffix(".c")
    subprocess.run([CROSS_COMPILER, source, libraries / "openvino_c.dll", "-o", driver], check=True)
    return driver


def refusal(driver: Path, graph: Graph, platform: str) -> str | None:
    """The compiler's reason for refusing `graph`, or None if it accepts it."""
    wine = {
        "WINEPREFIX": str(cache_folder("wine")),
        "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or Wine offers to download both
        "WINEDEBUG": "-all",
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.xml").write_bytes(graph.xml)
        Path(folder, "graph.bin").write_bytes(graph.weights)
        command = ["wine", str(driver), "graph.xml", platform]
        run = subprocess.run(command, cwd=folder, env=os.environ | wine, capture_output=True)
    if run.returncode == 0 and b"compiled" in run.stdout:
        return None
    return run.stderr.decode(errors="replace").strip()[-600:] or f"exit status {run.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", metavar="M.ebm")
    parser.add_argument("--platforms", nargs="+", default=["3720", "4000"])
    parser.add_argument("--samples", type=int, default=40)
    options = parser.parse_args()
    for program in ("wine", CROSS_COMPILER):
        if not shutil.which(program):
            parser.error(f"{program} is not installed; see --help")

    driver, refused = build_driver(), 0
    for path in options.bundles:
        for name, graph in npu_graphs(read_bundle(path), options.samples):
            for platform in options.platforms:
                start = time.monotonic()
                reason = refusal(driver, graph, platform)
                verdict = f"REFUSED: {reason}" if reason else "accepted"
                seconds = time.monotonic() - start
                print(f"{path}: {name}, NPU {platform}, {seconds:.0f} s: {verdict}", flush=True)
                refused += reason is not None
    sys.exit(1 if refused else 0)


if __name__ == "__main__":
    try:
        main()
    except EdgeBayesError as error:
        sys.exit(str(error))
