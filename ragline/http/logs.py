"""Writes the logs to stderr, as one JSON object a line."""

import json
import logging
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

# The run, source and jobs of the update under way. They only label log lines, also those that the embedder
# writes, which knows nothing of jobs.
LABELS: ContextVar[Mapping[str, object]] = ContextVar("labels")
_EXTRAS = ("jobs", "url", "documents", "seconds")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **LABELS.get({}),
            **{name: getattr(record, name) for name in _EXTRAS if hasattr(record, name)},
        }
        if record.exc_info and (error := record.exc_info[1]):  # An unknown error's text may quote a secret.
            line |= {"error": type(error).__name__, "stack": traceback.format_tb(error.__traceback__)}
        return json.dumps(line)


def as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.captureWarnings(True)
    for name in ("ragline", "uvicorn.error", "py.warnings"):
        log = logging.getLogger(name)
        log.handlers, log.propagate = [handler], False
