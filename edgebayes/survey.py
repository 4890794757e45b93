"""What this machine offers, and what to do about what it lacks."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from edgebayes.compute import available_devices
from edgebayes.errors import DeviceError
from edgebayes.head.simd import simd_level
from edgebayes.live.camera import list_cameras
from edgebayes.live.microphone import list_microphones

_ACCELERATORS = {
    "GPU": ("dri/renderD*", "Intel's compute runtime (intel-opencl-icd)"),
    "NPU": ("accel/accel*", "Intel's linux-npu-driver"),
}


@dataclass(frozen=True)
class Finding:
    present: list[str]
    remedies: list[str] = field(default_factory=list)


def survey(dev: Path = Path("/dev")) -> dict[str, Finding]:
    """Cameras, microphones, compute devices and the SIMD level. `dev` holds the device files."""
    return {
        "cameras": _cameras(dev),
        "microphones": _microphones(dev),
        "compute": _compute(dev),
        "simd": Finding([simd_level()]),
    }


def _cameras(dev: Path) -> Finding:
    if cameras := list_cameras(dev):
        return Finding(cameras)
    return Finding([], ["Plug one in, or name a network camera by its rtsp:// or http:// URL."])


def _microphones(dev: Path) -> Finding:
    try:
        microphones = list_microphones()
    except DeviceError as error:
        return Finding([], [f"{error} Everything else works without it."])
    if microphones:
        return Finding(microphones)
    advice = _permission(dev, "snd/pcm*c", "audio")
    return Finding([], [advice or "Plug one in. In a container, pass --device /dev/snd."])


def _compute(dev: Path) -> Finding:
    present, remedies = available_devices(), []
    for name, (pattern, driver) in _ACCELERATORS.items():
        if not any(device.startswith(name) for device in present):
            advice = _permission(dev, pattern, "render") or f"If there is one, install {driver}."
            remedies.append(f"No Intel {name}. {advice}")
    return Finding(present, remedies)


def _permission(dev: Path, pattern: str, group: str) -> str | None:
    for device in sorted(dev.glob(pattern)):
        if not os.access(device, os.R_OK | os.W_OK):
            return f"No permission for {device}: sudo usermod -aG {group} $USER, and log in again."
    return None
