import json
import os
import queue
import subprocess
import sys
import threading

import pytest

import edgebayes as eb
from edgebayes.bundle import write_bundle
from live import rig, toy


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it the test is skipped, except in CI."""

    def find(name):
        if not (path := rig.find_program(name)):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
        return path

    return find


@pytest.fixture(scope="session")
def toy_model():
    return eb.Model(toy.bundle(), threads=1)


@pytest.fixture(scope="session")
def toy_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.ebm"
    write_bundle(toy.bundle(), path)
    return path


@pytest.fixture
def camera():
    """A camera that shows "red"."""
    camera = rig.LoopbackCamera(None)
    camera.show(toy.pictures("red"))
    yield camera.start()
    camera.kill()


@pytest.fixture
def sound(program, monkeypatch):
    """A sound server whose microphone hears "red"."""
    program("pulseaudio"), program("pacat")
    server = rig.SoundServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start().play(toy.tone("red"), loop=True)
    yield server
    server.kill()


@pytest.fixture
def broker(program, tmp_path):
    program("mosquitto")
    broker = rig.Broker(tmp_path).start()
    yield broker
    broker.stop()


class Running:
    """A Python process whose lines can be awaited."""

    def __init__(self, arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        self.process = subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **pipes)
        self.output, self.errors = [], []
        self._unread = queue.Queue()
        self._readers = [
            threading.Thread(target=self._read_output, daemon=True),
            threading.Thread(target=self.errors.extend, args=[self.process.stderr], daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def line(self):
        line = self._unread.get(timeout=60)
        assert line is not None, "".join(self.errors)
        return line

    def until(self, condition):
        """The next JSON line that meets the condition."""
        return rig.wait_until(lambda: condition(it := json.loads(self.line())) and it)

    def wait(self):
        status = self.process.wait(120)
        for reader in self._readers:
            reader.join()
        return status

    def _read_output(self):
        for line in self.process.stdout:
            self.output.append(line)
            self._unread.put(line)
        self._unread.put(None)


@pytest.fixture
def python():
    started = []

    def start(*arguments):
        started.append(Running(arguments))
        return started[-1]

    yield start
    for running in started:
        running.process.kill()
        running.wait()


@pytest.fixture
def edgebayes(python):
    return lambda *arguments: python("-m", "edgebayes", *arguments)
