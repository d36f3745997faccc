"""Ragline's Prefect flows, as in `from ragline.flows import sync`. Only this package imports Prefect or Dask.

Prefect takes a second to import, so the flows are imported on first use.
"""

import os
import sys
from importlib import import_module
from typing import Any

__all__ = [
    "NeedsAPerson", "discard", "gc", "promote", "purge", "rebuild", "reconcile", "rollback", "sync", "update",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if "prefect" not in sys.modules:  # A program that imported Prefect itself keeps its own settings.
        os.environ.update(import_module("ragline.flows.connection").NO_TELEMETRY | dict(os.environ))
    return getattr(import_module("ragline.flows.flows"), name)
