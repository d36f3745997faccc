"""Plain names for columns, and columns for what only the text of a message or of the labels used to say."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_RENAMED = [
    ("passing", "retryable", ("documents", "placements")),
    ("stamp", "listing_key", ("documents", "pushed")),
    ("basis", "points_key", ("documents", "placements")),
    ("cut_key", "chunks_key", ("placements",)),
    ("seals", "checksums", ("placements",)),
]


def upgrade() -> None:
    for old, new, tables in _RENAMED:
        for table in tables:
            op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    for table, column in (("documents", "skip_kind"), ("documents", "tenant"), ("audit", "tenant")):
        op.add_column(table, sa.Column(column, sa.Text))
    op.execute(
        "UPDATE documents SET skip_kind = CASE reason WHEN 'purged' THEN 'purged' "
        "WHEN 'unsupported type' THEN 'unsupported' ELSE 'other' END WHERE state = 'skipped'"
    )
    db = op.get_bind()
    find = "instr" if db.dialect.name == "sqlite" else "strpos"
    op.execute(  # An entry about access reads "tenant NAME, acl [...".
        f"UPDATE audit SET tenant = substr(detail, 8, {find}(detail, ', acl [') - 8) "
        "WHERE action IN ('added', 'updated', 'retagged') AND detail LIKE 'tenant %, acl [%'"
    )
    # Python reads the labels, because PostgreSQL refuses JSON whose metadata has an escaped NUL.
    groups = "SELECT source, access, min(labels) FROM documents WHERE labels IS NOT NULL GROUP BY 1, 2"
    update = sa.text("UPDATE documents SET tenant = :tenant WHERE source = :source AND access = :access")
    for source, access, labels in db.execute(sa.text(groups)).all():
        db.execute(update, {"source": source, "access": access, "tenant": json.loads(labels)["tenant"]})
