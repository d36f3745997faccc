"""Takes events and pushes in. What these functions return has been committed."""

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

# SQLite makes writers that collide sleep, so this process's own take turns.
_turn = threading.Lock()


class LeftOut(RaglineError):
    """The source's rules would not index the pushed path."""


class Event(NamedTuple):
    request: UpdateRequest
    tenant: str
    delivery: str | None  # Stands for the sender's id together with what was asked.


def accept_events(kb: KnowledgeBase, events: Sequence[Event]) -> list[Accepted | QueueFull]:
    """All in one commit."""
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
    """No data is a deletion. That, and narrower access, hold from the moment that this returns."""
    left_out = why_left_out(source.settings, path)
    if is_sidecar(path) or (left_out and data is not None):
        raise LeftOut(f"{path} would not be indexed: {left_out[1] if left_out else 'a sidecar'}.")
    own = sidecar.model_dump_json().encode() if data is not None and sidecar != Sidecar() else None
    request, tenant = (
        UpdateRequest(source=source.name, paths=(path,)),
        labels_for(source.settings, path).tenant,
    )
    with kb.ledger.writing():
        with _turn, kb.ledger.begin() as db:
            event = Event(request, tenant, delivery)
            [accepted] = _enqueue(kb, db, [event], limited=data is not None)
            if isinstance(accepted, QueueFull):
                raise accepted
            if not accepted.repeated:
                saved = pushed.save(db, source.name, path, data, own, version)
                documents.touch(db, source.name, [path])
                if saved and (sidecar.acl is not None or data is None):
                    # A later push without a list must find this one, even if no worker ever reads it.
                    stated = None if sidecar.acl is None else OwnList(acl=sidecar.acl, in_sidecar=True)
                    documents.set_own_list(db, document_id(source.name, path), stated)
                accepted = Accepted(job=accepted.job, dropped=not saved)
        # Also for a repeat, whose first delivery may have ended just here.
        plan = plan_source(kb, source, SyncRequest(), request.paths)
        withdraw(Run(kb), plan.deletions, plan.changes)
    return accepted


def _enqueue(
    kb: KnowledgeBase, db: Connection, events: Sequence[Event], limited: bool = True
) -> list[Accepted | QueueFull]:
    most = kb.config.server.max_queue
    before = jobs.delivered(db, [it.delivery for it in events if it.delivery])
    new = [it for it in dict.fromkeys(events) if it.delivery not in before]
    if limited and new:
        del new[max(0, most - jobs.depth(db)) :]
    queued = dict(zip(new, jobs.enqueue(db, [(it.request, it.tenant) for it in new]), strict=True))
    jobs.record_deliveries(db, {it.delivery: job for it, job in queued.items() if it.delivery})

    def outcome(event: Event) -> Accepted | QueueFull:
        if event.delivery in before:
            return Accepted(job=before[event.delivery], repeated=True)
        if event in queued:
            return Accepted(job=queued[event])
        return QueueFull(f"The queue holds server.max_queue ({most}) jobs. Try again later.")

    return [outcome(it) for it in events]
