"""One run of a deployment, in a process of its own that ends when its stdin does."""

import logging
import os
import signal
import sys
import threading
import time
from uuid import UUID

from ragline.pipeline.parse import sandbox

_GRACE = 10


def _watch() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE)
    os._exit(1)


def _run(operation: str, id: UUID) -> None:
    from prefect import State, get_client
    from prefect.flow_engine import run_flow

    from ragline.flows.client import drain
    from ragline.flows.deployments import SERVED

    log = logging.getLogger("ragline")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    logging.raiseExceptions = False
    try:
        run = get_client(sync_client=True).read_flow_run(id)
        state = run_flow(SERVED[operation], flow_run=run, return_type="state")
        assert isinstance(state, State)
        print(f"{operation}: run {id} {state.name}. {state.message or ''}", file=sys.stderr)
    finally:
        drain()


def main(operation: str, id: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 1
    try:
        threading.Thread(target=_watch, daemon=True).start()
        _run(operation, UUID(id))
        status = 0
    except KeyboardInterrupt:
        print(f"{operation}: run {id} was stopped.", file=sys.stderr)
    except BaseException as error:  # Only its type: an HTTP error's text can hold the API's password.
        print(f"{operation}: run {id} stopped by {type(error).__name__}.", file=sys.stderr)
    finally:
        sandbox.close()
        os._exit(status)  # A thread that is still deep in a document has nothing to save.


if __name__ == "__main__":
    main(*sys.argv[1:])
