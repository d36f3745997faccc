"""Puts events and pushes into the queue. Each function commits before it returns."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ragline.pipeline.converge.converge import withdraw
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, pushed
from ragline.pipeline.plan.plan import plan_source
from ragline.pipeline.run import Run
from ragline.pipeline.sources.rules import is_sidecar, labels_for, why_left_out
from ragline.schemas.access import OwnList, Sidecar
from ragline.schemas.errors import QueueFull, RaglineError
from ragline.schemas.jobs import Accepted, UpdateRequest
from ragline.schemas.ledger import Source, document_id
from ragline.schemas.reports import SyncRequest

# SQLite puts a writer to sleep when it meets another, so this process's threads take turns.
_turn = threading.Lock()


class LeftOut(RaglineError):
    """The source's rules would not index the pushed path."""


class Event(NamedTuple):
    request: UpdateRequest
    tenant: str
    delivery: str | None  # A digest of the sender's delivery id and the request, to recognise a repeat.


def accept_events(kb: KnowledgeBase, events: Sequence[Event]) -> list[Accepted | QueueFull]:
    """Queues the events in one commit, and returns the job of each or its refusal."""
    with _turn, kb.ledger.begin() as db:
        return _enqueue(kb, db, events)


def accept_push(
    kb: KnowledgeBase,
    source: Source,
    path: str,
    data: bytes | None,
    sidecar: Sidecar,
    version: int | None,
    delivery: str | None,
) -> Accepted:
    """Stores a document, or with no data its deletion, and queues its update.

    Search obeys a deletion or narrower access from the moment that this returns.
    """
    left_out = why_left_out(source.settings, path)
    if is_sidecar(path) or (left_out and data is not None):
        raise LeftOut(f"{path} would not be indexed: {left_out[1] if left_out else 'a sidecar'}.")
    own = sidecar.model_dump_json().encode() if data is not None and sidecar != Sidecar() else None
    request = UpdateRequest(source=source.name, paths=(path,))
    event = Event(request, labels_for(source.settings, path).tenant, delivery)
    with kb.ledger.writing():
        with _turn, kb.ledger.begin() as db:
            [accepted] = _enqueue(kb, db, [event], limited=data is not None)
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


def _enqueue(
    kb: KnowledgeBase, db: Connection, events: Sequence[Event], limited: bool = True
) -> list[Accepted | QueueFull]:
    """Queues the events that are no repeats. With `limited`, it refuses those past server.max_queue."""
    most = kb.config.server.max_queue
    before = jobs.delivered(db, [event.delivery for event in events if event.delivery])
    new = [event for event in dict.fromkeys(events) if event.delivery not in before]
    if limited and new:
        del new[max(0, most - jobs.depth(db)) :]
    queued = dict(zip(new, jobs.enqueue(db, [(event.request, event.tenant) for event in new]), strict=True))
    jobs.record_deliveries(db, {event.delivery: job for event, job in queued.items() if event.delivery})

    def outcome(event: Event) -> Accepted | QueueFull:
        if event.delivery in before:
            return Accepted(job=before[event.delivery], repeated=True)
        if event in queued:
            return Accepted(job=queued[event])
        return QueueFull(f"The queue holds server.max_queue ({most}) jobs. Try again later.")

    return [outcome(event) for event in events]
