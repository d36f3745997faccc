"""The ledger's tables. Times are seconds since the epoch. schemas/ledger.py explains most columns.

The migrations make the partial indexes partial on PostgreSQL too. Saying so here would import its dialect.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()

# One row. The index stores both values too, so that it can refuse another ledger or an older copy.
identity = Table(
    "identity",
    metadata,
    Column("id", Text, primary_key=True),
    Column("commits", BigInteger, nullable=False),
)

sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", JSON, nullable=False),
    Column("configured", Boolean, nullable=False),
    Column("past", JSON, nullable=False),  # The digests of all the settings that the source has had.
)

documents = Table(
    "documents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("stage", Text),
    Column("reason", Text),
    Column("retryable", Boolean, nullable=False),
    Column("skip_kind", Text),
    Column("listing_key", Text),
    Column("attempt", Text),
    Column("sidecar", Text),
    Column("size", BigInteger, nullable=False),
    Column("content_hash", Text, nullable=False),
    Column("text_hash", Text, nullable=False),
    Column("parse_key", Text, nullable=False),
    Column("parser", Text, nullable=False),
    Column("ocr", Text),
    Column("warnings", Text),
    Column("version", Integer, nullable=False),
    Column("labels", Text),
    Column("points_key", Text),
    Column("own_list", Text),
    Column("hold", Text),
    Column("tenant", Text),  # This and `access` repeat the labels, so that queries can filter on them.
    Column("access", Text),
    Column("sketch", LargeBinary),
    Column("acknowledged", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Index("documents_by_state", "state", "source"),
    Index("documents_by_source", "source", "sidecar"),
    Index("documents_with_basis", "id", "points_key"),
    Index("documents_by_access", "source", "access"),
    Index("documents_held", "source", sqlite_where=text("hold IS NOT NULL")),
    # PostgreSQL would refuse a row whose path is too long for an index.
    Index("documents_in_order", "source", "path").ddl_if(dialect="sqlite"),
)

# Deleted and replaced texts, with their last access. A row is removed when gc or purge erases its parse.
former_texts = Table(
    "former_texts",
    metadata,
    Column("id", Text, primary_key=True),  # The document's id.
    Column("parse_key", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("source", "path", "labels", "access")),
    *(Column(name, Text) for name in ("sidecar", "own_list", "hold")),
    Column("sketch", LargeBinary),
    Column("ended_at", Double, nullable=False),
    Index("former_texts_by_access", "source", "access"),
)

access_rules = Table(
    "access_rules",
    metadata,
    Column("source", Text, primary_key=True),
    Column("glob", Text, primary_key=True),
    Column("example", Text, nullable=False),
    Column("dead", Boolean, nullable=False),
    Column("acknowledged", Boolean, nullable=False),
)

generations = Table(
    "generations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("state", Text, nullable=False),
    Column("recipe", JSON, nullable=False),
    Column("wanted", Text, nullable=False),
    Column("location", Text, nullable=False),
    Column("backend", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("changed_at", Double, nullable=False),
    Index("one_live_generation", "state", unique=True, sqlite_where=text("state = 'live'")),
)

placements = Table(
    "placements",
    metadata,
    Column("generation", Integer, primary_key=True),
    Column("document_id", Text, primary_key=True),
    Column("points_key", Text),
    Column("version", Integer, nullable=False),
    Column("parse_key", Text),
    Column("chunks_key", Text),
    Column("digest", Text),
    Column("points", Integer, nullable=False),
    Column("checksums", LargeBinary, nullable=False),
    Column("intended", JSON, nullable=False),
    Column("finished", Boolean, nullable=False),
    Column("stage", Text),
    Column("reason", Text),
    *(
        Column(name, Boolean, nullable=False, server_default=false())
        for name in ("lost", "retryable", "acknowledged")
    ),
    Index("placements_left_out", "generation", "stage", sqlite_where=text("stage IS NOT NULL")),
    Index("placements_by_digest", "generation", "digest"),
    Index("placements_totals", "generation", "finished", "points", "points_key"),
)

# The stages' cached results, such as parses and chunks, as compressed JSON. See `cache.lineage` for the keys.
blobs = Table(
    "blobs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# Which documents have used each blob, and when they last did. Purge and gc find blobs through this table.
holdings = Table(
    "holdings",
    metadata,
    Column("document_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("at", Double, nullable=False),
)

purged = Table(
    "purged",
    metadata,
    Column("source", Text, primary_key=True),
    Column("content_hash", Text, primary_key=True),
    Column("path", Text, primary_key=True),  # If empty, the bytes are kept out under every path.
)

vectors = Table(
    "vectors",
    metadata,
    Column("embedding_version", Text, primary_key=True),
    Column("text_hash", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("document_id", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("action", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("content_hash", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("tenant", Text),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("operation", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("summary", JSON, nullable=False),
)

WAITING = "state = 'queued' AND attempts = 0"  # A job that has not had its first try.

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("paths", JSON, nullable=False),
    Column("bulk", Boolean, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lapses", Integer, nullable=False, server_default="0"),  # How often its lease ran out.
    Column("screened", Boolean, nullable=False, server_default=false()),  # See `jobs.take_unscreened`.
    Column("error", Text),
    Column("outcomes", JSON, nullable=False, server_default="{}"),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),  # When it may run, when its lease ends, or when it ended.
    Index("jobs_by_state", "state", "due_at"),
    Index("one_waiting_job", "key", unique=True, sqlite_where=text(WAITING)),
)

# The job that each webhook delivery or request became, so that a repeat of it gets the same job.
deliveries = Table(
    "deliveries",
    metadata,
    Column("key", Text, primary_key=True),
    Column("job", Text, nullable=False),
)

pushed = Table(
    "pushed",
    metadata,
    Column("source", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("version", BigInteger),
    Column("listing_key", Text, nullable=False),
    Column("sidecar", LargeBinary),
    Column("data", LargeBinary),
)
