"""The ledger's small tables: its identity, sources, access rules, purged files and generations."""

import uuid
from collections.abc import Collection, Mapping

from sqlalchemy import ColumnElement, Connection, select

from ragline.pipeline.ledger import tables
from ragline.pipeline.ledger.engine.database import upsert
from ragline.pipeline.ledger.engine.sqlite import BACKUP, Summary
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.ledger import Generation, OwnerMark, RuleState, Source
from ragline.schemas.recipe import Recipe


def identity(db: Connection) -> OwnerMark:
    found = db.execute(select(tables.identity)).first()
    return OwnerMark(*found) if found else OwnerMark("", 0)


def next_commit(db: Connection) -> OwnerMark:
    """Counts one more write to Qdrant. The first one gives the ledger its id."""
    old = identity(db)
    new = OwnerMark(old.ledger or uuid.uuid4().hex, old.commit + 1)
    upsert(db, tables.identity, [{"id": new.ledger, "commits": new.commit}])
    return new


def new_identity(db: Connection) -> OwnerMark:
    db.execute(tables.identity.delete())
    return next_commit(db)


def skip_to_commit(db: Connection, commit: int) -> None:
    """Sets the count of writes, so that a restored ledger can continue from the count in its index."""
    db.execute(tables.identity.update().values(commits=commit))


def has_history_of(db: Connection, backup: Summary) -> bool:
    """Whether this ledger has all the history that a backup holds, so that it may replace the backup.

    Each backup is recorded as a run before it is copied, and gc keeps those runs. So a ledger that was
    restored from an earlier backup lacks that run, however much it has written since.
    """
    ours, c = identity(db), tables.runs.c

    def has_run(*where: ColumnElement[bool]) -> bool:
        return db.scalar(select(c.id).where(*where).limit(1)) is not None

    if backup.mark.ledger == ours.ledger and backup.mark.commit > ours.commit:
        return False
    if backup.last_backup_at and not has_run(c.started_at == backup.last_backup_at):
        return False
    if not (last := backup.last_run_at) or has_run(c.started_at == last):
        return True
    # A backup by the first release has no run of its own, and gc may have removed its last run here.
    return not has_run(c.started_at < last, c.operation != BACKUP)


def purged(db: Connection, source: str) -> set[tuple[str, str]]:
    """The (content hash, path) pairs that a purge keeps out. An empty path stands for every path."""
    c = tables.purged.c
    return {(key, path) for key, path in db.execute(select(c.content_hash, c.path).where(c.source == source))}


def sources(db: Connection) -> dict[str, Source]:
    found = db.execute(select(tables.sources).order_by(tables.sources.c.name))
    return {row.name: Source(row.name, SourceSettings(**row.settings), row.configured) for row in found}


def save_source(db: Connection, source: Source, formerly: Collection[str] = ()) -> None:
    """Stores a source. It inherits the past settings of the sources named in `formerly`."""
    values = {"name": source.name, "settings": source.settings.model_dump(mode="json")}
    past = sorted(
        {digest(source.settings.without_steps_version()), f"steps-{source.settings.steps_version}"}.union(
            *(_past(db, name) for name in (source.name, *formerly))
        )
    )
    upsert(db, tables.sources, [values | {"configured": source.configured, "past": past}])


def was_recorded(db: Connection, name: str, settings: SourceSettings) -> bool:
    return digest(settings.without_steps_version()) in _past(db, name)


def had_steps(db: Connection, name: str, version: str) -> bool:
    """Whether the source has ever been recorded with this version of its enrichment steps."""
    return f"steps-{version}" in _past(db, name)


def _past(db: Connection, name: str) -> list[str]:
    return db.scalar(select(tables.sources.c.past).where(tables.sources.c.name == name)) or []


def forget_source(db: Connection, name: str) -> None:
    db.execute(tables.sources.delete().where(tables.sources.c.name == name))
    save_rule_states(db, name, {})


def rule_states(db: Connection, source: str) -> dict[str, RuleState]:
    found = db.execute(select(tables.access_rules).where(tables.access_rules.c.source == source))
    return {row.glob: RuleState(row.example, row.dead, row.acknowledged) for row in found}


def save_rule_states(db: Connection, source: str, states: Mapping[str, RuleState]) -> None:
    db.execute(tables.access_rules.delete().where(tables.access_rules.c.source == source))
    rows = [{"source": source, "glob": glob, **state._asdict()} for glob, state in states.items()]
    upsert(db, tables.access_rules, rows)


def generations(db: Connection) -> list[Generation]:
    found = db.execute(select(tables.generations).order_by(tables.generations.c.id)).mappings()
    return [Generation(**{**row, "recipe": Recipe.model_validate(row["recipe"])}) for row in found]


def kept_generations(db: Connection) -> list[Generation]:
    return [generation for generation in generations(db) if generation.state != "dropped"]


def live_generation(db: Connection) -> Generation | None:
    return next((generation for generation in generations(db) if generation.state == "live"), None)


def save_generation(db: Connection, generation: Generation) -> None:
    values = {column.name: getattr(generation, column.name) for column in tables.generations.c}
    upsert(db, tables.generations, [values | {"recipe": generation.recipe.model_dump(mode="json")}])
