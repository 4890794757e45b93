"""A small program that lists microphones, or writes one's sound to standard output.

PortAudio gets a process of its own. It sees new devices only when it is initialised afresh, which
would close the application's other streams, and it blocks without limit on a stalled sound server.
This file is run by its path, so it imports nothing from edgebayes.

It writes a line of JSON, then blocks: a `HEADER` followed by interleaved float32 samples.
"""

import json
import os
import queue
import struct
import sys
import threading
import time
from typing import Any

HEADER = struct.Struct("=dI?")  # arrival by the monotonic clock, bytes, whether sound was lost

_BLOCK_SECONDS = 0.01
_BUFFERED_BLOCKS = 100
_OPENING_SECONDS = 8.0
_STALL_SECONDS = 2.5


def _say(message: Any) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()


def _choose(sounddevice: Any, inputs: list[Any], wanted: int | str | None) -> Any:
    if wanted is None:
        wanted = sounddevice.default.device[0]
    if isinstance(wanted, int):
        found = [it for it in inputs if it["index"] == wanted]
    else:
        found = [it for it in inputs if it["name"] == wanted]
        found = found or [it for it in inputs if wanted.casefold() in it["name"].casefold()]
    if len(found) != 1:
        raise LookupError("several have that name" if found else "there is no such device")
    return found[0]


def _open(sounddevice: Any, device: Any, blocks: queue.Queue[bytes]) -> Any:
    """Open a device at its own rate: many refuse any other, and some refuse mono."""
    lost = False

    def take(samples: Any, count: int, times: Any, status: Any) -> None:
        nonlocal lost
        header = HEADER.pack(time.monotonic(), len(samples), lost or status.input_overflow)
        lost = blocks.full()
        if not lost:
            blocks.put(header + bytes(samples))

    rate, most = device["default_samplerate"], device["max_input_channels"]
    settings = {
        "samplerate": rate,
        "blocksize": round(rate * _BLOCK_SECONDS),
        "device": device["index"],
        "dtype": "float32",
        "callback": take,
        "finished_callback": lambda: os._exit(0),  # the only sign that a sound server has gone
    }
    try:
        return sounddevice.RawInputStream(channels=min(most, 2), **settings)
    except sounddevice.PortAudioError:
        return sounddevice.RawInputStream(channels=most, **settings)


def _serve(request: dict[str, Any]) -> None:
    watchdog = threading.Timer(_OPENING_SECONDS, os._exit, [1])
    watchdog.start()
    try:
        import sounddevice
    except OSError:
        _say({"error": "PortAudio is not installed (sudo apt install libportaudio2)"})
        return
    inputs = [it for it in sounddevice.query_devices() if it["max_input_channels"]]
    if "device" not in request:
        _say({"devices": inputs})
        return
    blocks: queue.Queue[bytes] = queue.Queue(_BUFFERED_BLOCKS)
    try:
        stream = _open(sounddevice, _choose(sounddevice, inputs, request["device"]), blocks)
        stream.start()
    except (LookupError, sounddevice.PortAudioError) as error:
        _say({"error": error.args[0], "devices": inputs})
        return
    block = blocks.get(timeout=_STALL_SECONDS)
    watchdog.cancel()
    _say({"sample_rate": round(stream.samplerate), "channels": stream.channels})
    while True:
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
        block = blocks.get(timeout=_STALL_SECONDS)


if __name__ == "__main__":
    try:
        _serve(json.loads(sys.argv[1]))
    finally:
        os._exit(0)  # PortAudio's own clean-up would wait for a server that has stalled
