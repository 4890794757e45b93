"""Decides which device runs each modality's backbone and head."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from edgebayes.bundle import Modality
from edgebayes.bundle.graph_head import GraphHead
from edgebayes.compute import available_devices
from edgebayes.errors import DeviceError, InputError
from edgebayes.text import printable

Opened = TypeVar("Opened")
DeviceChoice = str | Mapping[str, "DeviceChoice"]

_PARTS = ("backbone", "head")
_ACCELERATORS = ("NPU", "GPU")  # in AUTO's order: the NPU draws the least power

# With no handler set up, Python prints only warnings, and AUTO's choice has to be seen.
_announce = logging.getLogger("edgebayes.devices").warning


class Placement:
    """Follows a choice such as "NPU", "auto" or "GPU, head=CPU, audio.backbone=NPU".

    A mapping with those keys does as well. The most exact key wins: `modality.part`, then `part`,
    then `modality`, then the device without a key, then the CPU.
    """

    def __init__(self, choice: DeviceChoice, modalities: Mapping[str, Modality]) -> None:
        self.devices: dict[str, dict[str, str]] = {name: {} for name in modalities}
        self._modalities = modalities
        self._automatic: list[str] = []
        self._asked: dict[str, str] = {}
        keys = [*modalities, *_PARTS, *(f"{name}.{part}" for name in modalities for part in _PARTS)]
        spellings = {key.casefold(): key for key in ("", *keys)}
        for written, device in _entries(choice):
            key = written if written in keys else spellings.get(written.casefold())
            if key is None:
                raise InputError(f"device names {written!r}. Expected one of {', '.join(keys)}.")
            found = _find(device)
            if self._asked.setdefault(key, found) != found:
                raise InputError(
                    f"device names both {self._asked[key]} and {found} for {key or 'the model'}."
                )

    def open(self, name: str, part: str, opener: Callable[[str], Opened]) -> Opened:
        """What `opener` makes of the device for a modality's backbone or head."""
        keys = (f"{name}.{part}", part, name, "")
        device = next((self._asked[key] for key in keys if key in self._asked), "CPU")
        if device != "AUTO":
            self.devices[name][part] = device
            return opener(device)
        # The kernels finish a chain of layers sooner than a device could be handed its input.
        is_heavy = part == "backbone" or isinstance(self._modalities[name].head, GraphHead)
        for device in _accelerators() if is_heavy else ():
            try:
                opened = opener(device)
                break
            except DeviceError as refusal:
                _announce(printable(f"AUTO passes over a device for the {name} {part}. {refusal}"))
        else:
            device, opened = "CPU", opener("CPU")
        self.devices[name][part] = device
        self._automatic.append(f"{name} {part} on {device}")
        return opened

    def announce(self) -> None:
        """Say what AUTO chose, if it chose anything."""
        if self._automatic:
            _announce(printable(f"AUTO runs the {', '.join(self._automatic)}."))


def _entries(choice: object, within: str = "") -> Iterator[tuple[str, str]]:
    """Each key, which is empty for the model as a whole, with its device."""
    if isinstance(choice, Mapping):
        for key, inner in choice.items():
            yield from _entries(inner, f"{within}.{key}".strip("."))
    elif isinstance(choice, str):
        for entry in choice.split(","):
            key, _, device = entry.rpartition("=")
            yield f"{within}.{key.strip()}".strip("."), device.strip()
    else:
        raise InputError(f"device must be a name such as 'NPU', or a mapping, got {choice!r}.")


def _find(name: str) -> str:
    """OpenVINO's name for a device. Where it numbers several GPUs, "GPU" is the first."""
    wanted = name.upper()
    if wanted in ("CPU", "AUTO"):  # asking what is present starts every driver
        return wanted
    present = available_devices()
    for device in present:
        if wanted in (device, device.partition(".")[0], f"{device}.0"):
            return device
    raise DeviceError(
        f"There is no device {name!r} here. Present: {', '.join(present)}. AUTO picks among them."
    )


def _accelerators() -> list[str]:
    present = available_devices()
    return [device for kind in _ACCELERATORS for device in present if device.startswith(kind)]
