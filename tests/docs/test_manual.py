"""The examples of every page run as they are written, in order, and every link leads somewhere."""

import glob
import re
import shlex
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

import edgebayes as eb
from docs import props
from edgebayes.cli import main
from live.conftest import camera, program, sound, toy_path  # noqa: F401 - fixtures

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# These would run for minutes, or for ever.
SHORTENED = {
    "live": "--duration 1",
    "record": "--takes 2 --seconds 1 --countdown 0",
    "train": "--video-backbone net.onnx,pixels=0..1 --audio-backbone none --method deterministic",
}
# These need published checkpoints. tests/export/test_paper_model.py and
# tests/third_party/test_backbones.py take the same paths with random weights.
NEEDS_WEIGHTS = ("resnet-101-kinetics.pth", "timm/resnet18.a1_in1k")


@pytest.fixture
def sensors(request, monkeypatch):
    """Gives the page a camera 0 and a default microphone, and ends each stream after a moment."""
    url, real_camera, real_stream = (
        request.getfixturevalue("camera").url,
        eb.Camera,
        eb.Model.stream,
    )
    request.getfixturevalue("sound")
    monkeypatch.setenv("EDGEBAYES_CAMERA", url)
    monkeypatch.setattr(eb, "Camera", lambda index: real_camera(url))

    def stream(*arguments, **options):
        opened = real_stream(*arguments, **options)
        if any(not isinstance(source, str) for source in arguments[1:]):
            threading.Timer(1.5, opened.close).start()
        return opened

    return lambda: monkeypatch.setattr(eb.Model, "stream", stream)


def run_command(line):
    name, *words = shlex.split(line, comments=True)[1:]
    words = [word.strip("[]") for word in words]
    if "SEQUENCES" not in words:
        words = SHORTENED.get(name, "").split() + words  # the page's own options come last, and win
    expanded = [found for word in words for found in glob.glob(word) or [word]]  # noqa: PTH207
    result = CliRunner().invoke(main, [name, *expanded], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.filterwarnings("ignore")  # so few clips calibrate badly, and are told so
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_examples_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "models", raising=False)
    text = page.read_text(encoding="utf-8")
    blocks = BLOCK.findall(text)
    setting = getattr(props, page.stem.replace("-", "_"), props.kitchen)
    names = setting(request.getfixturevalue("toy_path"))
    is_live = re.search(r"eb\.(Camera|Feed)|edgebayes (live|record)", str(blocks))
    end_streams = request.getfixturevalue("sensors") if is_live else lambda: None
    for code in (code for language, code in blocks if language == "toml"):
        Path("kitchen.toml").write_text(code)

    for language, code in blocks:
        if language == "python" and not any(name in code for name in NEEDS_WEIGHTS):
            end_streams()
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("edgebayes ") and not any(name in line for name in NEEDS_WEIGHTS):
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_benchmarks_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]
    for script in re.findall(r"\b(?:benchmarks|scripts|examples)/\w+\.\w+", text):
        assert (ROOT / script).exists(), script
