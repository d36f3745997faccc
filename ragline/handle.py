"""Shares one open knowledge base between the threads of a long-lived `Ragline`."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError, TransientError

if TYPE_CHECKING:
    from ragline.pipeline.knowledge_base import KnowledgeBase


class Handle:
    """Opens the knowledge base on first use, and again when its ledger or config is no longer the same.

    A call keeps the knowledge base that it began with. The last call to leave an outdated one closes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current: KnowledgeBase | None = None
        self._created = False  # Whether the current one was opened with `create`.
        self._calls: Counter[KnowledgeBase] = Counter()
        self._closed = False

    @contextmanager
    def use(self, project: Project, create: bool = False) -> Iterator["KnowledgeBase"]:
        """Lends the knowledge base for one call. Only `create` makes the state folder and the ledger."""
        with self._lock:
            kb = self._open(project, create)
            self._calls[kb] += 1
        try:
            yield kb
        finally:
            with self._lock:
                self._calls[kb] -= 1
                self._close_if_unused(kb)

    def close(self) -> None:
        """Refuses new calls, and lets those under way finish."""
        with self._lock:
            self._closed = True
            self._retire()

    def _open(self, project: Project, create: bool) -> "KnowledgeBase":
        from ragline.pipeline.knowledge_base import KnowledgeBase
        from ragline.pipeline.ledger.engine.database import FILE_NAME

        if self._closed:
            raise RaglineError("This knowledge base was closed. Open it again with ragline.open().")
        kb = self._current
        if kb and kb.project == project and (self._created or not create) and _has_its_ledger(kb):
            return kb
        self._retire()
        # A ledger that does not exist reads as an empty one in memory, which serves one call only.
        lasting = create or project.config.ledger.url or (project.state / FILE_NAME).exists()
        kb = KnowledgeBase(project, create)
        if lasting:
            self._current, self._created = kb, create
        return kb

    def _retire(self) -> None:
        kb, self._current = self._current, None
        if kb:
            self._close_if_unused(kb)

    def _close_if_unused(self, kb: "KnowledgeBase") -> None:
        if kb is not self._current and not self._calls[kb]:
            del self._calls[kb]
            kb.__exit__()


def _has_its_ledger(kb: "KnowledgeBase") -> bool:
    """False if the SQLite file was deleted or replaced since it was opened."""
    if not kb.ledger.file:
        return True
    try:
        with kb.ledger.begin():
            return True
    except TransientError:
        return False
