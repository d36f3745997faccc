"""Keeps stalled clients from using up the process's open files.

uvicorn times out only the pause between two requests, and accepts connections until no file is left.
"""

import asyncio
import logging
import math
import resource
import socket
import time
from functools import partial
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

TIMEOUT_SECONDS = 10.0
_TIMEOUT_WHEN_FULL_SECONDS = 1.0
_CHECK_SECONDS = 0.25
_PROGRESS_BYTES = 1024  # A client that trickles less than this within the timeout has stalled too.
_log = logging.getLogger("ragline")


class Connection(H11Protocol):
    """An HTTP connection that knows how long it has been waiting for its client."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._restart_clock()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received >= _PROGRESS_BYTES:
            self._restart_clock()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart_clock()
        super().on_response_complete()

    def close_if_stalled(self, timeout: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        expects_request = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.flow.read_paused
        if unsent != self._unsent or not (unsent or expects_request):
            self._restart_clock()  # The client has read more of its answer, or it is waiting for us.
        elif time.monotonic() - self._waiting_since > timeout:
            self.transport.abort()

    def _restart_clock(self) -> None:
        self._waiting_since = time.monotonic()
        self._received = 0
        self._unsent = self.transport.get_write_buffer_size() if self.transport else 0


class Server(uvicorn.Server):
    """Gives connections at most half of the open files. Further clients wait in the listener's queue."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._max_connections = math.inf if files == resource.RLIM_INFINITY else files // 2
        self._opening: set[asyncio.Task[object]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])  # With no socket, uvicorn accepts nothing itself.
        self._listener.setblocking(False)
        self._listener.listen(self.config.backlog)
        self._tasks = [asyncio.create_task(self._accept()), asyncio.create_task(self._close_stalled())]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([*self._tasks, *self._opening])
        await super().shutdown([self._listener])

    def _is_full(self) -> bool:
        return len(self.server_state.connections) + len(self._opening) >= self._max_connections

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        new_connection = partial(Connection, self.config, self.server_state, self.lifespan.state)
        while True:
            while self._is_full():
                await asyncio.sleep(0.01)
            try:
                client, _ = await loop.sock_accept(self._listener)
            except ConnectionAbortedError:  # The client left while it was in the queue.
                continue
            except OSError as error:
                _log.warning("Cannot accept a connection: %s", error)
                await asyncio.sleep(1)
                continue
            task = asyncio.create_task(loop.connect_accepted_socket(new_connection, client))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _close_stalled(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            timeout = _TIMEOUT_WHEN_FULL_SECONDS if self._is_full() else TIMEOUT_SECONDS
            for connection in list(self.server_state.connections):
                assert isinstance(connection, Connection)
                connection.close_if_stalled(timeout)
