"""The record of runs: how each operation ended and what it counted. It holds no document's path."""

import time
from collections.abc import Collection, Iterator

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, select

from ragline.pipeline.ledger.tables import runs
from ragline.schemas.reports import Listed, Run
from ragline.schemas.upkeep import Check

ENDED = ("done", "needs a person")  # The outcomes of a run that reached its end.
UNFINISHED = "unfinished"  # The outcome of a run that is still going, or was killed.
LISTING = ("sync", "reconcile")  # The operations that list whole sources.
_MOST = 3000  # How many runs a search of their summaries reads: a month of syncs on the default schedule.
_c = runs.c


def save(
    db: Connection, id: int | None, operation: str, started_at: float, outcome: str, summary: JsonValue
) -> int:
    """Adds a run and returns its id. Given that id, it updates the run."""
    values = {"operation": operation, "started_at": started_at, "outcome": outcome, "summary": summary}
    values["seconds"] = time.time() - started_at
    # The start is compared too, because gc may have removed the run and SQLite then reuses its id.
    update = runs.update().where(_c.id == id, _c.started_at == started_at)
    if id and db.execute(update.values(values)).rowcount:
        return id
    return int(db.execute(runs.insert().values(values).returning(_c.id)).scalar_one())


def newest(db: Connection, count: int, *where: ColumnElement[bool]) -> Iterator[Run]:
    found = db.execute(select(runs).where(*where).order_by(_c.id.desc()).limit(count)).mappings().all()
    return (Run.model_validate(dict(run)) for run in found)


def last(db: Connection, *operations: str, ended: bool = True) -> Run | None:
    where = [_c.operation.in_(operations), *([_c.outcome.in_(ENDED)] if ended else [])]
    return next(newest(db, 1, *where), None)


def last_listings(db: Connection, sources: Collection[str]) -> dict[str, tuple[Listed, Run]]:
    """For each source, the last sync or reconcile that listed it."""
    found: dict[str, tuple[Listed, Run]] = {}
    for run in newest(db, _MOST, _c.operation.in_(LISTING), _c.outcome.in_(ENDED)):
        if isinstance(listed := run.summary.get("listed"), dict):
            names = (name for name in sources if name in listed)
            found = {name: (Listed.model_validate(listed[name]), run) for name in names} | found
        if len(found) == len(sources):
            break
    return found


def last_unfinished(db: Connection) -> dict[str, Run]:
    """For each source, the last sync or reconcile that set out to list it and has not run to its end."""
    found: dict[str, Run] = {}
    for run in newest(db, _MOST, _c.operation.in_(LISTING), _c.outcome.not_in(ENDED)):
        if isinstance(names := run.summary.get("sources"), list):
            found = dict.fromkeys(map(str, names), run) | found
    return found


def last_build(db: Connection, generation: int) -> Run | None:
    """The last rebuild or promote that worked on this generation. One that was refused at once did not."""
    for run in newest(db, _MOST, _c.operation.in_(["rebuild", "promote"])):
        if run.summary.get("generation") == generation and run.summary.get("checks") != []:
            return run
    return None


def checks(db: Connection) -> dict[int, list[tuple[Check, Run]]]:
    """For each generation, the last result of each of its checks, with the run that made it."""
    found: dict[int, dict[str, tuple[Check, Run]]] = {}
    for run in newest(db, _MOST, _c.operation.in_(["rebuild", "promote", "rollback"])):
        generation, results = run.summary.get("generation"), run.summary.get("checks")
        if isinstance(generation, int) and isinstance(results, list):
            for check in map(Check.model_validate, results):
                found.setdefault(generation, {}).setdefault(check.name, (check, run))
    return {generation: list(by_name.values()) for generation, by_name in found.items()}
