"""Reads and commits the rows of documents, and their audit trail."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple
from unicodedata import normalize

from sqlalchemy import ColumnElement, Connection, func, select

from ragline.pipeline.ledger import cache, placements, records
from ragline.pipeline.ledger.engine.database import execute_in, select_in, upsert
from ragline.pipeline.ledger.tables import audit, documents, former_texts
from ragline.schemas.access import Hold, Labels, OwnList
from ragline.schemas.errors import storable
from ragline.schemas.ledger import DocumentRow, action_between, document_id, failure_key
from ragline.schemas.reports import AuditEntry, Failure, Remark

_FIELDS = [field.name for field in fields(DocumentRow)]
_MODELS: dict[str, type[Labels | OwnList | Hold]] = {"labels": Labels, "own_list": OwnList, "hold": Hold}
_c = documents.c
_ROWS = select(*(_c[name] for name in _FIELDS))
LIVE = _c.points_key.is_not(None)  # The document is searchable.
WARNED = LIVE & _c.warnings.is_not(None)


class Known(NamedTuple):
    """The part of a document's row that planning compares with the source's listing."""

    revision: int
    listing_key: str | None
    live: bool
    failed: bool
    needed_ocr: bool
    created_at: float
    parse_key: str


def known(db: Connection, source: str, paths: Collection[str] = ()) -> dict[str, Known]:
    """The documents at these paths, or all of the source's, by path. Deleted ones are left out."""
    columns = (_c.revision, _c.listing_key, LIVE, _c.state == "failed", _c.ocr.is_not(None), _c.created_at)
    query = select(_c.path, *columns, _c.parse_key).where(_c.state != "deleted")
    ids = [document_id(source, path) for path in paths]
    found = select_in(db, query, _c.id, ids) if ids else db.execute(query.where(_c.source == source))
    return {row[0]: Known._make(row[1:]) for row in found}


def spelt_like(db: Connection, source: str, path: str) -> list[DocumentRow]:
    """The rows at this path, in whichever Unicode form their names are. Searchable ones come first."""
    wanted = normalize("NFC", path := path.removeprefix("./"))
    paths = [path] if path.isascii() else db.scalars(select(_c.path).where(_c.source == source))
    rows = by_id(db, [document_id(source, found) for found in paths if normalize("NFC", found) == wanted])
    return sorted(rows.values(), key=lambda row: (not row.labels, row.state == "deleted", -row.version))


def ever_indexed(db: Connection, source: str) -> dict[str, bool]:
    """Maps the path of each document that has ever been searchable to whether it still is."""
    return dict(iter(db.execute(select(_c.path, LIVE).where(_c.source == source, _c.version > 0))))


def parse_keys(db: Connection, source: str) -> dict[str, str]:
    """Maps the content hash of each document that the source has, or had, to its parse key."""
    query = select(_c.content_hash, _c.parse_key).where(_c.source == source, _c.version > 0)
    return dict(iter(db.execute(query)))


def touch(db: Connection, source: str, paths: Collection[str]) -> None:
    """Raises these documents' revisions, so that a writer that read them earlier cannot commit them.

    A path that has no row yet gets an empty one.
    """
    rows = [replace(DocumentRow.new(source, path), updated_at=time.time()) for path in paths]
    upsert(db, documents, [_values(row) for row in rows], overwrite=False)
    execute_in(db, documents.update().values(revision=_c.revision + 1), _c.id, [row.id for row in rows])


def by_id(db: Connection, ids: Sequence[str]) -> dict[str, DocumentRow]:
    return {row.id: row for row in _rows(select_in(db, _ROWS, _c.id, ids))}


def rows_of(db: Connection, source: str, with_deleted: bool = False) -> Iterator[DocumentRow]:
    query = _ROWS.where(_c.source == source)
    return _rows(db.execute(query if with_deleted else query.where(_c.state != "deleted")))


def held(db: Connection, source: str) -> list[DocumentRow]:
    """The searchable documents that are held under their old access."""
    rows = by_id(db, list(db.scalars(select(_c.id).where(_c.source == source, _c.hold.is_not(None)))))
    return sorted((row for row in rows.values() if row.labels), key=lambda row: row.path)


def set_own_list(db: Connection, id: str, own: OwnList | None) -> None:
    db.execute(documents.update().where(_c.id == id).values(own_list=own and own.model_dump_json()))


def revisions(db: Connection, ids: Sequence[str]) -> dict[str, int]:
    return dict(select_in(db, select(_c.id, _c.revision), _c.id, ids))


def size_of(db: Connection, ids: Sequence[str]) -> int:
    """The total size in bytes of the searchable documents among these."""
    return sum(int(size or 0) for (size,) in select_in(db, select(func.sum(_c.size)).where(LIVE), _c.id, ids))


def commit(db: Connection, changes: Sequence[tuple[DocumentRow, DocumentRow]]) -> list[DocumentRow]:
    """Stores the `after` of each (before, after) pair, audits the change, and returns the stored rows."""
    now = time.time()
    rows = [replace(after, revision=before.revision + 1) for before, after in changes]
    upsert(db, documents, [_values(row) for row in rows])
    ended = [_as_former_text(before, now) for before, after in changes if _ends_text(before, after)]
    upsert(db, former_texts, ended)
    audited = ((after, action_between(before, after)) for before, after in changes)
    if entries := [_audit_entry(row, action, now) for row, action in audited if action]:
        db.execute(audit.insert(), entries)
    return rows


def _ends_text(before: DocumentRow, after: DocumentRow) -> bool:
    """Whether a commit turns a searchable text into a former one. A purge keeps no record of the text."""
    if not before.labels or after.skip_kind == "purged":
        return False
    return not after.labels or cache.plain_parse(after.parse_key) != cache.plain_parse(before.parse_key)


def _as_former_text(row: DocumentRow, now: float) -> dict[str, Any]:
    values = _values(row) | {"parse_key": cache.plain_parse(row.parse_key), "ended_at": now}
    return {column.name: values[column.name] for column in former_texts.c}


def _audit_entry(row: DocumentRow, action: str, now: float) -> dict[str, Any]:
    tenant, access = None, ""
    if labels := row.labels:
        tenant = labels.tenant
        access = f"tenant {tenant}, acl [{', '.join(labels.acl)}], own acl [{', '.join(labels.document_acl)}]"
    entry = {"document_id": row.id, "version": row.version, "content_hash": row.content_hash}
    return entry | {"at": now, "action": action, "tenant": tenant, "detail": storable(row.reason or access)}


def audit_trail(db: Connection, id: str) -> list[AuditEntry]:
    query = select(*(audit.c[name] for name in AuditEntry.model_fields))
    found = db.execute(query.where(audit.c.document_id == id).order_by(audit.c.id))
    return [AuditEntry(**entry) for entry in found.mappings()]


def failures(db: Connection, most: int | None = None) -> list[Failure]:
    """The documents whose last update failed, and those that the live generation has left out."""
    query = select(_c.source, _c.path, _c.stage, _c.reason, _c.retryable, _c.attempt, _c.acknowledged)
    query = query.where(_c.state == "failed").order_by(_c.acknowledged.is_not(None), _c.source, _c.path)
    found = _left_out(db)
    for values in map(dict, db.execute(query.limit(most)).mappings()):
        key = failure_key(values["reason"], values.pop("attempt"))
        found.append(Failure(**values | {"acknowledged": values["acknowledged"] == key}))
    return sorted(found, key=lambda failure: (failure.acknowledged, failure.source, failure.path))[:most]


def _left_out(db: Connection) -> list[Failure]:
    """The documents that the live generation has left out, except those whose own row has failed too."""
    found = placements.left_out(db)
    return [found[row.id] for row in by_id(db, list(found)).values() if row.state == "indexed"]


def count_acknowledged(db: Connection) -> int:
    query = select(_c.reason, _c.attempt, _c.acknowledged)
    query = query.where(_c.state == "failed", _c.acknowledged.is_not(None))
    count = sum(failure_key(reason, attempt) == key for reason, attempt, key in db.execute(query))
    return count + sum(failure.acknowledged for failure in _left_out(db))


def count_held(db: Connection) -> int:
    return db.scalar(select(func.count()).where(_c.hold.is_not(None), LIVE)) or 0


def skips(db: Connection) -> list[Remark]:
    return _remarks(db, _c.reason, _c.state == "skipped")


def warnings(db: Connection) -> list[Remark]:
    return _remarks(db, _c.warnings, WARNED)


def acknowledge(db: Connection, rows: Sequence[DocumentRow]) -> None:
    failed = [row for row in rows if row.state == "failed"]
    commit(db, [(row, replace(row, acknowledged=failure_key(row.reason, row.attempt))) for row in failed])
    if live := records.live_generation(db):
        placements.acknowledge(db, live.id, [row.id for row in rows])


def forget_failures(db: Connection, id: str | None = None) -> None:
    """Makes the next sync parse or embed this failed document again, or all of them if there is no id."""
    bytes_only = func.substr(_c.attempt, 1, 13)  # The part of `attempt` that an acknowledgement depends on.
    failed = documents.update().where(_c.state == "failed").values(listing_key=None, attempt=bytes_only)
    db.execute(failed.where(_c.id == id) if id else failed)
    if live := records.live_generation(db):
        placements.reopen(db, live.id, [found for found in placements.left_out(db) if id in (None, found)])


def count_by_source(db: Connection, state: str | None = None) -> dict[str, int]:
    """Counts the documents in a state, or else the searchable ones. A left-out document counts as failed."""
    query = select(_c.source, func.count()).group_by(_c.source)
    # Conditions on the state can use its index, whereas LIVE alone would read every row.
    parts = [_c.state == state] if state else [_c.state == "indexed", (_c.state == "failed") & LIVE]
    counts = sum((Counter(dict(iter(db.execute(query.where(part))))) for part in parts), Counter[str]())
    left_out = Counter(failure.source for failure in _left_out(db))
    if state == "failed":
        return dict(counts + left_out)
    return dict(counts - left_out if state in (None, "indexed") else counts)


def _remarks(db: Connection, reason: ColumnElement[str], where: ColumnElement[bool]) -> list[Remark]:
    found = db.execute(select(_c.source, _c.path, reason).where(where).order_by(_c.source, _c.path))
    return [Remark(source=source, path=path, reason=text) for source, path, text in found]


def _rows(found: Iterable[Sequence[Any]]) -> Iterator[DocumentRow]:
    return (DocumentRow(**with_models(dict(zip(_FIELDS, row, strict=True)))) for row in found)


def with_models(values: dict[str, Any]) -> dict[str, Any]:
    """A row's values, with the JSON of its labels, own list and hold turned into models."""
    stored = ((name, model) for name, model in _MODELS.items() if values[name])
    return values | {name: model.model_validate_json(values[name]) for name, model in stored}


def _values(row: DocumentRow) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in _FIELDS}
    values |= {name: values[name].model_dump_json() for name in _MODELS if values[name]}
    tenant, access = (row.labels.tenant, row.labels.access) if row.labels else (None, None)
    values["warnings"] = row.warnings and storable(row.warnings)
    return values | {"points_key": row.points_key, "tenant": tenant, "access": access}
