"""Held access, acknowledged failures, left-out documents, each path's outcome in a job, and plain names.

It has its own copies of `Labels.access` and `shingles.sketch`, so that later changes to them cannot alter it.
"""

import hashlib
import json
import string
import zlib
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0004"  # No release had 0003.
down_revision = "0002"

_RENAMED = {
    "documents": {"passing": "retryable", "stamp": "listing_key", "basis": "points_key"},
    "placements": {"basis": "points_key", "cut_key": "chunks_key", "seals": "checksums"},
    "pushed": {"stamp": "listing_key"},
}
_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


def upgrade() -> None:
    for table, names in _RENAMED.items():
        for old, new in names.items():
            op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    _add("documents", sa.Text, "own_list", "hold", "access", "acknowledged", "skip_kind", "tenant")
    _add("documents", sa.LargeBinary, "sketch")
    _add("audit", sa.Text, "tenant")
    _add("jobs", sa.Integer, "lapses", default="0")
    _add("jobs", sa.JSON, "outcomes", default="{}")
    _add("jobs", sa.Boolean, "screened", default=sa.false())
    _add("placements", sa.Text, "stage", "reason")
    _add("placements", sa.Boolean, "lost", "retryable", "acknowledged", default=sa.false())
    op.create_table(
        "former_texts",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("id", "parse_key")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "path", "labels", "access")),
        *(sa.Column(name, sa.Text) for name in ("sidecar", "own_list", "hold")),
        sa.Column("sketch", sa.LargeBinary),
        sa.Column("ended_at", sa.Double, nullable=False),
    )
    op.create_table(
        "access_rules",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("source", "glob")),
        sa.Column("example", sa.Text, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("dead", "acknowledged")),
    )
    _fill_new_columns(op.get_bind())
    op.execute("CREATE INDEX documents_by_access ON documents (source, access)")
    op.execute("CREATE INDEX documents_held ON documents (source) WHERE hold IS NOT NULL")
    op.execute("CREATE INDEX former_texts_by_access ON former_texts (source, access)")
    op.execute("CREATE INDEX placements_left_out ON placements (generation, stage) WHERE stage IS NOT NULL")


def _add(table: str, type: Any, *names: str, default: Any = None) -> None:
    for name in names:
        op.add_column(table, sa.Column(name, type, nullable=default is None, server_default=default))


def _fill_new_columns(db: sa.Connection) -> None:
    op.execute(
        "UPDATE documents SET skip_kind = CASE reason WHEN 'purged' THEN 'purged' "
        "WHEN 'unsupported type' THEN 'unsupported' ELSE 'other' END WHERE state = 'skipped'"
    )
    find = "instr" if db.dialect.name == "sqlite" else "strpos"
    op.execute(  # An entry about access reads "tenant NAME, acl [...".
        f"UPDATE audit SET tenant = substr(detail, 8, {find}(detail, ', acl [') - 8) "
        "WHERE action IN ('added', 'updated', 'retagged') AND detail LIKE 'tenant %, acl [%'"
    )
    page = sa.text(
        "SELECT d.id, d.labels, d.sidecar, b.data FROM documents d LEFT JOIN blobs b ON b.key = d.parse_key "
        "WHERE d.labels IS NOT NULL AND d.id > :last ORDER BY d.id LIMIT 200"
    )
    update = "UPDATE documents SET tenant = :tenant, access = :access, own_list = :own, sketch = :sketch"
    last = ""
    while rows := db.execute(page, {"last": last}).all():
        db.execute(sa.text(f"{update} WHERE id = :id"), [_derived(*row) for row in rows])
        last = rows[-1].id


def _derived(id: str, stored_labels: str, sidecar: str | None, parse: bytes | None) -> dict[str, object]:
    """The new columns of a searchable document, from its labels and its stored parse."""
    labels = json.loads(stored_labels)  # PostgreSQL's own JSON functions would refuse an escaped NUL.
    tenant, own_acl = labels["tenant"], labels["document_acl"]
    access = hashlib.sha256(json.dumps([tenant, labels["acl"], own_acl]).encode()).hexdigest()[:16]
    own_list = None if own_acl == ["*"] else json.dumps({"acl": own_acl, "in_sidecar": bool(sidecar)})
    try:
        blocks = json.loads(zlib.decompress(parse or b""))["blocks"]
        sketch = _sketch("\n".join(block["text"] for block in blocks))
    except (zlib.error, ValueError):  # A damaged parse must not keep the ledger from opening.
        sketch = None
    return {"id": id, "tenant": tenant, "access": access, "own": own_list, "sketch": sketch}


def _sketch(text: str) -> bytes:
    """The 16 smallest hashes of three words in a row, and a checksum of all such hashes."""
    words = text.casefold().encode().translate(_NO_PUNCTUATION).split()
    crcs = np.fromiter(map(zlib.crc32, words + [b""] * (3 - len(words))), np.uint32)
    shingles = np.unique(crcs[:-2] * 0x9E3779B1 + crcs[1:-1] * 0x85EBCA77 + crcs[2:] * 0xC2B2AE3D)
    packed = shingles.astype("<u4").tobytes()
    return packed[: 16 * 4] + zlib.crc32(packed).to_bytes(4, "little")
