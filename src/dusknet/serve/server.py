"""The HTTP server: Uvicorn, with limits on the clients that never get as far as the application."""

import asyncio
import signal
import socket
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from dusknet.errors import naming
from dusknet.serve.app import App

_MOST_HEADER_BYTES = 2**18


class _Connection(HttpToolsProtocol):
    """Drops a client that is slow to send headers or to read an answer, or whose headers have no end.

    Uvicorn's own timeout runs only between an answer and the next request's first byte, and headers have no limit.
    """

    _timer: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._start_timer()
        super().on_response_complete()

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


class Server(uvicorn.Server):
    """Opens its port when it is made. `serve_until_stopped` then answers until SIGTERM, Ctrl-C or `should_exit`."""

    def __init__(self, app: App, host: str, port: int, timeout: int) -> None:
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        with naming(f"{shown}:{port}", "serve on"):
            self._listener = socket.create_server((host, port), family=family)
        # Headers and body are sent apart, and Nagle's algorithm would hold the body back for 40 ms.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._app, self.url = app, f"http://{shown}:{self._listener.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # a client may put its key in the query
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=timeout,
        )
        super().__init__(config)

    def serve_until_stopped(self) -> None:
        """Returns once the requests that it had begun to read are answered."""
        try:
            self.run([self._listener])
        finally:
            self._app.scheduler.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own handler raises the signal again at the end, which makes an orderly stop look like a crash."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
