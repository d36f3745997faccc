"""The local server's process. It prints its port when ready, and ends when its stdin does.

The system closes that pipe however the parent dies, which Prefect's own temporary server does not notice.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
import time

import uvicorn
from filelock import FileLock

_GRACE = 30


def main(port: int | None) -> None:
    orphaned, writing = threading.Event(), threading.Event()

    def watch() -> None:
        os.read(0, 1)
        orphaned.set()
        if writing.is_set():
            time.sleep(_GRACE)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    gc.disable()  # Start-up makes many objects and little garbage.
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.server.services.db_vacuum import vacuum_old_flow_runs

    app = create_app(ephemeral=port is None, final=True)  # An ephemeral one has no UI and no scheduler.
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", timeout_graceful_shutdown=2))
    gc.freeze()
    gc.enable()

    async def serve() -> None:
        listener = socket.create_server(("127.0.0.1", port or 0))
        with FileLock("start.lock"):  # Two servers must not migrate one database at once.
            writing.set()
            serving = asyncio.create_task(server.serve([listener]))
            while not server.started and not serving.done():
                await asyncio.sleep(0.02)
            if server.started and port is None:  # A whole server does this by itself, every hour.
                await vacuum_old_flow_runs(db=provide_database_interface())
        if server.started and not orphaned.is_set():
            print(listener.getsockname()[1], flush=True)
        while not orphaned.is_set() and not serving.done():
            await asyncio.sleep(0.05)
        server.should_exit = True
        await serving

    asyncio.run(serve())
    os._exit(0)  # Everything is committed, and unloading Prefect is slow.


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None)
