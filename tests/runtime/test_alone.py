"""The runtime in a Python that holds only its declared dependencies."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import edgebayes
import edgebayes_export
from dependencies import link_requirements

# strace would show more, but every library here that could phone home does it from Python.
WATCHED = """
import os, sys
def watch(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddr", "socket.gethostby", "socket.send")):
        os.write(2, f"NETWORK {event} {arguments}".encode())
sys.addaudithook(watch)
from edgebayes.cli import main
main()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs the command with links to those packages as the whole of its site-packages."""
    site, home = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("home")
    link_requirements(site, metadata.distribution("edgebayes"))
    (site / "edgebayes_export").symlink_to(Path(edgebayes_export.__file__).parent)
    source = Path(edgebayes.__file__).parent
    own = {file.relative_to(source): file for file in source.rglob("*.py")}
    for file in metadata.files("edgebayes"):
        if file.suffix == ".so":
            own[file.relative_to("edgebayes")] = file.locate()
    for name, file in own.items():
        (site / "edgebayes" / name).parent.mkdir(parents=True, exist_ok=True)
        (site / "edgebayes" / name).symlink_to(file)

    def run(*arguments):
        # No CI variable either: OpenVINO holds its telemetry back where it sees one.
        environment = {"PYTHONPATH": str(site), "HOME": str(home), "PATH": os.environ["PATH"]}
        command = [sys.executable, "-S", "-c", WATCHED, *map(str, arguments)]
        return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)

    return run


def test_it_predicts_without_torch_or_a_network(run, bundle, fresh_clips):
    result = run("predict", bundle, fresh_clips / "swinging" / "00.mp4", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["label"] == "swinging"


def test_it_calibrates_and_evaluates_without_torch(run, bundle, fresh_clips):
    calibrated = run("calibrate", bundle, fresh_clips, "-o", "new.ebm", "--quiet")
    assert (calibrated.returncode, calibrated.stderr) == (0, "")
    evaluated = run("evaluate", bundle, fresh_clips, "--json")
    assert evaluated.returncode == 0 and "NETWORK" not in evaluated.stderr
    assert json.loads(evaluated.stdout.splitlines()[0])


@pytest.mark.parametrize("command", ["demo", "train"])
def test_workstation_commands_say_what_to_install(run, clips, command):
    result = run(command, *([clips] if command == "train" else []), "-o", "out")
    assert result.returncode == 1
    assert "[export]" in result.stderr and "Traceback" not in result.stderr
