"""Serves the live page. It shows a camera, so other sites and hosts are kept out."""

import contextlib
import json
import secrets
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import urlsplit

from edgebayes.display.board import Board
from edgebayes.errors import DeviceError

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = {_LOOPBACK, "localhost", "::1"}
_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class WebPage:
    """Shows a board at `url`. Beyond 127.0.0.1 that address holds a secret, new for each run."""

    def __init__(self, board: Board, host: str = _LOOPBACK, port: int = 0) -> None:
        is_local = host in (_LOOPBACK, "localhost")
        try:
            self._server = _Server((host, port), _Handler)
        except OSError as error:
            raise DeviceError(
                f"Cannot serve the page on {host}:{port}: {error.strerror}. Try another port."
            ) from error
        self._server.board = board
        self._server.root = "/" if is_local else f"/{secrets.token_urlsafe(16)}/"
        name = socket.gethostname() if host in ("", "0.0.0.0") else host
        self.url = f"http://{name}:{self._server.server_address[1]}{self._server.root}"
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    board: Board
    root: str


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ValueError):  # a closed tab, or a malformed URL
            super().handle()

    def do_GET(self) -> None:
        address, root, board = urlsplit(self.path), self.server.root, self.server.board
        name = address.path[len(root) :]
        if not self._is_welcome(address.path, name):
            self._send(HTTPStatus.FORBIDDEN, b"Open the address that edgebayes printed.")
        elif name in _FILES:
            file, kind = _FILES[name]
            self._send(HTTPStatus.OK, files(__package__).joinpath("page", file).read_bytes(), kind)
        elif name == "state":
            state = board.state(after=int(address.query) if address.query.isdecimal() else 0)
            self._send(HTTPStatus.OK, json.dumps(state).encode(), "application/json")
        elif name == "picture":
            picture = board.picture()
            self._send(HTTPStatus.OK if picture else HTTPStatus.NO_CONTENT, picture, "image/jpeg")
        else:
            self._send(HTTPStatus.NOT_FOUND, b"There is no such page.")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _is_welcome(self, path: str, name: str) -> bool:
        root = self.server.root
        # A link from elsewhere may open the page, but only the page itself may ask for more.
        if name and self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            return False
        # A site can point its own name at 127.0.0.1, but the browser then sends that name.
        if root == "/" and urlsplit(f"//{self.headers.get('Host')}").hostname not in _OWN_NAMES:
            return False
        return secrets.compare_digest(path[: len(root)].encode(), root.encode())

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
