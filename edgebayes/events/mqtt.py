"""Publishes predictions and events to an MQTT broker."""

import contextlib
import json
import logging
import socket
import time
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgebayes.errors import InputError
from edgebayes.events.detection import Event
from edgebayes.live.addresses import without_secrets
from edgebayes.runtime import Prediction

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_QUEUED_EVENTS = 1000
_FAREWELL_SECONDS = 0.3

_log = logging.getLogger("edgebayes.mqtt")


class MqttPublisher:
    """Publishes JSON under the prefix of `mqtt[s]://[user:password@]host[:port][/prefix]`.

    Events wait for a broker that is away, while predictions, which go stale, do not. The retained
    `status` is "online" or "offline". The prefix is `edgebayes/HOSTNAME` unless one is given.
    """

    def __init__(self, url: str) -> None:
        parts = _parse(url)
        self.prefix = unquote(parts.path).strip("/") or f"edgebayes/{socket.gethostname()}"
        if set(self.prefix) & set("+#") or not self.prefix.isprintable():
            raise InputError("An MQTT prefix cannot hold +, # or control characters.")
        self._name = without_secrets(url)
        self._state = ""
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if parts.username:
            client.username_pw_set(unquote(parts.username), unquote(parts.password or "") or None)
        if parts.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self.prefix}/status", "offline", qos=1, retain=True)
        client.max_queued_messages_set(_QUEUED_EVENTS)
        client.reconnect_delay_set(1, 4)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._note("cannot be reached; still trying")
        client.connect_async(parts.hostname or "", parts.port or _PORTS[parts.scheme], keepalive=15)
        client.loop_start()

    def publish(self, prediction: Prediction | None, events: Iterable[Event] = ()) -> None:
        """Send a prediction and its events, each with the wall clock's `time`. It never blocks."""
        stamp = {"time": round(time.time(), 3)}
        if prediction and self._client.is_connected() and not self._client.want_write():
            message = json.dumps(prediction.to_dict() | stamp)
            self._client.publish(f"{self.prefix}/predictions", message)
        for event in events:
            self._client.publish(
                f"{self.prefix}/events", json.dumps(event.to_dict() | stamp), qos=1
            )

    def close(self) -> None:
        self._client.on_connect_fail = None
        with contextlib.suppress(RuntimeError, ValueError):  # the broker is away
            self._announce("offline").wait_for_publish(_FAREWELL_SECONDS)
        self._client.disconnect()  # which ends the network thread; joining it could take seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _on_connect(self, client: Client, data: Any, flags: Any, reason: Any, options: Any) -> None:
        self._note(f"refuses the connection: {reason}" if reason.is_failure else "is connected")
        if not reason.is_failure:
            self._announce("online")

    def _announce(self, status: str) -> Any:
        return self._client.publish(f"{self.prefix}/status", status, qos=1, retain=True)

    def _note(self, state: str) -> None:
        if state != self._state:
            self._state = state
            level = logging.INFO if state == "is connected" else logging.WARNING
            _log.log(level, "The broker %s %s.", self._name, state)


def _parse(url: str) -> SplitResult:
    with contextlib.suppress(ValueError):  # whose message could quote the password
        parts = urlsplit(url)
        stray = "@" in parts.path or "?" in url or "#" in url
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and not stray:
            return parts
    raise InputError(
        "Expected mqtt://[user:password@]host[:port][/prefix], or mqtts:// for TLS. "
        "In a password, write / as %2F, ? as %3F and # as %23."
    )
