"""The durable queue. A job only says to read part of a source again, so order and repeats do not matter."""

import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Update, bindparam, case, func, select

from ragline.pipeline.ledger.engine.database import insert_into, upsert
from ragline.pipeline.ledger.tables import WAITING, deliveries, jobs
from ragline.schemas.base import digest
from ragline.schemas.jobs import Job, Outcome, UpdateRequest

LEASE_SECONDS = 15
_MOST_PATHS = 200  # A worker takes about this many at once. A job with more, or with none, is bulk work.
_Outcomes = Mapping[str, Outcome]  # By path.
_c = jobs.c
_COLUMNS = [_c[name] for name in Job.model_fields]
_OPEN = _c.state.in_(["queued", "running"])


def enqueue(db: Connection, requests: Sequence[tuple[UpdateRequest, str]]) -> list[str]:
    """Returns a job id for each (request, tenant). An equal job that has not been tried yet is reused."""
    if not requests:
        return []
    rows = [_new(request.source, sorted(set(request.paths)), tenant) for request, tenant in requests]
    distinct = {row["key"]: row for row in rows}
    # The update also locks the row, so no claim can come before this event is committed.
    statement = insert_into(db, jobs).on_conflict_do_update(
        index_elements=[_c.key], index_where=WAITING, set_={"screened": False}
    )
    found = db.execute(statement.returning(_c.key, _c.id), [distinct[key] for key in sorted(distinct)])
    ids = dict(iter(found))
    return [ids[row["key"]] for row in rows]


def _new(source: str, paths: list[str], tenant: str) -> dict[str, Any]:
    now, key = time.time(), digest(source, paths, tenant)
    work = {"key": key, "source": source, "paths": paths, "tenant": tenant, "bulk": _is_bulk(paths)}
    return work | {"id": uuid.uuid4().hex, "state": "queued", "attempts": 0, "created_at": now, "due_at": now}


def delivered(db: Connection, keys: Sequence[str]) -> dict[str, str]:
    """Maps each of these delivery keys that has been seen before to the id of its job."""
    query = select(deliveries).where(deliveries.c.key.in_(keys))
    return dict(iter(db.execute(query))) if keys else {}


def record_deliveries(db: Connection, served: Mapping[str, str]) -> None:
    upsert(db, deliveries, [{"key": key, "job": served[key]} for key in sorted(served)], overwrite=False)


def claim(db: Connection, bulk: bool) -> list[Job]:
    """Leases the oldest job that is due, and others of its source. A lease that ran out makes a job due."""
    now = time.time()
    due = _OPEN & (_c.due_at <= now) & (_c.bulk == bulk)
    lapses = _c.lapses + case((_c.state == "running", 1), else_=0)
    lease = {"state": "running", "attempts": _c.attempts + 1, "lapses": lapses, "due_at": now + LEASE_SECONDS}
    return _update_oldest(db, due, jobs.update().values(lease))


def take_unscreened(db: Connection, bulk: bool, waited: float) -> list[Job]:
    """Returns some jobs of one source that have been due for `waited` seconds. They stay in the queue.

    The caller screens them for deletions and narrower access. A job is returned only once, unless another
    event joins it or it is queued again.
    """
    waiting = (_c.state == "queued") & (_c.due_at <= time.time() - waited) & (_c.bulk == bulk) & ~_c.screened
    return _update_oldest(db, waiting, jobs.update().values(screened=True))


def _update_oldest(db: Connection, which: ColumnElement[bool], update: Update) -> list[Job]:
    """Updates and returns the oldest of these jobs, and as many more of its source as a worker takes."""
    ids: list[str] = []
    paths: set[str] = set()
    found = _jobs(db, which, _MOST_PATHS)
    for job in found:
        if job.source == found[0].source and (_is_bulk(job.paths) or len(paths) < _MOST_PATHS):
            ids.append(job.id)
            paths.update(job.paths)
    if not ids:
        return []
    # Locked rows are skipped: on PostgreSQL, waiting for jobs that events are joining could deadlock.
    free = select(_c.id).where(_c.id.in_(ids), which).correlate(None).with_for_update(skip_locked=True)
    updated = db.execute(update.where(_c.id.in_(free), which).returning(*_COLUMNS))
    return [Job(**job) for job in updated.mappings()]


def _is_bulk(paths: Sequence[str]) -> bool:
    return not 0 < len(paths) <= _MOST_PATHS


def renew(db: Connection, ids: Sequence[str]) -> None:
    running = jobs.update().where(_c.id.in_(ids), _c.state == "running")
    db.execute(running.values(due_at=time.time() + LEASE_SECONDS))


def finish(db: Connection, outcomes: Mapping[str, _Outcomes]) -> None:
    """Marks jobs as done. `outcomes` maps the id of each to the outcomes of its paths."""
    done = jobs.update().where(_c.id == bindparam("job")).values(state="done", error=None, due_at=time.time())
    if outcomes:
        db.execute(done, [{"job": id, "outcomes": _dumped(outcomes[id])} for id in sorted(outcomes)])


def fail(
    db: Connection, job: Job, error: str, retry_in: float | None, outcomes: _Outcomes | None = None
) -> None:
    """Queues a job again in `retry_in` seconds, or with None makes it a dead letter.

    A job that another worker has taken over is left alone.
    """
    ours = jobs.update().where(_c.id == job.id, _c.attempts == job.attempts, _c.state != "done")
    state, due_at = "dead" if retry_in is None else "queued", time.time() + (retry_in or 0)
    dumped = _dumped(outcomes or {})
    db.execute(ours.values(state=state, error=error, due_at=due_at, screened=False, outcomes=dumped))


def _dumped(outcomes: _Outcomes) -> dict[str, Any]:
    return {path: outcome.model_dump() for path, outcome in outcomes.items()}


def find(db: Connection, id: str) -> Job | None:
    return next(iter(_jobs(db, _c.id == id)), None)


def dead_letters(db: Connection) -> list[Job]:
    return _jobs(db, _c.state == "dead")


def depth(db: Connection) -> int:
    return db.scalar(select(func.count()).where(_OPEN)) or 0


def oldest_waiting(db: Connection) -> float | None:
    return db.execute(select(func.min(_c.created_at)).where(_OPEN)).scalar()


def forget(db: Connection, which: ColumnElement[bool]) -> None:
    db.execute(deliveries.delete().where(deliveries.c.job.in_(select(_c.id).where(which))))
    db.execute(jobs.delete().where(which))


def _jobs(db: Connection, where: ColumnElement[bool], limit: int | None = None) -> list[Job]:
    query = select(*_COLUMNS).where(where).order_by(_c.due_at).limit(limit)
    return [Job(**job) for job in db.execute(query).mappings()]
