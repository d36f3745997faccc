"""One operation under way."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.schemas.ledger import Action
from ragline.schemas.reports import ChunkCounts, Remark


@dataclass
class Run:
    """An operation under way, and what it has done so far."""

    kb: KnowledgeBase
    executor: Executor = field(default_factory=Executor)
    progress: Progress = field(default_factory=Progress)
    restore_rules: bool = False  # As in RulesRequest.
    note: Callable[..., None] = lambda **facts: None  # Adds facts to the run's record in the ledger, at once.
    started: float = field(default_factory=time.time)
    actions: dict[str, Action] = field(default_factory=dict)  # By document id.
    chunks: ChunkCounts = field(default_factory=ChunkCounts)
    tokens: int = 0
    carried_over: dict[str, Remark] = field(default_factory=dict)
    unplaced: set[str] = field(default_factory=set)  # The ids of the documents that this run has left out.
    fenced: set[str] = field(default_factory=set)  # Another writer got to these first: read them again.
