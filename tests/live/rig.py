"""Real devices without hardware: a camera on loopback, a sound server and an MQTT broker."""

import contextlib
import getpass
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np

MICROPHONE = "vmic"
SAMPLE_RATE = 48_000


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def jpeg(pixels):
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


class LoopbackCamera:
    """Serves Motion JPEG over HTTP. `picture(now)` gives each JPEG, or None to stall."""

    def __init__(self, picture, fps=30):
        self.picture, self.fps = picture, fps
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/video"
        self.viewers = set()
        self.sent = 0
        self._server = None

    def show(self, pictures):
        """Loop JPEGs, the first of them now."""
        began = time.monotonic()
        self.picture = lambda now: pictures[int((now - began) * self.fps) % len(pictures)]

    def start(self):
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                camera.viewers.add(self)
                with contextlib.suppress(OSError):
                    camera._serve(self.wfile, self.server)
                camera.viewers.discard(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def kill(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()

    def _serve(self, pipe, server):
        began = time.monotonic()
        for index in itertools.count():
            time.sleep(max(0, began + index / self.fps - time.monotonic()))
            if self._server is not server:
                return
            if data := self.picture(time.monotonic()):
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.sent += 1
                pipe.write(head % len(data) + data + b"\r\n")


class SoundServer:
    """PulseAudio with one virtual microphone, seen by processes that have its `environment`."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()  # a socket's path has to be short
        home = Path(self._folder.name)
        self._socket = home / "pulse.sock"
        self.environment = {
            "XDG_RUNTIME_DIR": str(home),
            "XDG_CONFIG_HOME": str(home),
            "PULSE_SERVER": f"unix:{self._socket}",
        }
        (home / "alsa").mkdir()
        (home / "alsa/asoundrc").write_text(
            f'pcm.{MICROPHONE} {{ type pulse; device vmic.monitor; hint.description "virtual" }}'
        )
        self.process = self._player = None

    def start(self):
        self._socket.unlink(missing_ok=True)
        sink = f"sink_name=vmic rate={SAMPLE_RATE} channels=1 format=s16le norewinds=1"
        self.process = self._run(
            *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"),
            *("--disable-shm", "-L", f"module-null-sink {sink}"),
            *("-L", f"module-native-protocol-unix socket={self._socket} auth-anonymous=1"),
        )
        wait_until(self._socket.exists)
        return self

    def play(self, samples, loop=False):
        """Play float32 samples into the microphone, in place of whatever was playing."""
        player = self.open_player(200)

        def pour():
            with contextlib.suppress(OSError), player.stdin as pipe:
                pipe.writelines(itertools.repeat(samples.tobytes(), 10**6 if loop else 1))

        threading.Thread(target=pour, daemon=True).start()

    def open_player(self, latency_milliseconds):
        self.hush()
        self._player = self._run(
            *("pacat", "-d", "vmic", "--format=float32le", "--channels=1"),
            *(f"--rate={SAMPLE_RATE}", f"--latency-msec={latency_milliseconds}"),
            stdin=subprocess.PIPE,
            bufsize=0,
        )
        return self._player

    def hush(self):
        _end(self._player)

    def kill(self):
        _end(self.process)
        self.hush()

    def _run(self, *command, **options):
        environment = os.environ | self.environment | {"HOME": self._folder.name}
        return subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL, **options)


def clapperboard(capture, camera, sound, claps):
    """Flash and click together. Returns the seconds by which each click was timed later."""
    dark, bright = (jpeg(np.full((120, 160, 3), level, np.uint8)) for level in (0, 255))
    click = np.resize(np.float32([0.5] * 24 + [-0.5] * 24), SAMPLE_RATE // 10).tobytes()
    flashes, clicks, wanted = [], [], threading.Event()

    def picture(now):
        if not wanted.is_set():
            return dark
        wanted.clear()
        player.stdin.write(click)
        return bright

    def see(frame):
        if frame.pixels().min() > 200:
            flashes.append(frame.time)

    def hear(block):
        if (loud := np.flatnonzero(abs(block.samples) > 0.25)).size:
            clicks.append(block.time + loud[0] / block.sample_rate)

    player, camera.picture = sound.open_player(5), picture
    capture.inlets["video"].listeners.append(see)
    capture.inlets["audio"].listeners.append(hear)
    time.sleep(1)
    offsets = []
    for _ in range(claps):
        flashes.clear()
        clicks.clear()
        wanted.set()
        wait_until(lambda: flashes and clicks)
        offsets.append(clicks[0] - flashes[0])
        time.sleep(0.4)
    player.stdin.close()
    return offsets


def _end(process):
    if process:
        process.kill()
        process.wait()


class Broker:
    """Mosquitto on loopback. It keeps its subscribers' sessions across a restart."""

    def __init__(self, folder):
        self.port = free_port()
        self._settings = folder / "mosquitto.conf"
        self._settings.write_text(
            f"listener {self.port} 127.0.0.1\npassword_file {folder}/passwords\n"
            f"persistence true\npersistence_location {folder}/\nuser {getpass.getuser()}\n"
        )
        add_user = ["mosquitto_passwd", "-c", "-b", folder / "passwords", "device", "s3cret/#"]
        subprocess.run(add_user, check=True, capture_output=True)
        self.url = f"mqtt://device:s3cret%2F%23@127.0.0.1:{self.port}/site/kitchen"

    def start(self):
        command = [find_program("mosquitto"), "-c", self._settings]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        self._process.terminate()
        self._process.wait()


def find_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")
