"""The kernels build for other processors, and wide instructions stay where they are dispatched."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CROSS_COMPILER = "aarch64-linux-gnu-g++"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(folder, target, *definitions):
    """Without optimisation, which is quick and inlines nothing."""
    output_of("cmake", "-S", ROOT, "-B", folder, "-DEDGEBAYES_WERROR=ON", *definitions)
    output_of("cmake", "--build", folder, "--target", target, "--parallel", "2")
    return sorted(folder.rglob("*.o"))


@pytest.mark.skipif(not shutil.which(CROSS_COMPILER), reason=f"needs {CROSS_COMPILER}")
def test_compiles_for_aarch64(tmp_path):
    objects = build(
        tmp_path,
        "edgebayes_head",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        f"-DCMAKE_CXX_COMPILER={CROSS_COMPILER}",
    )
    (kernels,) = (path for path in objects if path.name == "table.cpp.o")
    assert "AArch64" in output_of("readelf", "--file-header", kernels)


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_compiles_with_clang(tmp_path):
    assert build(tmp_path, "edgebayes_head", "-DCMAKE_CXX_COMPILER=clang++")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several levels")
@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_no_function_is_shared_with_another_level(name, tmp_path):
    """The linker could otherwise pick this level's copy of it for a processor that lacks it."""
    (kernels,) = build(tmp_path, f"edgebayes_head_{name}")
    lines = output_of("nm", "--defined-only", kernels).splitlines()
    symbols = [line.split()[1:] for line in lines]
    functions = [symbol for kind, symbol in symbols if kind in "TW"]
    assert functions
    assert [symbol for symbol in functions if name not in symbol] == []
    assert not any("_GLOBAL__sub_I" in symbol for _, symbol in symbols), "this runs on import"
