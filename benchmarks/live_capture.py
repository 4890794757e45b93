"""Live capture from a 720p loopback camera and a virtual microphone.

    python benchmarks/live_capture.py M.ebm CLIP.mp4            latency, load, recovery, memory
    python benchmarks/live_capture.py M.ebm CLIP.mp4 --soak 20  minutes of lag and memory

The clip is looped into both sensors. It needs pulseaudio, pulseaudio-utils and libasound2-plugins.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import psutil
import soxr

import edgebayes as eb
from edgebayes.media import open_clip

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from live import rig

FOLLOW = """
import json, sys, edgebayes as eb
with eb.load(sys.argv[1]).stream(eb.Camera(sys.argv[2]), eb.Microphone("vmic")) as stream:
    for p in stream:
        lag, counters = stream.live.capture.now() - p.end, stream.counters
        print(json.dumps(p.to_dict() | {
            "lag": lag, "frames": counters["video"].received, "skipped": stream.skipped,
            "dropped": sum(it.dropped for it in counters.values()),
        }), flush=True)
"""
DECODE = """
import sys, cv2
camera = cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
print("{}", flush=True)
while camera.grab(): pass
"""


class Child:
    """A Python process that prints JSON lines, measured together with its own children."""

    def __init__(self, *arguments, **options):
        self.process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, **options)

    def read(self):
        return json.loads(self.process.stdout.readline())

    def cpu_seconds(self):
        return sum(sum(it.cpu_times()[:2]) for it in self._family())

    def megabytes(self):
        return sum(it.memory_info().rss for it in self._family()) / 1e6

    def close(self):
        began = time.monotonic()
        self.process.terminate()
        self.process.communicate()
        return time.monotonic() - began

    def _family(self):
        return [self.process, *self.process.children()]


def read_clip(path):
    """The clip at 720p and 30 fps as JPEGs, with a sensor's noise, and its sound."""
    random = np.random.default_rng(0)
    pictures = []
    with open_clip(path) as clip:
        for frame in clip.frames:
            large = cv2.resize(frame.pixels(), (1280, 720))
            while len(pictures) < frame.end * 30 - 0.5:
                noise = random.integers(0, 4, large.shape, np.uint8)
                pictures.append(rig.jpeg(cv2.add(large, noise)))
        sounds = list(clip.sounds)
    samples = np.concatenate([sound.samples for sound in sounds])
    samples = soxr.resample(samples, sounds[0].sample_rate, rig.SAMPLE_RATE)
    return pictures, np.resize(samples, len(pictures) * rig.SAMPLE_RATE // 30)


def follow(child, camera, seconds):
    """Rows of lag (ms), frames in transit and resident MB, and the share of a core that it took."""
    rows, began, used = [], time.monotonic(), child.cpu_seconds()
    while time.monotonic() - began < seconds:
        line = child.read()
        rows.append((1000 * line["lag"], camera.sent - line["frames"], child.megabytes()))
    return np.array(rows), (child.cpu_seconds() - used) / (time.monotonic() - began), line


def latency(bundle, camera):
    with contextlib.closing(Child("-c", DECODE, camera.url)) as decoder:
        decoder.read()
        used = decoder.cpu_seconds()
        time.sleep(8)
        decoding = (decoder.cpu_seconds() - used) / 8
    with contextlib.closing(Child("-c", FOLLOW, bundle, camera.url)) as child:
        first = child.read()
        rows, load, _ = follow(child, camera, 60)
    median, p99 = np.percentile(rows[:, 0], [50, 99])
    print(f"window end to prediction: median {median:.0f} ms, p99 {p99:.0f} ms, n = {len(rows)}")
    print(f"the first window, all of whose frames are new: {1000 * first['lag']:.0f} ms")
    print(f"cores: {load:.2f} in all, {decoding:.2f} to decode, {load - decoding:.2f} beyond that")
    print(f"resident: {rows[:, 2].max():.0f} MB")


def recovery(bundle, camera, sound, samples):
    with contextlib.closing(Child("-c", FOLLOW, bundle, camera.url)) as child:
        child.read()
        camera.kill()
        sound.kill()
        times, certain = [time.monotonic()], 0
        while times[-1] - times[0] < 5:
            certain += child.read()["certain"]
            times.append(time.monotonic())
        camera.start()
        sound.start().play(samples, loop=True)
        returned, back = time.monotonic(), {}
        while len(back) < 2:
            beliefs = child.read()["modalities"]
            times.append(time.monotonic())
            back = {name: times[-1] - returned for name in beliefs if beliefs[name]["label"]} | back
    print(f"both killed: longest pause {np.diff(times).max():.2f} s, {certain} certain predictions")
    print("back after: " + ", ".join(f"{name} {seconds:.1f} s" for name, seconds in back.items()))


def every_output(bundle, camera):
    with tempfile.TemporaryDirectory() as folder:
        port = rig.free_port()
        child = Child(
            *("-m", "edgebayes", "live", bundle, "--json", "--web-port", str(port)),
            *("--camera", camera.url, "--microphone", rig.MICROPHONE),
            *("--save", f"{folder}/saved.mp4", "--keep-uncertain", folder, "--error-rate", "1e-9"),
            stderr=subprocess.DEVNULL,
        )
        peak = 0
        for _ in range(20):
            child.read()
            urllib.request.urlopen(f"http://127.0.0.1:{port}/picture").close()
            peak = max(peak, child.megabytes())
        print(f"with --web --save --keep-uncertain: {peak:.0f} MB")
        picture, camera.picture = camera.picture, lambda now: None
        child.read()
        print(f"SIGTERM with those, during a stalled read: {child.close():.2f} s")
        camera.picture = picture


def agreement(model, clip, camera, sound, pictures, samples):
    expected = {it.end: it for it in model.stream(clip)}
    with model.stream(eb.Camera(camera.url), eb.Microphone(rig.MICROPHONE)) as stream:
        camera.show(pictures)
        sound.play(samples)
        played = itertools.takewhile(lambda it: it.end in expected, stream)
        pairs = [(it.label == expected[it.end].label, expected[it.end].certain) for it in played]
    same, certain = np.array(pairs).T
    print(f"labels as on the file: {same.sum()} of {len(same)} windows, ", end="")
    print(f"{same[certain].sum()} of the {certain.sum()} that are certain there")


def synchrony(model, camera, sound):
    with model.stream(eb.Camera(camera.url), eb.Microphone(rig.MICROPHONE)) as stream:
        offsets = 1000 * np.array(rig.clapperboard(stream.live.capture, camera, sound, 15))
    print(f"click after flash: median {np.median(offsets):.0f} ms, worst {abs(offsets).max():.0f}")


def soak(bundle, camera, minutes):
    print("minutes  median lag  p99 lag  frames in transit  resident MB  cores  machine load")
    with contextlib.closing(Child("-c", FOLLOW, bundle, camera.url)) as child:
        child.read()
        for part in range(1, 11):
            rows, load, last = follow(child, camera, 6 * minutes)
            lag, transit, _ = np.median(rows, axis=0)
            print(
                f"{part * minutes / 10:7.1f} {lag:8.0f} ms {np.percentile(rows[:, 0], 99):5.0f} ms "
                f"{transit:18.0f} {rows[:, 2].max():12.1f} {load:6.2f} {os.getloadavg()[0]:13.1f}",
                flush=True,
            )
    print(f"{last['skipped']} windows skipped, {last['dropped']} items dropped")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle")
    parser.add_argument("clip")
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    arguments = parser.parse_args()
    pictures, samples = read_clip(arguments.clip)
    camera, sound = rig.LoopbackCamera(None).start(), rig.SoundServer().start()
    os.environ.update(sound.environment)
    try:
        camera.show(pictures)
        sound.play(samples, loop=True)
        if arguments.soak:
            soak(arguments.bundle, camera, arguments.soak)
            return
        latency(arguments.bundle, camera)
        recovery(arguments.bundle, camera, sound, samples)
        every_output(arguments.bundle, camera)
        model = eb.load(arguments.bundle)
        agreement(model, arguments.clip, camera, sound, pictures, samples)
        synchrony(model, camera, sound)
    finally:
        sound.kill()


if __name__ == "__main__":
    main()
