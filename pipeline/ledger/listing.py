"""Filters the documents, and pages through them in the order of source and path."""

import unicodedata
from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, Connection, func, or_, select

from pipeline.ledger.documents import WARNED
from pipeline.ledger.tables import documents
from schemas.browse import DocumentQuery

_c = documents.c


def count(db: Connection, query: DocumentQuery, sources: Collection[str] | None) -> int:
    return db.scalar(select(func.count()).select_from(documents).where(*_where(query, sources))) or 0


def ids(
    db: Connection, query: DocumentQuery, sources: Collection[str] | None, places: range, total: int
) -> list[str]:
    if not places:
        return []
    found = select(_c.id).where(*_where(query, sources)).limit(len(places))
    if places.start <= total // 2:
        return list(db.scalars(found.order_by(_c.source, _c.path).offset(places.start)))
    # The database sorts all that it skips, so late pages are counted from the end.
    return list(db.scalars(found.order_by(_c.source.desc(), _c.path.desc()).offset(total - places.stop)))[
        ::-1
    ]


def _where(query: DocumentQuery, sources: Collection[str] | None) -> Iterator[ColumnElement[bool]]:
    if sources is not None:
        yield _c.source.in_(sources)
    if query.source:
        yield _c.source == query.source
    if query.state == "warned":
        yield WARNED
    elif query.state == "deleted":  # An event for a path that never existed leaves a row too.
        yield (_c.state == "deleted") & (_c.version > 0)
    else:
        yield _c.state == query.state if query.state else _c.state != "deleted"
    if part := query.path.strip():
        yield or_(*(_c.path.icontains(it, autoescape=True) for it in _spellings(part)))


def _spellings(text: str) -> set[str]:
    """SQLite knows the case of ASCII letters only, and a file's name may be composed or not."""
    cases = (text, text.lower(), text.upper(), text.title(), text.capitalize())
    forms = (unicodedata.normalize(form, it) for form in ("NFC", "NFD") for it in cases)
    return {it.encode().lower().decode() for it in forms}
