"""Filters the documents, and pages through them in the order of source and path."""

import unicodedata
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, func, or_, select

from ragline.pipeline.ledger.documents import WARNED, audited_tenant
from ragline.pipeline.ledger.placements import left_out_of_live
from ragline.pipeline.ledger.tables import audit, documents
from ragline.schemas.access import Labels
from ragline.schemas.browse import DocumentQuery, Share

_c = documents.c


def count(db: Connection, query: DocumentQuery, share: Share | None) -> int:
    return db.scalar(select(func.count()).select_from(documents).where(*_where(query, share))) or 0


def ids(db: Connection, query: DocumentQuery, share: Share | None, places: range, total: int) -> list[str]:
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
    """A row that never had labels is of its source's tenant: `sources.record` drops it when that changes."""

    def opens(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
        return func.substr(column, 1, len(text)) == text  # LIKE would ignore case.

    labelled = opens(_c.labels, Labels(tenant=share.tenant).model_dump_json(include={"tenant"})[:-1])
    was = select(audit.c.id).where(
        audit.c.document_id == _c.id, opens(audit.c.detail, audited_tenant(share.tenant))
    )
    return _c.source.in_(share.sources) & (
        labelled | (_c.labels.is_(None) & ((_c.state != "deleted") | was.exists()))
    )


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
        yield (_c.state == "failed") | _c.id.in_(left_out_of_live())
    elif query.state == "indexed":
        yield (_c.state == "indexed") & _c.id.not_in(left_out_of_live())
    else:
        yield _c.state == query.state if query.state else _c.state != "deleted"
    if part := query.path.strip():
        yield or_(*(_c.path.icontains(it, autoescape=True) for it in _spellings(part)))


def _spellings(text: str) -> set[str]:
    """SQLite knows the case of ASCII letters only, and a file's name may be composed or not."""
    cases = (text, text.lower(), text.upper(), text.title(), text.capitalize())
    forms = (unicodedata.normalize(form, it) for form in ("NFC", "NFD") for it in cases)
    return {it.encode().lower().decode() for it in forms}
