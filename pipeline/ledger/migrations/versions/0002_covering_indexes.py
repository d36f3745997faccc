"""Indexes that answer the console without reading every row."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("documents_with_basis", "documents", ["id", "basis"])
    op.drop_index("placements_by_finished", "placements")
    op.create_index("placements_totals", "placements", ["generation", "finished", "points", "basis"])
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("documents_in_order", "documents", ["source", "path"])
