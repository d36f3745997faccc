"""The console's list of documents: filtered, and paged in the order of source and path."""

import unicodedata
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, func, or_, select

from ragline.pipeline.ledger.documents import WARNED
from ragline.pipeline.ledger.placements import left_out_ids
from ragline.pipeline.ledger.tables import audit, documents
from ragline.schemas.browse import DocumentQuery, Share

_c = documents.c


def count(db: Connection, query: DocumentQuery, share: Share | None) -> int:
    return db.scalar(select(func.count()).select_from(documents).where(*_where(query, share))) or 0


def ids(db: Connection, query: DocumentQuery, share: Share | None, places: range, total: int) -> list[str]:
    """The ids at these positions in the list, which has `total` documents."""
    if not places:
        return []
    found = select(_c.id).where(*_where(query, share)).limit(len(places))
    if places.start <= total // 2:
        return list(db.scalars(found.order_by(_c.source, _c.path).offset(places.start)))
    # The database reads all that it skips, so late pages are counted from the end.
    backwards = found.order_by(_c.source.desc(), _c.path.desc()).offset(total - places.stop)
    return list(db.scalars(backwards))[::-1]


def is_within(db: Connection, id: str, share: Share) -> bool:
    return db.scalar(select(_c.id).where(_c.id == id, _within(share))) is not None


def _within(share: Share) -> ColumnElement[bool]:
    """The condition that a document belongs to this tenant. A deleted one does if it ever did.

    A skipped or failed row without labels belongs to its source's tenant. Recording a change of that tenant
    deletes such rows.
    """
    was_theirs = select(audit.c.id).where(audit.c.document_id == _c.id, audit.c.tenant == share.tenant)
    unlabelled = _c.tenant.is_(None) & ((_c.state != "deleted") | was_theirs.exists())
    return _c.source.in_(share.sources) & ((_c.tenant == share.tenant) | unlabelled)


def _where(query: DocumentQuery, share: Share | None) -> Iterator[ColumnElement[bool]]:
    if share:
        yield _within(share)
    if query.source:
        yield _c.source == query.source
    if query.state == "warned":
        yield WARNED
    elif query.state == "deleted":  # An event for a path that never existed leaves a row too.
        yield (_c.state == "deleted") & (_c.version > 0)
    elif query.state == "failed":
        yield (_c.state == "failed") | _c.id.in_(left_out_ids())
    elif query.state == "indexed":
        yield (_c.state == "indexed") & _c.id.not_in(left_out_ids())
    else:
        yield _c.state == query.state if query.state else _c.state != "deleted"
    if part := query.path.strip():
        yield or_(*(_c.path.icontains(spelling, autoescape=True) for spelling in _spellings(part)))


def _spellings(text: str) -> set[str]:
    """The text in its usual cases and both Unicode forms, since SQLite ignores only the case of ASCII."""
    cases = (text, text.lower(), text.upper(), text.title(), text.capitalize())
    forms = (unicodedata.normalize(form, cased) for form in ("NFC", "NFD") for cased in cases)
    return {spelling.encode().lower().decode() for spelling in forms}
