"""Documents and their audit trail."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple
from unicodedata import normalize

from sqlalchemy import ColumnElement, Connection, func, select

from ragline.pipeline.ledger import cache, placements, records
from ragline.pipeline.ledger.engine.database import batched, upsert
from ragline.pipeline.ledger.tables import audit, documents, former_texts
from ragline.schemas.access import Hold, Labels, OwnList
from ragline.schemas.ledger import PURGED, DocumentRow, action_between, document_id, failure_key
from ragline.schemas.reports import AuditEntry, Failure, Remark

_FIELDS = [field.name for field in fields(DocumentRow)]
_MODELS: dict[str, type[Labels | OwnList | Hold]] = {"labels": Labels, "own_list": OwnList, "hold": Hold}
LIVE = documents.c.points_key.is_not(None)
WARNED = LIVE & documents.c.warnings.is_not(None)


class Known(NamedTuple):
    """As much of a row as a listing is compared with."""

    revision: int
    listing_key: str | None
    live: bool
    failed: bool
    needed_ocr: bool
    created_at: float
    parse_key: str


def known(db: Connection, source: str, paths: Collection[str] = ()) -> dict[str, Known]:
    """Of these paths, or of all."""
    c = documents.c
    columns = (c.revision, c.listing_key, LIVE, c.state == "failed", c.ocr.is_not(None), c.created_at)
    query = select(c.path, *columns, c.parse_key).where(c.state != "deleted")
    ids = [document_id(source, path) for path in paths]
    queries = [query.where(c.id.in_(some)) for some in batched(ids)] or [query.where(c.source == source)]
    return {row[0]: Known._make(row[1:]) for it in queries for row in db.execute(it)}


def spelt_like(db: Connection, source: str, path: str) -> list[DocumentRow]:
    """The rows at this path, in whichever Unicode form their names are. Searchable ones come first."""
    wanted, c = normalize("NFC", path := path.removeprefix("./")), documents.c
    paths = [path] if path.isascii() else db.scalars(select(c.path).where(c.source == source))
    ids = [document_id(source, it) for it in paths if normalize("NFC", it) == wanted]
    return sorted(
        by_id(db, ids).values(), key=lambda row: (not row.labels, row.state == "deleted", -row.version)
    )


def ever_indexed(db: Connection, source: str) -> dict[str, bool]:
    """By path, whether each document that has ever been searchable is so now."""
    query = select(documents.c.path, LIVE).where(documents.c.source == source, documents.c.version > 0)
    return dict(iter(db.execute(query)))


def parse_keys(db: Connection, source: str) -> dict[str, str]:
    """By the hash of its bytes, the parse of each document that the source has or had."""
    c = documents.c
    return dict(
        iter(db.execute(select(c.content_hash, c.parse_key).where(c.source == source, c.version > 0)))
    )


def touch(db: Connection, source: str, paths: Collection[str]) -> None:
    """Fences out every writer that read these documents before now, also those that have no row yet."""
    rows = [replace(DocumentRow.new(source, path), updated_at=time.time()) for path in paths]
    upsert(db, documents, [_values(row) for row in rows], overwrite=False)
    for some in batched([row.id for row in rows]):
        db.execute(
            documents.update().where(documents.c.id.in_(some)).values(revision=documents.c.revision + 1)
        )


def by_id(db: Connection, ids: Sequence[str]) -> dict[str, DocumentRow]:
    return {row.id: row for some in batched(ids) for row in _rows(db, documents.c.id.in_(some))}


def rows_of(db: Connection, source: str) -> Iterator[DocumentRow]:
    return _rows(db, (documents.c.source == source) & (documents.c.state != "deleted"))


def held(db: Connection, source: str) -> list[DocumentRow]:
    """The searchable documents that are held under their old access."""
    c = documents.c
    found = by_id(db, list(db.scalars(select(c.id).where(c.source == source, c.hold.is_not(None))))).values()
    return sorted((row for row in found if row.labels), key=lambda row: row.path)


def set_own_list(db: Connection, id: str, own: OwnList | None) -> None:
    stated = own and own.model_dump_json()
    db.execute(documents.update().where(documents.c.id == id).values(own_list=stated))


def revisions(db: Connection, ids: Sequence[str]) -> dict[str, int]:
    query = select(documents.c.id, documents.c.revision)
    return {id: n for some in batched(ids) for id, n in db.execute(query.where(documents.c.id.in_(some)))}


def size_of(db: Connection, ids: Sequence[str]) -> int:
    query = select(func.sum(documents.c.size)).where(LIVE)
    return sum(int(db.scalar(query.where(documents.c.id.in_(some))) or 0) for some in batched(ids))


def commit(db: Connection, changes: Sequence[tuple[DocumentRow, DocumentRow]]) -> list[DocumentRow]:
    """Replaces each first row by the second, audits the change, and returns the rows as they now stand."""
    now = time.time()
    rows = [replace(after, revision=before.revision + 1) for before, after in changes]
    upsert(db, documents, [_values(row) for row in rows])
    ended = [
        _values(before) | {"parse_key": cache.plain_parse(before.parse_key), "ended_at": now}
        for before, after in changes
        if before.labels
        and after.reason != PURGED
        and (not after.labels or cache.plain_parse(after.parse_key) != cache.plain_parse(before.parse_key))
    ]
    upsert(db, former_texts, [{it.name: values[it.name] for it in former_texts.c} for values in ended])
    entries = [
        {
            "document_id": after.id,
            "at": now,
            "action": action,
            "version": after.version,
            "content_hash": after.content_hash,
            "detail": _storable(after.reason or _access(after.labels)),
        }
        for before, after in changes
        if (action := action_between(before, after))
    ]
    if entries:
        db.execute(audit.insert(), entries)
    return rows


def audit_trail(db: Connection, id: str) -> list[AuditEntry]:
    query = select(*(audit.c[name] for name in AuditEntry.model_fields))
    found = db.execute(query.where(audit.c.document_id == id).order_by(audit.c.id))
    return [AuditEntry.model_validate(dict(entry)) for entry in found.mappings()]


def failures(db: Connection, most: int | None = None) -> list[Failure]:
    """The documents whose last update failed, and those that the live generation has left out."""
    c = documents.c
    query = select(c.source, c.path, c.stage, c.reason, c.retryable, c.attempt, c.acknowledged)
    query = query.where(c.state == "failed").order_by(c.acknowledged.is_not(None), c.source, c.path)
    found = [
        Failure(
            source=it.source,
            path=it.path,
            stage=it.stage,
            reason=it.reason,
            retryable=it.retryable,
            acknowledged=it.acknowledged == failure_key(it.reason, it.attempt),
        )
        for it in db.execute(query.limit(most))
    ]
    found += _left_out(db)
    return sorted(found, key=lambda it: (it.acknowledged, it.source, it.path))[:most]


def _left_out(db: Connection) -> list[Failure]:
    """A document whose own row has failed too is listed with that failure only."""
    found = placements.left_out(db)
    return [found[row.id] for row in by_id(db, list(found)).values() if row.state == "indexed"]


def count_acknowledged(db: Connection) -> int:
    c = documents.c
    query = select(c.reason, c.attempt, c.acknowledged).where(
        c.state == "failed", c.acknowledged.is_not(None)
    )
    count = sum(failure_key(reason, attempt) == key for reason, attempt, key in db.execute(query))
    return count + sum(it.acknowledged for it in _left_out(db))


def count_held(db: Connection) -> int:
    return db.scalar(select(func.count()).where(documents.c.hold.is_not(None), LIVE)) or 0


def skips(db: Connection) -> list[Remark]:
    return _remarks(db, documents.c.reason, documents.c.state == "skipped")


def warnings(db: Connection) -> list[Remark]:
    return _remarks(db, documents.c.warnings, WARNED)


def acknowledge(db: Connection, rows: Sequence[DocumentRow]) -> None:
    failed = [row for row in rows if row.state == "failed"]
    commit(db, [(row, replace(row, acknowledged=failure_key(row.reason, row.attempt))) for row in failed])
    if live := records.live_generation(db):
        placements.acknowledge(db, live.id, [row.id for row in rows])


def forget_failures(db: Connection, id: str | None = None) -> None:
    """Of this document, or of all: the next look at each parses or embeds it again."""
    bytes_only = func.substr(documents.c.attempt, 1, 13)  # What an acknowledgement goes by.
    failed = (
        documents.update().where(documents.c.state == "failed").values(listing_key=None, attempt=bytes_only)
    )
    db.execute(failed.where(documents.c.id == id) if id else failed)
    if live := records.live_generation(db):
        placements.reopen(db, live.id, [it for it in placements.left_out(db) if id in (None, it)])


def count_by_source(db: Connection, state: str | None = None) -> dict[str, int]:
    """Counts the documents in a state, or else those that are searchable. One that is left out has failed."""
    c = documents.c
    query = select(c.source, func.count()).group_by(c.source)
    # The index of states answers this, where LIVE alone would read every row.
    parts = [c.state == state] if state else [c.state == "indexed", (c.state == "failed") & LIVE]
    counts = sum((Counter(dict(iter(db.execute(query.where(it))))) for it in parts), Counter[str]())
    left_out = Counter(it.source for it in _left_out(db))
    if state == "failed":
        counts += left_out
    elif state in (None, "indexed"):
        counts -= left_out
    return dict(counts)


def _remarks(db: Connection, reason: ColumnElement[str], where: ColumnElement[bool]) -> list[Remark]:
    c = documents.c
    found = db.execute(select(c.source, c.path, reason).where(where).order_by(c.source, c.path))
    return [Remark(source=source, path=path, reason=text) for source, path, text in found]


def _rows(db: Connection, where: ColumnElement[bool]) -> Iterator[DocumentRow]:
    for found in db.execute(select(*(documents.c[name] for name in _FIELDS)).where(where)):
        values = dict(zip(_FIELDS, found, strict=True))
        values |= {name: it.model_validate_json(values[name]) for name, it in _MODELS.items() if values[name]}
        yield DocumentRow(**values)


def _values(row: DocumentRow) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in _FIELDS}
    values["warnings"] = row.warnings and _storable(row.warnings)
    values |= {name: values[name].model_dump_json() for name in _MODELS if values[name]}
    return values | {"points_key": row.points_key, "access": row.labels and row.labels.access}


def _storable(text: str) -> str:
    """It may quote a document, and PostgreSQL refuses a NUL."""
    return text.replace("\0", " ")


def audited_tenant(tenant: str) -> str:
    """How an audit entry about access opens."""
    return f"tenant {tenant}, acl ["


def _access(labels: Labels | None) -> str:
    if not labels:
        return ""
    return (
        f"{audited_tenant(labels.tenant)}{', '.join(labels.acl)}], own acl [{', '.join(labels.document_acl)}]"
    )
