"""Plain names for columns."""

from alembic import op

revision = "0004"
down_revision = "0003"

_RENAMED = {
    "documents": {"passing": "retryable", "stamp": "listing_key", "basis": "points_key"},
    "placements": {
        "passing": "retryable",
        "basis": "points_key",
        "cut_key": "chunks_key",
        "seals": "checksums",
    },
    "pushed": {"stamp": "listing_key"},
}


def upgrade() -> None:
    for table, columns in _RENAMED.items():
        for old, new in columns.items():
            op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
