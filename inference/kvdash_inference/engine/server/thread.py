"""uvicorn on a thread beside the step loop."""

import socket
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self

import uvicorn
from starlette.types import ASGIApp

# Longer than clients keep an idle connection, so that it never closes under a request.
KEEP_ALIVE_S = 120
FAILURE_GRACE_S = 5


class ServerThread:
    def __init__(self, app: ASGIApp, listener: socket.socket, on_exit: Callable[[], None]) -> None:
        config = uvicorn.Config(
            app, lifespan="off", ws="none", access_log=False, log_level="warning", timeout_keep_alive=KEEP_ALIVE_S
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._run, args=(listener, on_exit), name="http", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.should_exit = True
        self._thread.join(FAILURE_GRACE_S)

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        """The first signal lets the requests in flight finish; a second one does not wait."""
        self._server.force_exit = self._server.should_exit
        self._server.should_exit = True

    def _run(self, listener: socket.socket, on_exit: Callable[[], None]) -> None:
        try:
            self._server.run([listener])
        finally:
            on_exit()
