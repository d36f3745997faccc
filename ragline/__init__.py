"""Keeps a search index true to a changing set of documents.

    with ragline.open() as kb:
        kb.sync()
        kb.search("annual leave").hits

Each public name is imported on first use, so `import ragline` loads no library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ragline.api import Ragline
    from ragline.api import open as open
    from ragline.pipeline.executor import Progress
    from ragline.pipeline.sources.connector import Connector, Item
    from ragline.pipeline.views.status import Health
    from ragline.schemas.browse import DocumentPage, StoredDocument
    from ragline.schemas.document import Block, Document
    from ragline.schemas.errors import BadArgument, DocumentError, RaglineError, Skipped, TransientError
    from ragline.schemas.evaluation import Evaluation
    from ragline.schemas.jobs import Outcome
    from ragline.schemas.reports import Failure, History, Inspection, Report, Status, SyncReport
    from ragline.schemas.search import Hit, Passage, SearchResult
    from ragline.schemas.upkeep import ErasureReport, ReconcileReport, SwapReport
else:  # Type checkers do not see this function, so they report a misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"ragline.{module}"), name)
        raise AttributeError(f"module 'ragline' has no attribute {name!r}")


_EXPORTS = {
    "api": ["Ragline", "open"],
    "pipeline.executor": ["Progress"],
    "pipeline.sources.connector": ["Connector", "Item"],
    "pipeline.views.status": ["Health"],
    "schemas.browse": ["DocumentPage", "StoredDocument"],
    "schemas.document": ["Block", "Document"],
    "schemas.errors": ["BadArgument", "DocumentError", "RaglineError", "Skipped", "TransientError"],
    "schemas.evaluation": ["Evaluation"],
    "schemas.jobs": ["Outcome"],
    "schemas.reports": ["Failure", "History", "Inspection", "Report", "Status", "SyncReport"],
    "schemas.search": ["Hit", "Passage", "SearchResult"],
    "schemas.upkeep": ["ErasureReport", "ReconcileReport", "SwapReport"],
}
# Type checkers need these spelt out. `open` is missing, because `import *` must not hide Python's own.
__all__ = ["BadArgument", "DocumentError", "Progress", "Ragline", "RaglineError", "Skipped", "TransientError"]
__all__ += ["ErasureReport", "Failure", "Outcome", "ReconcileReport", "Report", "SwapReport", "SyncReport"]
__all__ += ["DocumentPage", "Evaluation", "Health", "History", "Inspection", "Status", "StoredDocument"]
__all__ += ["Block", "Connector", "Document", "Hit", "Item", "Passage", "SearchResult"]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "open"})
