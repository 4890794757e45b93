"""A process starts quickly if it leaves alone the libraries that its job does not need."""

import subprocess
import sys

import pytest

from edgebayes.bundle import write_bundle
from edgebayes.cli import main
from evaluation.arrays import write_examples, write_model
from live import toy

FOR_FITTING = {"torch", "sklearn", "matplotlib", "onnx", "edgebayes_export"}
FOR_OTHER_JOBS = FOR_FITTING | {"scipy", "rich", "sounddevice", "paho", "asyncio"}
FOR_RUNNING = {"openvino", "cv2", "av", "soxr"}


def imported_by(code, *arguments):
    script = f"import sys\nfrom edgebayes.cli import main\n{code}\nprint(*sys.modules)"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(output.splitlines()[-1].split())


def imported_by_command(*arguments):
    return imported_by("main(standalone_mode=False)", *arguments)


@pytest.fixture
def toy_files(tmp_path):
    write_bundle(toy.bundle(), tmp_path / "toy.ebm")
    return tmp_path / "toy.ebm", toy.write_scenes(tmp_path / "red.mp4", [("red", 1)])


def test_help_needs_no_library_but_click():
    code = "for it in [], *zip(sys.argv[1:]): main([*it, '--help'], standalone_mode=False)"
    imported = imported_by(code, *main.list_commands(None))
    assert "edgebayes.cli.bench" in imported
    assert not imported & (FOR_OTHER_JOBS | FOR_RUNNING | {"numpy", "msgspec"})


def test_predicting_needs_only_the_runtime(toy_files):
    imported = imported_by_command("predict", *toy_files, "--json")
    assert "openvino" in imported and not imported & FOR_OTHER_JOBS


def test_inspecting_compiles_and_decodes_nothing(toy_files):
    assert not imported_by_command("inspect", toy_files[0]) & (FOR_OTHER_JOBS | FOR_RUNNING)


def test_evaluating_fits_nothing(tmp_path):
    model, clips = write_model(tmp_path / "m.ebm", "ab"), write_examples(tmp_path / "x", "ab", 10)
    assert not imported_by_command("evaluate", model, clips) & FOR_FITTING


# Slow imports hold the first thread inside OpenVINO's set-up until the second gets there.
FIRST_CALLS_AT_ONCE = """
import builtins, threading, time
import numpy as np
from edgebayes.compute import CompiledGraph, ov, store_graph

x = ov.opset13.parameter([1], ov.Type.f32)
graphs = [CompiledGraph(store_graph(ov.Model(ov.opset13.relu(x), [x]))) for _ in range(2)]
real = builtins.__import__
builtins.__import__ = lambda *a, **k: time.sleep(0.05) or real(*a, **k)
threads = [threading.Thread(target=it, args=[np.zeros(1, np.float32)]) for it in graphs]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
"""


def test_the_first_calls_of_a_process_may_come_from_two_threads_at_once():
    subprocess.run([sys.executable, "-c", FIRST_CALLS_AT_ONCE], check=True, timeout=60)
