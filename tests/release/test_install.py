"""The sdist, the wheel and a git URL, used from clean environments outside the checkout.

These compile the extensions afresh, so only `make wheel-check` and `make git-check` run them.
"""

import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from dependencies import link_requirements

ROOT = Path(__file__).parents[2]
EXTENSIONS = {
    name: f"edgebayes/{name}/_kernels{sysconfig.get_config_var('EXT_SUFFIX')}"
    for name in ("head", "sequence")
}
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86-64")

LOAD = """
import sys
from importlib import util
spec = util.spec_from_file_location("_kernels", sys.argv[1])
spec.loader.exec_module(module := util.module_from_spec(spec))
print(module.simd_level())
"""
RUN_BOTH = """
import json, sys
import numpy as np
from edgebayes.bundle import read_bundle, unpacked
from edgebayes.head import NativeEngine, Sampling, simd_level
from edgebayes.sequence import SequenceScorer
random = np.random.default_rng(0)
head = unpacked(read_bundle(sys.argv[1]).modalities["input"].head)
logits = NativeEngine(head, Sampling()).logits(random.normal(size=(1, head.features)))
spec = read_bundle(sys.argv[2]).modalities["wrist"].input
scores = SequenceScorer(spec.model).log_likelihoods([random.normal(size=(30, spec.channels))])
print(json.dumps([simd_level(), [*logits.mean(axis=1)[0].tolist(), *scores[0].tolist()]]))
"""


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    """A new virtual environment with `source` installed, and nothing that it does not declare."""

    def __init__(self, folder, source):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin" / "python"
        (self.site,) = folder.glob("lib/python*/site-packages")
        self._pip("install", "--no-deps", "--no-compile", source)
        self.provide()

    def provide(self, *extras):
        (installed,) = metadata.distributions(name="edgebayes", path=[str(self.site)])
        link_requirements(self.site, installed, extras)
        # With no index, this succeeds only if every declared version is already satisfied.
        self._pip("install", "--no-index", "--dry-run", f"edgebayes[{','.join(extras)}]")

    def run(self, *command):
        variables = {name: it for name, it in os.environ.items() if name != "PYTHONPATH"}
        return output_of(*command, cwd=self.folder, env=variables)

    def edgebayes(self, *arguments):
        return self.run(self.folder / "bin" / "edgebayes", *arguments)

    def _pip(self, *arguments):
        self.run(sys.executable, "-m", "pip", "--python", self.python, *arguments)


def check_main_job(full, bare, folder):
    """Train in one environment, and predict in another."""
    from edgebayes_export.demo.rendering import film_training_clips

    film_training_clips(folder / "clips", 4)
    film_training_clips(folder / "new", 1, seed=1)
    full.provide("export")
    full.edgebayes("train", folder / "clips", "-o", folder / "model.ebm", "--quiet")
    answer = bare.edgebayes(
        "predict", folder / "model.ebm", folder / "new/swinging/00.mp4", "--json"
    )
    assert json.loads(answer)["label"] == "swinging"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The unpacked sdist."""
    folder = tmp_path_factory.mktemp("sdist")
    output_of(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
    (sdist,) = folder.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder)
    return folder / sdist.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def wheel(source):
    variables = os.environ | {"CCACHE_BASEDIR": str(source)}
    folder = source.parent
    command = sys.executable, "-m", "build", "--wheel", "--outdir", folder, source
    output_of(*command, cwd=folder, env=variables)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("bare"), wheel)


def files_of_the_project(*folders):
    listing = "git", "ls-files", "--cached", "--others", "--exclude-standard", *folders
    return set(output_of(*listing, cwd=ROOT).splitlines())


@pytest.mark.wheel
def test_the_sdist_holds_the_project_and_nothing_else(source):
    files = (path.relative_to(source) for path in source.rglob("*") if path.is_file())
    held = {str(path) for path in files if path.parts[0] != "build"}
    assert held == files_of_the_project() | {"PKG-INFO"}


@pytest.mark.wheel
def test_the_wheel_holds_both_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if not re.search(r"/$|\.dist-info/", name)}
    sources = {name.removeprefix("export/") for name in files_of_the_project("edgebayes", "export")}
    assert held == sources | set(EXTENSIONS.values())


@pytest.mark.wheel
def test_the_wheel_trains_and_then_predicts_without_torch(wheel, bare, tmp_path):
    assert not list(bare.site.glob("torch*"))
    check_main_job(Environment(tmp_path / "full", wheel), bare, tmp_path)


@pytest.mark.git
def test_a_git_url_trains_and_predicts(tmp_path):
    environment = Environment(tmp_path / "full", f"git+{ROOT.as_uri()}")
    check_main_job(environment, environment, tmp_path)


@pytest.mark.wheel
@x86_only
@pytest.mark.parametrize("name", EXTENSIONS)
def test_only_dispatched_kernels_go_beyond_the_first_x86_64(name, source, bare, tmp_path):
    """An assembler that knows only that processor must accept every other instruction."""
    (unstripped,) = source.glob(f"build/*/csrc/{name}/_kernels*.so")
    for index, library in enumerate((unstripped, bare.site / EXTENSIONS[name])):
        output_of("objcopy", "-O", "binary", "-j", ".text", library, tmp_path / str(index))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()

    listing = output_of("objdump", "-d", "--no-show-raw-insn", "--no-addresses", unstripped)
    common, dispatched = set(), set()
    for symbol, body in re.findall(r"^<(.*)>:\n((?:\t.*\n)+)", listing, re.MULTILINE):
        # Jumps and padding are not listed in a form that can be assembled again.
        lines = re.sub(r"#.*|<.*>", "", body).splitlines()
        kept = (it for it in lines if not re.match(r"\t(j|call|bnd|notrack|data16|cs |nop)", it))
        (dispatched if re.search(r"4avx2|6avx512", symbol) else common).update(kept)

    def refused(lines):
        command = "as", "-march=generic64", "-o", tmp_path / "out.o"
        text = "\n".join(lines) + "\n"
        errors = subprocess.run(command, input=text, capture_output=True, text=True).stderr
        return set(re.findall(r"Error: (.*)", errors))

    # Older processors read endbr64 as nop and tzcnt as bsf, and xgetbv is asked for first.
    harmless = re.compile("endbr64|tzcnt|xgetbv")
    assert refused(it for it in common if not harmless.search(it)) == set()
    assert len(common) > 1000 and refused(dispatched)


@pytest.mark.wheel
@x86_only
def test_both_extensions_load_on_the_first_x86_64(bare):
    emulated = "qemu-x86_64", "-cpu", "qemu64,-pni", bare.python, "-c", LOAD
    for library in EXTENSIONS.values():
        assert bare.run(*emulated, bare.site / library) == "baseline\n"


@pytest.mark.wheel
@x86_only
def test_both_extensions_give_the_same_answers_without_avx(bare):
    """On a Nehalem, because NumPy's own wheels need x86-64-v2."""
    bundles = (ROOT / f"tests/bundle/released/1/{name}.ebm" for name in ("packed", "sequence"))
    command = bare.python, "-c", RUN_BOTH, *bundles
    # OpenBLAS obeys this variable over the processor, so the host's value must not reach it.
    emulator = "qemu-x86_64", "-cpu", "Nehalem", "-E", "OPENBLAS_CORETYPE=Nehalem"
    level, answers = json.loads(bare.run(*emulator, *command))
    assert level == "baseline"
    assert answers == pytest.approx(json.loads(bare.run(*command))[1], rel=1e-4, abs=1e-3)
