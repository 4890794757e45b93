"""Keeps a device connected for as long as it is wanted."""

import logging
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from edgebayes.errors import DeviceError
from edgebayes.live.capture import Capture, Inlet, Link, Source

_FIRST_PAUSE = 0.1
_SUSPECT_SECONDS = (4.0, 60.0)  # frozen or silent may be the truth, so reconnect ever more rarely

_log = logging.getLogger("edgebayes.live")


class Sensor(Source):
    """A device that must open once, and is then reopened whenever it fails."""

    longest_pause: ClassVar[float] = 1.0  # seconds between attempts; more would delay the return

    @abstractmethod
    def connect(self, link: Link) -> AbstractContextManager[Iterator[Any]]:
        """Open the device or raise `DeviceError`. Its items end when it fails; None is a loss."""

    def remedy(self) -> str:
        """What to try when the device does not open at the start."""
        return ""

    def check(self) -> None:
        """Open the device and release it again, or raise `DeviceError`."""
        Capture({kind: Inlet(kind, self) for kind in self.kinds or ()}).open().close()

    def run(self, link: Link) -> None:
        pause, patience = _FIRST_PAUSE, _SUSPECT_SECONDS[0]
        while not link.stopping.is_set():
            began = time.monotonic()
            try:
                with self.connect(link) as items:
                    self._report(link, connected=True)
                    gave_up = self._relay(link, items, patience)
            except DeviceError as error:
                if not link.opened.done():
                    raise DeviceError(f"{error} {self.remedy()}".strip()) from None
                gave_up = False
            if time.monotonic() - began > patience + _SUSPECT_SECONDS[0]:  # it worked for a while
                pause, patience = _FIRST_PAUSE, _SUSPECT_SECONDS[0]
            if gave_up:
                patience = min(2 * patience, _SUSPECT_SECONDS[1])
            elif not link.stopping.is_set():
                self._report(link, connected=False)
                link.stopping.wait(pause)
                pause, patience = min(2 * pause, self.longest_pause), _SUSPECT_SECONDS[0]

    def _relay(self, link: Link, items: Iterator[Any], patience: float) -> bool:
        """Deliver until the device fails, or (True) until it has been suspect for too long."""
        trusted = time.monotonic()
        for item in items:
            if link.stopping.is_set():
                break
            for inlet in link.inlets.values():
                if item is None:
                    inlet.counters.dropped += 1
                else:
                    link.deliver(inlet, item)
                if not inlet.suspect:
                    trusted = time.monotonic()
            if time.monotonic() - trusted > patience:
                return True
        return False

    def _report(self, link: Link, *, connected: bool) -> None:
        if any(inlet.connected != connected for inlet in link.inlets.values()):
            _log.info("%r %s", self, "is back." if connected else "is lost; reopening it.")
        for inlet in link.inlets.values():
            inlet.connected = connected
            inlet.counters.reopened += connected and link.opened.done()
        if not link.opened.done():
            link.opened.set_result(None)
