"""Keeps stalled clients from using up the process's open files.

uvicorn times out only the pause between two requests, and accepts connections until no file is left. So it
runs on an event loop that accepts and watches the connections itself.
"""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TIMEOUT_SECONDS = 10.0
_TIMEOUT_WHEN_FULL_SECONDS = 1.0
_PROGRESS_BYTES = 1024  # A client that sends less of a body than this within the timeout has stalled too.


def serve(app: ASGIApp, listener: socket.socket, stop_seconds: int) -> None:
    """Serves until SIGTERM or Ctrl-C, then gives the open requests `stop_seconds` to finish."""
    loop = _GuardedLoop()
    config = uvicorn.Config(
        partial(loop.run_request, app),
        interface="asgi3",
        http="h11",  # It limits the size of a request's headers.
        ws="none",
        lifespan="off",
        proxy_headers=False,  # They would replace the client's address, by which a request finds its socket.
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=stop_seconds,
    )
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(uvicorn.Server(config).serve([listener]))


@dataclass
class _Connection:
    client: socket.socket
    opening: asyncio.Task[tuple[asyncio.Transport, asyncio.Protocol]]
    waiting_since: float = field(default_factory=time.monotonic)
    working: int = 0  # How many of its requests are waiting for the server, and not for the client.
    unsent: int = 0

    def close_if_stalled(self, timeout: float) -> None:
        transport, _ = self.opening.result()
        before, self.unsent = self.unsent, transport.get_write_buffer_size()
        if self.unsent != before or (self.working and not self.unsent):
            self.waiting_since = time.monotonic()  # The client has read more, or it is waiting for us.
        elif time.monotonic() - self.waiting_since > timeout:
            transport.abort()


class _GuardedLoop(asyncio.SelectorEventLoop):
    """Gives connections at most half of the open files. Further clients wait in the listener's queue."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[tuple[object, object], _Connection] = {}  # By the client's address and ours.
        self._max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)

    async def create_server(self, *args: Any, **options: Any) -> asyncio.Server:
        """Starts our own accept loop on the socket, in place of asyncio's."""
        (listener := options["sock"]).listen(options["backlog"])
        self._guards = [self.create_task(self._accept(listener, *args)), self.create_task(self._watch())]
        return await super().create_server(args[0], sock=listener, start_serving=False)

    async def run_request(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """ASGI middleware that stops a connection's timeout while the server works on its request."""
        if not (connection := self._open.get((scope["client"], scope["server"]))):
            return await app(scope, receive, send)  # The client has left already.
        received, more_body = 0, True

        async def timed_receive() -> Message:
            nonlocal received, more_body
            if not more_body:  # The app is only listening for a disconnect.
                return await receive()
            connection.working -= 1
            try:
                message = await receive()
            finally:
                connection.working += 1
            received, more_body = received + len(message.get("body", b"")), message.get("more_body", False)
            if received >= _PROGRESS_BYTES:
                received, connection.waiting_since = 0, time.monotonic()
            return message

        connection.working += 1
        connection.waiting_since = time.monotonic()
        try:
            await app(scope, timed_receive, send)
        finally:
            connection.working -= 1
            connection.waiting_since = time.monotonic()

    def _is_full(self) -> bool:
        return 0 < self._max_files // 2 <= len(self._open)  # Linux gives "unlimited" as -1.

    def _forget_closed(self) -> None:
        self._open = {key: known for key, known in self._open.items() if known.client.fileno() != -1}

    async def _accept(self, listener: socket.socket, factory: Callable[[], asyncio.Protocol]) -> None:
        while listener.fileno() != -1:
            if self._is_full():
                await asyncio.sleep(0.01)
                self._forget_closed()
                continue
            try:
                client, address = await self.sock_accept(listener)
                opening = self.create_task(self.connect_accepted_socket(factory, client))
                self._open[address[:2], client.getsockname()[:2]] = _Connection(client, opening)
            except ConnectionAbortedError:  # The client left while it was in the queue.
                pass
            except OSError as error:
                logging.getLogger("ragline").warning("Cannot accept a connection: %s", error)
                await asyncio.sleep(1)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            self._forget_closed()
            timeout = _TIMEOUT_WHEN_FULL_SECONDS if self._is_full() else TIMEOUT_SECONDS
            for connection in self._open.values():
                if connection.opening.done() and not connection.opening.exception():
                    connection.close_if_stalled(timeout)
