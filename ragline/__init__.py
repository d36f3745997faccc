"""Keeps a search index true to a changing set of documents.

    with ragline.open() as kb:
        kb.sync()
        kb.search("annual leave").hits

Each name is imported on first use, so `import ragline` loads no library. Type checkers and editors
read __init__.pyi, and a test checks that it has the same names.
"""

from importlib import import_module

_EXPORTS = {
    "api": ["BadArgument", "Ragline", "open"],
    "pipeline.executor": ["Progress"],
    "pipeline.views.health": ["Health"],
    "schemas.browse": ["DocumentPage", "StoredDocument"],
    "schemas.document": ["Block", "Document"],
    "schemas.errors": ["DocumentError", "RaglineError", "Skipped", "TransientError"],
    "schemas.evaluation": ["Evaluation"],
    "schemas.jobs": ["Outcome"],
    "schemas.reports": ["Failure", "History", "Inspection", "Report", "Status", "SyncReport"],
    "schemas.search": ["Hit", "Passage", "SearchResult"],
    "schemas.upkeep": ["ErasureReport", "ReconcileReport", "SwapReport"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [name for name in _MODULES if name != "open"]  # `import *` must not hide Python's own `open`.


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ragline' has no attribute {name!r}")
    return getattr(import_module(f"ragline.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
