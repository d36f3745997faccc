"""Pushes a document with no server: it goes into the durable queue, and the caller runs its job."""

import time
from typing import cast

from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import jobs, records
from ragline.pipeline.operations.dispatch import execute
from ragline.pipeline.plan.recorded_sources import find_source, record_if_new
from ragline.pipeline.queue.intake import accept_push
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.run import Run
from ragline.schemas.access import Sidecar
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.jobs import Job, Outcome
from ragline.schemas.reports import SyncReport
from ragline.schemas.urls import source_type


def push_and_index(
    kb: KnowledgeBase, name: str, path: str, data: bytes | None, sidecar: Sidecar, version: int | None
) -> Outcome:
    """Stores a document, or with no data its deletion, and returns once its job has been tried."""
    kb.check_owner()
    record_if_new(Run(kb))
    source = find_source(kb.ledger.query(records.sources), name)
    if source_type(source.settings.url) != "push":
        raise RaglineError(f'{name} takes no pushes, as its url is not "push:".')
    accepted = accept_push(kb, source, path, data, sidecar, version, None)
    job = _work_until_tried(kb, accepted.job)
    if accepted.dropped:
        return Outcome(state="skipped", reason="a newer version was pushed before")
    if path not in job.outcomes:
        error = TransientError if job.state == "queued" else RaglineError
        raise error(f"{job.error}\nThe push of {path} is stored, and the next sync applies it.")
    return job.outcomes[path]


def _work_until_tried(kb: KnowledgeBase, job_id: str) -> Job:
    """Runs the jobs that are due, oldest first, until this one has had its first try."""
    worker = Worker(kb, lambda request, _: cast(SyncReport, execute(kb, request, Executor(), Progress())))
    while True:
        if not (job := kb.ledger.query(jobs.find, job_id)):
            raise RaglineError("The source was purged while this push was under way.")
        if job.state == "done":
            worker.tend()
        if job.attempts and job.state != "running":
            return job
        if not worker.step(bulk=False):  # A server or another thread has the job.
            time.sleep(0.02)
