"""The record of operations: how each ended and what it counted, with none of its paths."""

import time
from collections.abc import Collection, Iterator

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, select

from pipeline.ledger.tables import runs
from schemas.reports import Run
from schemas.upkeep import Check

ENDED = ("done", "needs a person")  # The outcomes of those that ran to their end.
_MOST = 3000  # That a search through summaries reads: a month of syncs on the default schedule.
_c = runs.c


def add(db: Connection, operation: str, started_at: float, outcome: str, summary: JsonValue) -> None:
    values = {"operation": operation, "started_at": started_at, "outcome": outcome, "summary": summary}
    db.execute(runs.insert().values(values | {"seconds": time.time() - started_at}))


def newest(db: Connection, count: int, *where: ColumnElement[bool]) -> Iterator[Run]:
    found = db.execute(select(runs).where(*where).order_by(_c.id.desc()).limit(count)).mappings().all()
    return (Run.model_validate(dict(run)) for run in found)


def last(db: Connection, operation: str, ended: bool = True) -> Run | None:
    return next(newest(db, 1, _c.operation == operation, *([_c.outcome.in_(ENDED)] if ended else [])), None)


def last_syncs(db: Connection, sources: Collection[str]) -> dict[str, Run]:
    """For each source, the last run that listed it. One that names no sources, as a reconcile, listed all."""
    found: dict[str, Run] = {}
    for run in newest(db, _MOST, _c.operation.in_(["sync", "reconcile"]), _c.outcome.in_(ENDED)):
        names = run.summary.get("sources")
        found = {name: run for name in sources if not isinstance(names, list) or name in names} | found
        if len(found) == len(sources):
            break
    return found


def checks(db: Connection) -> dict[int, list[tuple[Check, Run]]]:
    """By generation, the last result of each of its checks."""
    found: dict[int, dict[str, tuple[Check, Run]]] = {}
    for run in newest(db, _MOST, _c.operation.in_(["rebuild", "promote", "rollback"])):
        generation, results = run.summary.get("generation"), run.summary.get("checks")
        if isinstance(generation, int) and isinstance(results, list):
            for check in map(Check.model_validate, results):
                found.setdefault(generation, {}).setdefault(check.name, (check, run))
    return {generation: list(by_name.values()) for generation, by_name in found.items()}
