"""Puts events and pushes into the queue. Each function commits before it returns."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple, cast

from sqlalchemy import Connection

from ragline.pipeline.converge.converge import withdraw
from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, pushed, records
from ragline.pipeline.operations.dispatch import execute
from ragline.pipeline.plan.plan import plan_source
from ragline.pipeline.plan.recorded_sources import find_source, record_current
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.run import Run
from ragline.pipeline.sources.rules import is_sidecar, labels_for, why_left_out
from ragline.schemas.access import OwnList, Sidecar
from ragline.schemas.errors import QueueFull, RaglineError, TransientError
from ragline.schemas.jobs import Accepted, Job, Outcome, UpdateRequest
from ragline.schemas.ledger import Source, document_id
from ragline.schemas.reports import SyncReport, SyncRequest
from ragline.schemas.urls import source_type

# SQLite puts a writer to sleep when it meets another, so this process's threads take turns.
_turn = threading.Lock()
Queued = Accepted | QueueFull


class LeftOut(RaglineError):
    """The source's rules would not index the pushed path."""


class Event(NamedTuple):
    request: UpdateRequest
    tenant: str
    delivery: str | None  # A digest of the sender's delivery id and the request, to recognise a repeat.


class Push(NamedTuple):
    path: str
    data: bytes | None  # None deletes the document.
    sidecar: Sidecar
    version: int | None = None


def accept_events(kb: KnowledgeBase, events: Sequence[Event]) -> list[Queued]:
    """Queues the events in one commit, and returns the job of each or its refusal."""
    with _turn:
        return kb.ledger.query(_enqueue, kb, events, limited=True)


def accept_push(kb: KnowledgeBase, source: Source, push: Push, delivery: str | None = None) -> Accepted:
    """Stores a push and queues its update. Search obeys a deletion or narrower access once this returns."""
    path, data, sidecar, version = push
    left_out = why_left_out(source.settings, path)
    if is_sidecar(path) or (left_out and data is not None):
        raise LeftOut(f"{path} would not be indexed: {left_out[1] if left_out else 'a sidecar'}.")
    own = sidecar.model_dump_json().encode() if data is not None and sidecar != Sidecar() else None
    request = UpdateRequest(source=source.name, paths=(path,))
    event = Event(request, labels_for(source.settings, path).tenant, delivery)
    with kb.ledger.writing():
        with _turn, kb.ledger.begin() as db:
            [accepted] = _enqueue(db, kb, [event], limited=data is not None)
            if isinstance(accepted, QueueFull):
                raise accepted
            if not accepted.repeated:
                saved = pushed.save(db, source.name, path, data, own, version)
                documents.touch(db, source.name, [path])
                if saved and (sidecar.acl is not None or data is None):
                    # A later push with no `acl` keeps this list, even if the worker never saw this push.
                    stated = None if sidecar.acl is None else OwnList(acl=sidecar.acl, in_sidecar=True)
                    documents.set_own_list(db, document_id(source.name, path), stated)
                accepted = Accepted(job=accepted.job, dropped=not saved)
        # A repeat does this too, since its first delivery may have crashed at this point.
        plan = plan_source(kb, source, SyncRequest(), request.paths)
        withdraw(Run(kb), plan.deletions, plan.changes)
    return accepted


def _enqueue(db: Connection, kb: KnowledgeBase, events: Sequence[Event], limited: bool) -> list[Queued]:
    """Queues the events that are no repeats. With `limited`, it refuses those past server.max_queue."""
    most = kb.config.server.max_queue
    before = jobs.delivered(db, [event.delivery for event in events if event.delivery])
    new = [event for event in dict.fromkeys(events) if event.delivery not in before]
    if limited and new:
        del new[max(0, most - jobs.depth(db)) :]
    queued = dict(zip(new, jobs.enqueue(db, [(event.request, event.tenant) for event in new]), strict=True))
    jobs.record_deliveries(db, {event.delivery: job for event, job in queued.items() if event.delivery})

    def outcome(event: Event) -> Queued:
        if event.delivery in before:
            return Accepted(job=before[event.delivery], repeated=True)
        if event in queued:
            return Accepted(job=queued[event])
        return QueueFull(f"The queue holds server.max_queue ({most}) jobs. Try again later.")

    return [outcome(event) for event in events]


def push_and_index(kb: KnowledgeBase, name: str, push: Push) -> Outcome:
    """Accepts a push and runs its job in this thread, so that it needs no server."""
    record_current(kb, name)
    source = find_source(kb.ledger.query(records.sources), name)
    if source_type(source.settings.url) != "push":
        raise RaglineError(f'{name} takes no pushes, as its url is not "push:".')
    accepted = accept_push(kb, source, push)
    job = _work_until_tried(kb, accepted.job)
    if accepted.dropped:
        return Outcome(state="skipped", reason="a newer version was pushed before")
    if push.path not in job.outcomes:
        error = TransientError if job.state == "queued" else RaglineError
        raise error(f"{job.error}\nThe push of {push.path} is stored, and the next sync applies it.")
    return job.outcomes[push.path]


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
