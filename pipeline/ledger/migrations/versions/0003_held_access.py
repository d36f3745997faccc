"""Held access, acknowledged failures, left-out documents, and each path's outcome in a job.

It has its own copies of `Labels.access` and `shingles.sketch`, so that later changes to them cannot alter it.
"""

import hashlib
import json
import string
import zlib

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_HELD = sa.text("hold IS NOT NULL")
_LEFT_OUT = sa.text("stage IS NOT NULL")
_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


def upgrade() -> None:
    for name in ("own_list", "hold", "access", "acknowledged"):
        op.add_column("documents", sa.Column(name, sa.Text))
    op.add_column("documents", sa.Column("sketch", sa.LargeBinary))
    op.add_column("jobs", sa.Column("lapses", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("outcomes", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("screened", sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("stage", "reason"):
        op.add_column("placements", sa.Column(name, sa.Text))
    for name in ("lost", "passing", "acknowledged"):
        op.add_column("placements", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index(
        "placements_left_out",
        "placements",
        ["generation", "stage"],
        sqlite_where=_LEFT_OUT,
        postgresql_where=_LEFT_OUT,
    )
    op.create_table(
        "former_texts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("parse_key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "path", "labels", "access")),
        *(sa.Column(name, sa.Text) for name in ("sidecar", "own_list", "hold")),
        sa.Column("sketch", sa.LargeBinary),
        sa.Column("ended_at", sa.Double, nullable=False),
    )
    op.create_table(
        "access_rules",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("glob", sa.Text, primary_key=True),
        sa.Column("example", sa.Text, nullable=False),
        sa.Column("dead", sa.Boolean, nullable=False),
        sa.Column("acknowledged", sa.Boolean, nullable=False),
    )
    _describe_documents(op.get_bind())
    op.create_index("documents_by_access", "documents", ["source", "access"])
    op.create_index("documents_held", "documents", ["source"], sqlite_where=_HELD, postgresql_where=_HELD)
    op.create_index("former_texts_by_access", "former_texts", ["source", "access"])


def _describe_documents(db: sa.Connection) -> None:
    """Fills the new columns of each searchable document from its labels and its stored parse."""
    page = sa.text(
        "SELECT d.id, d.labels, d.sidecar, b.data FROM documents d LEFT JOIN blobs b ON b.key = d.parse_key "
        "WHERE d.labels IS NOT NULL AND d.id > :last ORDER BY d.id LIMIT 200"
    )
    update = sa.text(
        "UPDATE documents SET access = :access, own_list = :own, sketch = :sketch WHERE id = :id"
    )
    last = ""
    while rows := db.execute(page, {"last": last}).all():
        db.execute(update, [_columns(*row) for row in rows])
        last = rows[-1].id


def _columns(id: str, stored_labels: str, sidecar: str | None, parse: bytes | None) -> dict[str, object]:
    labels = json.loads(stored_labels)
    own_acl = labels["document_acl"]
    access = hashlib.sha256(json.dumps([labels["tenant"], labels["acl"], own_acl]).encode()).hexdigest()[:16]
    own_list = None if own_acl == ["*"] else json.dumps({"acl": own_acl, "in_sidecar": bool(sidecar)})
    try:
        blocks = json.loads(zlib.decompress(parse or b""))["blocks"]
        sketch = _sketch("\n".join(block["text"] for block in blocks))
    except (zlib.error, ValueError):  # A damaged parse must not keep the ledger from opening.
        sketch = None
    return {"id": id, "access": access, "own": own_list, "sketch": sketch}


def _sketch(text: str) -> bytes:
    """The 16 smallest hashes of three words in a row, and a checksum of all such hashes."""
    words = text.casefold().encode().translate(_NO_PUNCTUATION).split()
    crcs = np.fromiter(map(zlib.crc32, words + [b""] * (3 - len(words))), np.uint32)
    shingles = np.unique(crcs[:-2] * 0x9E3779B1 + crcs[1:-1] * 0x85EBCA77 + crcs[2:] * 0xC2B2AE3D)
    packed = shingles.astype("<u4").tobytes()
    return packed[: 16 * 4] + zlib.crc32(packed).to_bytes(4, "little")
