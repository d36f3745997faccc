"""Shares one open knowledge base between the threads of a long-lived `Ragline`."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ragline.pipeline.config import load_project
from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError, TransientError

if TYPE_CHECKING:
    from ragline.pipeline.knowledge_base import KnowledgeBase


class Handle:
    """Opens the knowledge base on first use, and again when its ledger or config is no longer the same.

    A call keeps the knowledge base that it began with. The last call to leave an outdated one closes it.
    """

    def __init__(self, project: Project, follow: Path | None) -> None:
        self.project = project
        self._followed = follow
        self._loaded = _content(follow)
        self._lock = threading.Lock()
        self._current: KnowledgeBase | None = None
        self._created = False  # Whether the current one was opened with `create`.
        self._calls: Counter[KnowledgeBase] = Counter()
        self._closed = False

    def reloaded(self) -> Project:
        """Loads the followed config file again if it has changed, so that no write uses outdated rules."""
        with self._lock:
            if (content := _content(self._followed)) != self._loaded:
                self.project = load_project(self._followed).model_copy(update={"state": self.project.state})
                self._loaded = content
            return self.project

    @contextmanager
    def use(self, create: bool = False, reload: bool = True) -> Iterator["KnowledgeBase"]:
        """Lends the knowledge base for one call. Only `create` makes the state folder and the ledger.

        Searches do not `reload`: they obey the ledger's rules, and a half-edited config must not stop them.
        """
        if reload:
            self.reloaded()
        with self._lock:
            kb = self._open(self.project, create)
            self._calls[kb] += 1
        try:
            yield kb
        finally:
            with self._lock:
                self._calls[kb] -= 1
                self._close_unused()

    def close(self) -> None:
        """Refuses new calls, and lets those under way finish."""
        with self._lock:
            self._closed, self._current = True, None
            self._close_unused()

    def _open(self, project: Project, create: bool) -> "KnowledgeBase":
        from ragline.pipeline.knowledge_base import KnowledgeBase
        from ragline.pipeline.ledger.engine.database import FILE_NAME

        if self._closed:
            raise RaglineError("This knowledge base was closed. Open it again with ragline.open().")
        kb = self._current
        if kb and kb.project is project and (self._created or not create) and _has_its_ledger(kb):
            return kb
        self._current = None
        self._close_unused()
        # A ledger that does not exist reads as an empty one in memory, which serves one call only.
        lasting = create or project.config.ledger.url or (project.state / FILE_NAME).exists()
        kb = KnowledgeBase(project, create)
        if lasting:
            self._current, self._created = kb, create
        return kb

    def _close_unused(self) -> None:
        for kb in [kb for kb, calls in self._calls.items() if not calls and kb is not self._current]:
            del self._calls[kb]
            kb.__exit__()


def _content(file: Path | None) -> bytes | None:
    return file.read_bytes() if file and file.is_file() else None


def _has_its_ledger(kb: "KnowledgeBase") -> bool:
    """Returns False if the SQLite file was deleted or replaced since it was opened."""
    if not kb.ledger.file:
        return True
    try:
        with kb.ledger.begin():
            return True
    except TransientError:
        return False
