"""Serves the newest frame or result over HTTP. A slow or vanished client holds up only its own thread."""

import io
import ipaddress
import math
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

from PIL import Image, ImageOps

from dusknet.errors import DusknetError, naming

Kind = Literal["page", "mjpeg", "json"]
"""What a server sends: a page that shows the frames, the bare frames as MJPEG, or one endless JSON array."""

_PAGE = b"""<!doctype html><meta charset="utf-8"><title>dusknet</title>
<body style="margin:0;background:#111">
<img src="/stream" alt="Live view" style="width:100vw;height:100vh;object-fit:contain;display:block">"""
_PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n--frame\r\n"


class LiveServer(ThreadingHTTPServer):
    """A web server, running in a thread, that sends each client whatever was last published."""

    daemon_threads = True

    def __init__(self, address: str, kind: Kind) -> None:
        """The address is PORT, which only this machine can reach, or HOST:PORT."""
        match = re.fullmatch(r"(?:([^:]+):)?([0-9]{1,5})", address)
        if not match or int(match[2]) > 0xFFFF:
            raise DusknetError(f"{address} is no address to serve on; give PORT or HOST:PORT")
        self.kind, self.changed = kind, threading.Condition()
        self.newest: Callable[[], bytes] | None = None
        self.closed = False
        with naming(address, "serve on"):
            super().__init__((match[1] or "127.0.0.1", int(match[2])), _Handler)
        self.url = f"http://{match[1] or '127.0.0.1'}:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.05,), name="dusknet-live", daemon=True).start()

    def show(self, *pictures: Image.Image) -> None:
        """Publishes pictures side by side. They are joined and encoded only if somebody is watching."""

        @cache
        def encoded() -> bytes:
            file = io.BytesIO()
            _side_by_side(pictures).save(file, "JPEG", quality=80)
            return file.getvalue()

        self.publish(encoded)

    def publish(self, content: Callable[[], bytes]) -> None:
        """Makes `content` the newest item. Each client's thread calls it when that client is ready."""
        with self.changed:
            self.newest = content
            self.changed.notify_all()

    def server_close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        super().server_close()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


def _side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    """A grid that is as wide as the first picture."""
    columns = math.ceil(math.sqrt(len(pictures)))
    width, height = cell = pictures[0].width // columns, pictures[0].height // columns
    grid = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height))
    for index, picture in enumerate(pictures):
        grid.paste(ImageOps.pad(picture, cell), (index % columns * width, index // columns * height))
    return grid


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer
    timeout = 20

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        host = re.sub(r":[0-9]+$", "", self.headers.get("Host", "localhost"))
        # Checking the Host header stops DNS rebinding, by which any web page could watch a private view.
        private = ipaddress.ip_address(str(self.server.server_address[0])).is_loopback
        if private and not re.fullmatch(r"localhost|127[0-9.]+", host):
            self.send_error(403)
        elif self.server.kind == "json":
            self._stream("application/json", b"[\n", lambda item, first: (b"" if first else b",\n") + item, b"\n]\n")
        elif self.server.kind == "page" and self.path != "/stream":
            self._start("text/html")
            self.wfile.write(_PAGE)
        else:
            self._stream(
                "multipart/x-mixed-replace; boundary=frame",
                b"--frame\r\n",
                lambda jpeg, _: _PART % (len(jpeg), jpeg),
                b"",
            )

    def _start(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def _stream(self, content_type: str, opening: bytes, wrap: Callable[[bytes, bool], bytes], ending: bytes) -> None:
        """Sends the newest item again and again until the server closes. `wrap` is told if an item is the first."""
        self._start(content_type)
        self.wfile.write(opening)
        server, sent = self.server, None
        while True:
            with server.changed:
                while server.newest is sent and not server.closed:
                    server.changed.wait()
                newest = server.newest
            if newest is sent or newest is None:
                break
            self.wfile.write(wrap(newest(), sent is None))
            sent = newest
        self.wfile.write(ending)

    def log_message(self, format: str, *args: object) -> None:
        pass
