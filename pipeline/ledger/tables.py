"""The ledger's tables. Times are seconds since the epoch. schemas/ledger.py explains most columns."""

from functools import partial
from itertools import chain
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Double, Index, Integer, LargeBinary, Text

metadata = sa.MetaData()


def _columns(options: dict[str, Any], /, **types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type, **options) for name, type in types.items()]


_key = partial(_columns, {"primary_key": True})
_required = partial(_columns, {"nullable": False})
_optional = partial(_columns, {"nullable": True})
_flags = partial(_columns, {"nullable": False, "server_default": sa.false()})


def _table(name: str, *columns: list[sa.Column[Any]]) -> sa.Table:
    return sa.Table(name, metadata, *chain(*columns))


# One row. The index stores both values too, so that it can refuse another ledger or an older copy.
identity = _table("identity", _key(id=Text), _required(commits=BigInteger))

# `past` has the digests of all the settings that the source has had.
sources = _table("sources", _key(name=Text), _required(settings=JSON, configured=Boolean, past=JSON))

documents = _table(
    "documents",
    _key(id=Text),
    _required(source=Text, path=Text, revision=Integer, state=Text, retryable=Boolean),
    _optional(stage=Text, reason=Text, skip_kind=Text, acknowledged=Text),
    _optional(listing_key=Text, attempt=Text, sidecar=Text),
    _required(size=BigInteger, content_hash=Text, text_hash=Text, parse_key=Text, parser=Text),
    _required(version=Integer, created_at=Double, updated_at=Double),
    _optional(ocr=Text, warnings=Text, labels=Text, points_key=Text, own_list=Text, hold=Text),
    _optional(tenant=Text, access=Text),  # These repeat the labels, so that queries can filter on them.
    _optional(sketch=LargeBinary),
)
Index("documents_by_state", *documents.c["state", "source"])
Index("documents_by_source", *documents.c["source", "sidecar"])
Index("documents_with_basis", *documents.c["id", "points_key"])
Index("documents_by_access", *documents.c["source", "access"])
Index("documents_held", documents.c.source, sqlite_where=sa.text("hold IS NOT NULL"))
# PostgreSQL would refuse a row whose path is too long for an index.
Index("documents_in_order", *documents.c["source", "path"]).ddl_if(dialect="sqlite")

# Deleted and replaced texts, with their last access. A row is removed when gc or purge erases its parse.
former_texts = _table(
    "former_texts",
    _key(id=Text, parse_key=Text),  # `id` is the document's.
    _required(source=Text, path=Text, labels=Text, access=Text, ended_at=Double),
    _optional(sidecar=Text, own_list=Text, hold=Text, sketch=LargeBinary),
)
Index("former_texts_by_access", *former_texts.c["source", "access"])

access_rules = _table(
    "access_rules", _key(source=Text, glob=Text), _required(example=Text, dead=Boolean, acknowledged=Boolean)
)

generations = _table(
    "generations",
    _key(id=Integer),
    _required(state=Text, recipe=JSON, wanted=Text, location=Text, backend=Text),
    _required(created_at=Double, changed_at=Double),
)
Index("one_live_generation", generations.c.state, unique=True, sqlite_where=sa.text("state = 'live'"))

placements = _table(
    "placements",
    _key(generation=Integer, document_id=Text),
    _optional(points_key=Text, parse_key=Text, chunks_key=Text, digest=Text),
    _required(version=Integer, points=Integer, checksums=LargeBinary, intended=JSON, finished=Boolean),
    _optional(stage=Text, reason=Text),
    _flags(lost=Boolean, retryable=Boolean, acknowledged=Boolean),
)
Index("placements_left_out", *placements.c["generation", "stage"], sqlite_where=sa.text("stage IS NOT NULL"))
Index("placements_by_digest", *placements.c["generation", "digest"])
Index("placements_totals", *placements.c["generation", "finished", "points", "points_key"])

# The stages' cached results, such as parses and chunks, as compressed JSON. See `cache.lineage` for the keys.
blobs = _table("blobs", _key(key=Text), _required(data=LargeBinary))

# Which documents have used each blob, and when they last did. Purge and gc find blobs through this table.
holdings = _table("holdings", _key(document_id=Text, key=Text), _required(at=Double))

# If `path` is empty, the bytes are kept out under every path.
purged = _table("purged", _key(source=Text, content_hash=Text, path=Text))

vectors = _table(
    "vectors", _key(embedding_version=Text, text_hash=Text), _required(created_at=Double, data=LargeBinary)
)

audit = _table(
    "audit",
    _key(id=BigInteger().with_variant(Integer, "sqlite")),
    _required(document_id=Text, at=Double, action=Text, version=Integer, content_hash=Text, detail=Text),
    _optional(tenant=Text),
)
Index("ix_audit_document_id", audit.c.document_id)

runs = _table(
    "runs",
    _key(id=Integer),
    _required(operation=Text, started_at=Double, seconds=Double, outcome=Text, summary=JSON),
)

# `due_at` is when a job may run, when its lease ends, or when it ended.
jobs = _table(
    "jobs",
    _key(id=Text),
    _required(key=Text, source=Text, paths=JSON, bulk=Boolean, tenant=Text, state=Text, attempts=Integer),
    _required(created_at=Double, due_at=Double),
    _optional(error=Text),
    _flags(screened=Boolean),  # See `jobs.take_unscreened`.
    [sa.Column("lapses", Integer, nullable=False, server_default="0")],  # How often its lease ran out.
    [sa.Column("outcomes", JSON, nullable=False, server_default="{}")],
)
WAITING = sa.text("state = 'queued' AND attempts = 0")  # A job that has not had its first try.
Index("jobs_by_state", *jobs.c["state", "due_at"])
Index("one_waiting_job", jobs.c.key, unique=True, sqlite_where=WAITING)

# The job that each webhook delivery or request became, so that a repeat of it gets the same job.
deliveries = _table("deliveries", _key(key=Text), _required(job=Text))

pushed = _table(
    "pushed",
    _key(source=Text, path=Text),
    _required(listing_key=Text),
    _optional(version=BigInteger, sidecar=LargeBinary, data=LargeBinary),
)


def create(db: sa.Connection) -> None:
    """Creates the tables. It fails if one exists, since that one may have other columns."""
    if db.dialect.name == "postgresql":  # Naming this option above would import the dialect in every command.
        for index in chain(*(table.indexes for table in metadata.tables.values())):
            index.dialect_options["postgresql"]["where"] = index.dialect_options["sqlite"]["where"]
    metadata.create_all(db, checkfirst=False)
