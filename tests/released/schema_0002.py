"""The schema that dedfe77 created. Its archive is on SQLite, so PostgreSQL's tables are made from this."""

from functools import partial

import sqlalchemy as sa
from alembic import op

_key = partial(sa.Column, primary_key=True)
_required = partial(sa.Column, nullable=False)


def create() -> None:
    op.create_table("alembic_version", _key("version_num", sa.String(32)))
    op.create_table(
        "audit",
        _key("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        _required("document_id", sa.Text, index=True),
        _required("at", sa.Double),
        _required("action", sa.Text),
        _required("version", sa.Integer),
        *(_required(name, sa.Text) for name in ("content_hash", "detail")),
    )
    op.create_table("blobs", _key("key", sa.Text), _required("data", sa.LargeBinary))
    op.create_table("deliveries", _key("key", sa.Text), _required("job", sa.Text))
    op.create_table(
        "documents",
        _key("id", sa.Text),
        *(_required(name, sa.Text) for name in ("source", "path")),
        _required("revision", sa.Integer),
        _required("state", sa.Text),
        *(sa.Column(name, sa.Text) for name in ("stage", "reason")),
        _required("passing", sa.Boolean),
        *(sa.Column(name, sa.Text) for name in ("stamp", "attempt", "sidecar")),
        _required("size", sa.BigInteger),
        *(_required(name, sa.Text) for name in ("content_hash", "text_hash", "parse_key", "parser")),
        *(sa.Column(name, sa.Text) for name in ("ocr", "warnings")),
        _required("version", sa.Integer),
        *(sa.Column(name, sa.Text) for name in ("labels", "basis")),
        *(_required(name, sa.Double) for name in ("created_at", "updated_at")),
        sa.Index("documents_by_source", "source", "sidecar"),
        sa.Index("documents_by_state", "state", "source"),
        sa.Index("documents_with_basis", "id", "basis"),
    )
    op.create_table(
        "generations",
        _key("id", sa.Integer),
        _required("state", sa.Text),
        _required("recipe", sa.JSON),
        *(_required(name, sa.Text) for name in ("wanted", "location", "backend")),
        *(_required(name, sa.Double) for name in ("created_at", "changed_at")),
        _unique_where("one_live_generation", "state", "state = 'live'"),
    )
    op.create_table(
        "holdings", _key("document_id", sa.Text), _key("key", sa.Text), _required("at", sa.Double)
    )
    op.create_table("identity", _key("id", sa.Text), _required("commits", sa.BigInteger))
    op.create_table(
        "jobs",
        _key("id", sa.Text),
        *(_required(name, sa.Text) for name in ("key", "source")),
        _required("paths", sa.JSON),
        _required("bulk", sa.Boolean),
        *(_required(name, sa.Text) for name in ("tenant", "state")),
        _required("attempts", sa.Integer),
        sa.Column("error", sa.Text),
        *(_required(name, sa.Double) for name in ("created_at", "due_at")),
        sa.Index("jobs_by_state", "state", "due_at"),
        _unique_where("one_waiting_job", "key", "state = 'queued' AND attempts = 0"),
    )
    op.create_table(
        "placements",
        _key("generation", sa.Integer),
        _key("document_id", sa.Text),
        sa.Column("basis", sa.Text),
        _required("version", sa.Integer),
        *(sa.Column(name, sa.Text) for name in ("parse_key", "cut_key", "digest")),
        _required("points", sa.Integer),
        _required("seals", sa.LargeBinary),
        _required("intended", sa.JSON),
        _required("finished", sa.Boolean),
        sa.Index("placements_by_digest", "generation", "digest"),
        sa.Index("placements_totals", "generation", "finished", "points", "basis"),
    )
    op.create_table("purged", *(_key(name, sa.Text) for name in ("source", "content_hash", "path")))
    op.create_table(
        "pushed",
        *(_key(name, sa.Text) for name in ("source", "path")),
        sa.Column("version", sa.BigInteger),
        _required("stamp", sa.Text),
        *(sa.Column(name, sa.LargeBinary) for name in ("sidecar", "data")),
    )
    op.create_table(
        "runs",
        _key("id", sa.Integer),
        _required("operation", sa.Text),
        *(_required(name, sa.Double) for name in ("started_at", "seconds")),
        _required("outcome", sa.Text),
        _required("summary", sa.JSON),
    )
    op.create_table(
        "sources",
        _key("name", sa.Text),
        _required("settings", sa.JSON),
        _required("configured", sa.Boolean),
        _required("past", sa.JSON),
    )
    op.create_table(
        "vectors",
        *(_key(name, sa.Text) for name in ("embedding_version", "text_hash")),
        _required("created_at", sa.Double),
        _required("data", sa.LargeBinary),
    )


def _unique_where(name: str, column: str, condition: str) -> sa.Index:
    where = sa.text(condition)
    return sa.Index(name, column, unique=True, postgresql_where=where)
