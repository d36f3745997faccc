"""The current and former texts of a source, with their access, for the check for moved and copied files.

Every `parse_key` here names the plain parse, so the check does not depend on later stages.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select

from ragline.pipeline.ledger.cache import plain_parse
from ragline.pipeline.ledger.documents import with_models
from ragline.pipeline.ledger.engine.database import execute_in
from ragline.pipeline.ledger.tables import audit, blobs, documents, former_texts
from ragline.schemas.access import Hold, Labels, OwnList

_SHARED = ("id", "parse_key", "path", "labels", "sidecar", "own_list", "hold")


class Sketched(NamedTuple):
    id: str
    parse_key: str
    access: str
    sketch: bytes
    current: bool


class Text(NamedTuple):
    id: str  # Its document's id.
    parse_key: str
    path: str
    labels: Labels
    sidecar: str | None
    own_list: OwnList | None
    hold: Hold | None
    ended_at: float = inf  # Infinite while it is its document's current text.
    gone: bool = False  # Its document is no longer searchable, with this text or another.


def has_other_access(db: Connection, source: str, access: str) -> bool:
    """Whether any text of the source has another `Labels.access` than this one."""
    extremes = (
        db.scalar(select(extreme(table.c.access)).where(table.c.source == source))
        for table in (documents, former_texts)
        for extreme in (func.min, func.max)
    )
    return any(found not in (None, access) for found in extremes)


def sketches(db: Connection, source: str) -> list[Sketched]:
    """The sketches of all texts. Current ones are read first, so one that is replaced meanwhile is found."""
    found: list[Sketched] = []
    for table in (documents, former_texts):
        query = select(*table.c["id", "parse_key", "access", "sketch"]).where(table.c.source == source)
        rows = db.execute(query.where(table.c.access.is_not(None), table.c.sketch.is_not(None)))
        current = table is documents
        found += (Sketched(id, plain_parse(key), access, sketch, current) for id, key, access, sketch in rows)
    return found


def load(db: Connection, keys: Sequence[tuple[str, str]]) -> list[Text]:
    """The texts with these document ids and parse keys, in the same order."""
    ids = {id for id, _ in keys}
    both = _current(db, documents.c.id.in_(ids)) + _former(db, former_texts.c.id.in_(ids))
    found = {(text.id, text.parse_key): text for text in reversed(both)}
    return [found[key] for key in dict.fromkeys(keys) if key in found]


def current(db: Connection, id: str) -> list[Text]:
    return _current(db, documents.c.id == id)


def with_sidecar(db: Connection, source: str, sidecar: str) -> list[Text]:
    now, former = ((c.source == source) & (c.sidecar == sidecar) for c in (documents.c, former_texts.c))
    return _current(db, now) + _former(db, former)


def ended_since(db: Connection, source: str, moment: float) -> list[Text]:
    """The texts that had a sidecar, and were deleted or replaced after that moment."""
    c = former_texts.c
    return _former(db, (c.source == source) & (c.ended_at > moment) & c.sidecar.is_not(None))


def last_change(db: Connection, id: str) -> float:
    """When the document's text, access or state last changed."""
    return db.scalar(select(func.max(audit.c.at)).where(audit.c.document_id == id)) or inf


def forget(db: Connection, ids: Sequence[str] = ()) -> None:
    """Removes the former texts of these documents, and all whose parse has been erased."""
    execute_in(db, former_texts.delete(), former_texts.c.id, ids)
    has_parse = select(blobs.c.key).where(blobs.c.key == former_texts.c.parse_key).exists()
    db.execute(former_texts.delete().where(~has_parse))


def _current(db: Connection, where: ColumnElement[bool]) -> list[Text]:
    query = select(*documents.c[_SHARED]).where(where, documents.c.labels.is_not(None))
    return _texts(db.execute(query).mappings())


def _former(db: Connection, where: ColumnElement[bool]) -> list[Text]:
    c = former_texts.c
    live = select(documents.c.id).where(documents.c.id == c.id, documents.c.labels.is_not(None)).exists()
    query = select(*c[_SHARED], c.ended_at, (~live).label("gone")).where(where)
    return _texts(db.execute(query).mappings())


def _texts(rows: Iterable[RowMapping]) -> list[Text]:
    return [Text(**with_models({**row, "parse_key": plain_parse(row["parse_key"])})) for row in rows]
