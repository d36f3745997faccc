"""Runs the command line's operations in threads, and keeps the last few for their pages."""

import logging
import secrets
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ragline.flows.launch import perform
from ragline.pipeline.config import load_project
from ragline.pipeline.converge import generations
from ragline.pipeline.executor import Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger.engine import claims
from ragline.pipeline.operations.dispatch import Report, Request
from ragline.pipeline.plan.recorded_sources import known_sources, outdated
from ragline.schemas.config import Config, Project
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.upkeep import RebuildRequest

_KEPT = 50
_MOST_RETRIES = 4  # Of single documents, at once.
_log = logging.getLogger("ragline")


class Refused(Exception):
    """Nothing was started."""


@dataclass
class Task(Progress):
    title: str
    request: Request
    tenant: str | None  # Of whoever started it.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    config: Config | None = None  # As it was when the task started.
    expected: int = 0
    done: int = 0
    report: Report | None = None
    error: str | None = None

    @property
    def running(self) -> bool:
        return self.report is None and self.error is None

    def expect(self, documents: int, size: int) -> None:
        self.expected += documents

    def advance(self, documents: int, size: float, chunks: int) -> None:
        self.done += documents


def current_project(kb: KnowledgeBase) -> Project:
    """The config as a command would read it now, since a rebuild follows an edit to it."""

    def place(it: Project) -> object:
        return it.state, it.config.ledger, it.config.qdrant.url, it.config.qdrant.alias

    if place(now := load_project(kb.project.file)) != place(kb.project):
        raise RaglineError(
            "The config names another ledger or index than this server uses. Restart the server."
        )
    return now


class Tasks:
    """A stop of the server loses nothing: each operation goes on from there when it is run again."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self._kb = kb
        self._tasks: list[Task] = []
        self._mutex = threading.Lock()

    def recent(self) -> list[Task]:
        return self._tasks[::-1]

    def start(self, task: Task) -> Task:
        """A form that is sent twice gets the task that is running already, unless the config has changed."""
        project, single = current_project(self._kb), isinstance(task.request, UpdateRequest)
        # An update follows the recorded rules. The other operations record the config's.
        if not single and (old := outdated(self._kb, known_sources(self._kb, project.config))):
            raise Refused(
                f"The ledger has newer rules for {', '.join(old)} than this server's config, so nothing was "
                "started. Update the config, or to go back to its rules: ragline sync"
            )
        task.config = project.config
        asked = task.request, task.tenant, task.config
        with self._mutex:
            alike = [
                it for it in self._tasks if it.running and isinstance(it.request, UpdateRequest) == single
            ]
            if same := [it for it in alike if (it.request, it.tenant, it.config) == asked]:
                return same[0]
            if isinstance(task.request, RebuildRequest) and claims.is_claimed(
                self._kb.ledger, generations.REBUILD
            ):
                raise Refused(generations.BUSY)
            if len(alike) >= (_MOST_RETRIES if single else 1):
                raise Refused("Nothing was started, because other work is still running. Wait for it.")
            self._tasks = [it for it in self._tasks[:-_KEPT] if it.running] + self._tasks[-_KEPT:] + [task]
        threading.Thread(target=_run, args=[task, project], daemon=True).start()
        return task


def _run(task: Task, project: Project) -> None:
    _log.info("The console started %s.", type(task.request).__name__.removesuffix("Request").lower())
    try:
        task.report = perform(project, task.request, task, prefect=False)
    except (RaglineError, OSError) as error:
        task.error = str(error)
    except Exception as error:
        _log.exception("An operation of the console failed.")
        task.error = f"Internal error ({type(error).__name__}). See the server's log."
