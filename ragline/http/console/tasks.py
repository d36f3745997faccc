"""Runs the console's operations in threads, and remembers the last few for their pages."""

import logging
import secrets
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import attrgetter

from starlette.exceptions import HTTPException

from ragline.api import Ragline
from ragline.flows.launch import perform
from ragline.http.metrics import EXECUTOR
from ragline.pipeline.config import load_project
from ragline.pipeline.converge import generations
from ragline.pipeline.executor import Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.operations.dispatch import Report, Request
from ragline.pipeline.plan.recorded_sources import known_sources, outdated
from ragline.schemas.config import Config, Project
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.upkeep import RebuildRequest

_KEPT = 50
_MAX_RETRIES = 4  # How many retries of single documents may run at once.
_log = logging.getLogger("ragline")


@dataclass
class Task(Progress):
    title: str
    request: Request
    tenant: str | None  # The tenant of the admin who started it.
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
    """Reads the config again as a command would, since a rebuild usually follows an edit of it."""
    place = attrgetter("state", "config.ledger", "config.qdrant.url", "config.qdrant.alias")
    if place(now := load_project(kb.project.file)) != place(kb.project):
        raise RaglineError("The config has moved the ledger or the index. Restart the server.")
    return now


class Tasks:
    """The console's operations. If the server stops, each resumes when it is run again."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self._kb = kb
        self.recent: list[Task] = []  # The newest is first.
        self._mutex = threading.Lock()

    def start(self, task: Task) -> Task:
        """Starts the task, or returns the running one if a form was sent twice under the same config."""
        project, single = current_project(self._kb), isinstance(task.request, UpdateRequest)
        # An update follows the ledger's rules. The other operations would overwrite them with the config's.
        if not single and (old := outdated(self._kb, known_sources(self._kb, project.config))):
            raise HTTPException(
                409,
                f"The ledger has newer rules for {', '.join(old)} than this server's config, so nothing was "
                "started. Update the config, or to go back to its rules: ragline sync",
            )
        task.config = project.config
        asked, rebuild = (task.request, task.tenant, task.config), isinstance(task.request, RebuildRequest)
        with self._mutex:
            running = [other for other in self.recent if other.running]
            alike = [other for other in running if isinstance(other.request, UpdateRequest) == single]
            if same := [other for other in alike if (other.request, other.tenant, other.config) == asked]:
                return same[0]
            if rebuild and self._kb.ledger.is_claimed(generations.REBUILD):
                raise HTTPException(409, generations.BUSY)
            if len(alike) >= (_MAX_RETRIES if single else 1):
                raise HTTPException(409, "Nothing was started, because other work is running. Wait for it.")
            self.recent = [task] + [old for age, old in enumerate(self.recent) if age < _KEPT or old.running]
        threading.Thread(target=_run, args=[task, project], daemon=True).start()
        return task


def _run(task: Task, project: Project) -> None:
    _log.info("The console started %s.", type(task.request).__name__.removesuffix("Request").lower())
    try:
        with Ragline(project) as api:
            if isinstance(task.request, UpdateRequest):  # An update never waits on Prefect.
                task.report = api.run(task.request, executor=EXECUTOR, progress=task)
            else:
                task.report = perform(api, task.request, task, prefect=False, executor=EXECUTOR)
    except (RaglineError, OSError) as error:
        task.error = str(error)
    except Exception as error:
        _log.exception("An operation of the console failed.")
        task.error = f"Internal error ({type(error).__name__}). See the server's log."
