"""An operation under way, and what has become of the documents that it touched."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from sqlalchemy import Connection

from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents
from ragline.schemas.ledger import Action, DocumentRow, action_between
from ragline.schemas.reports import ChunkCounts, Remark


@dataclass
class Run:
    kb: KnowledgeBase
    executor: Executor = field(default_factory=Executor)
    progress: Progress = field(default_factory=Progress)
    restore_rules: bool = False  # As in RulesRequest.
    note: Callable[..., None] = lambda **facts: None  # Adds facts to the run's record in the ledger, at once.
    started: float = field(default_factory=time.time)
    chunks: ChunkCounts = field(default_factory=ChunkCounts)
    tokens: int = 0  # How many it has embedded.


@dataclass
class Results:
    """What became of each document, by its id. Reports are made from this."""

    actions: dict[str, Action] = field(default_factory=dict)  # What its commit meant.
    fenced: set[str] = field(
        default_factory=set
    )  # Another writer changed it first, so it must be read again.
    placed: set[str] = field(default_factory=set)  # The generation was brought up to date with its row.
    left_out: set[str] = field(default_factory=set)  # The generation could not take it.
    carried_over: dict[str, Remark] = field(default_factory=dict)  # It keeps the parse of an older parser.

    def __ior__(self, later: "Results") -> Self:
        self.actions |= later.actions
        self.fenced |= later.fenced
        self.placed |= later.placed
        self.left_out |= later.left_out
        self.carried_over |= later.carried_over
        return self

    def commit(self, db: Connection, changes: Sequence[tuple[DocumentRow, DocumentRow]]) -> list[DocumentRow]:
        """Replaces each first row by the second, notes what that meant, and returns the rows as stored."""
        rows = documents.commit(db, changes)
        self.actions.update(
            (after.id, action) for before, after in changes if (action := action_between(before, after))
        )
        return rows
