"""Starts and stops the server's process: its log, its socket, its worker and its app."""

import json
import logging
import signal
import socket
import sys
import traceback
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial

from ragline.api import Ragline
from ragline.http import connections, metrics
from ragline.http.app import create_app
from ragline.http.auth import Verifier
from ragline.http.console.visit import Sessions
from ragline.pipeline.converge.generations import ensure_live
from ragline.pipeline.embed import embedder
from ragline.pipeline.parse import sandbox
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.run import Run
from ragline.schemas.config import Project
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.jobs import Job, UpdateRequest
from ragline.schemas.reports import SyncReport

_STOP_SECONDS = 2  # For requests, then for each of the worker's lanes. A container gets 10 s in all to stop.
_log = logging.getLogger("ragline")

# The run, source and jobs of the update under way. They only label log lines, also those that the embedder
# writes, which knows nothing of jobs.
_LABELS: ContextVar[Mapping[str, object]] = ContextVar("labels")
_EXTRAS = ("jobs", "url", "documents", "seconds")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_LABELS.get({}),
            **{name: getattr(record, name) for name in _EXTRAS if hasattr(record, name)},
        }
        if record.exc_info and (error := record.exc_info[1]):  # An unknown error's text may quote a secret.
            line |= {"error": type(error).__name__, "stack": traceback.format_tb(error.__traceback__)}
        return json.dumps(line)


def serve(project: Project, host: str, port: int) -> None:
    """Serves until SIGTERM or Ctrl-C. uvicorn raises that signal again once its requests are answered."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.captureWarnings(True)
    for log in map(logging.getLogger, ("ragline", "uvicorn.error", "py.warnings")):
        log.handlers, log.propagate = [handler], False
    sys.setswitchinterval(0.0005)  # Else each I/O call of a request waits 5 ms for a busy worker.
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        api = stack.enter_context(Ragline(project))
        api.kb.check_owner()
        stack.callback(sandbox.close)
        for name in recorded_sources.record_if_new(Run(api.kb)):
            _log.warning("%s: the ledger has newer rules than this config, and those hold.", name)
        worker = Worker(api.kb, partial(_update, api))
        sessions = Sessions(Verifier(project))
        app = create_app(api, worker, sessions)
        _warm(api)
        worker.start()
        stack.callback(_stop, worker)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        _log.info("Listening on %s", url, extra={"url": url})
        _offer_console(url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:"), sessions)
        connections.serve(app, listener, _STOP_SECONDS)
    _log.info("Stopped.")


def _offer_console(url: str, sessions: Sessions) -> None:
    """Prints a sign-in link at a terminal. It is a credential, so it never goes into a log."""
    if terminal := next((stream for stream in (sys.stdout, sys.stderr) if stream.isatty()), None):
        link = f"{url}/console/sign-in?code={sessions.new_code()}"
        print(f"The console, by a link that works once: {link}", file=terminal, flush=True)


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # An unset variable must not open every interface.
        raise RaglineError("--host is empty. To listen on every interface: --host 0.0.0.0")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]  # Python appends the address.
        message = f"Cannot listen on {host}:{port}: {cause}. Try another --port or --host."
        raise RaglineError(message) from None
    # asyncio sets this only on sockets that it made. Without it, an answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warm(api: Ragline) -> None:
    """Starts a parser and loads the model, so that the first request does not wait for them."""
    sandbox.parse_isolated([(b"# Warm\n\nThe parser is ready.", ".md", "auto")], api.project.config.parsing)
    try:
        embedder.count_tokens(ensure_live(api.kb).recipe.embedding, ["warm"])
        api.search("warm")
    except (TransientError, CollectionLost) as error:  # Events can be queued meanwhile.
        _log.warning("%s", error)


def _update(api: Ragline, request: UpdateRequest, claimed: Sequence[Job]) -> SyncReport:
    """Runs a job's update in this process and never as a flow, so that it cannot wait on Prefect."""
    _LABELS.set({"run": uuid.uuid4().hex, "source": request.source, "jobs": [job.id for job in claimed]})
    with metrics.UPDATE_FAILURES.count_exceptions():
        report = api.run(request, executor=metrics.EXECUTOR)
    assert isinstance(report, SyncReport)
    _log.info("Updated.", extra={"documents": report.documents.model_dump(), "seconds": report.seconds})
    return report


def _stop(worker: Worker) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
    try:
        worker.stop(_STOP_SECONDS)
    except RaglineError as error:  # The jobs return to the queue when their leases run out.
        _log.warning("%s", error)
