import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from ragline.pipeline.enrich.shingles import shingles, sketch
from ragline.pipeline.ledger import cache, documents, listing, tables
from ragline.pipeline.ledger.tables import metadata
from ragline.schemas.access import Labels
from ragline.schemas.browse import Share
from ragline.schemas.document import Document
from ragline.schemas.ledger import DocumentRow, document_id
from tests.released.test_released_state import expected  # noqa: F401


@pytest.fixture
def either_ledger(new_ledger, monkeypatch):
    if url := new_ledger():
        monkeypatch.setenv("RAGLINE_LEDGER__URL", url)


def differences(db):
    found = compare_metadata(MigrationContext.configure(db), metadata)
    return [
        change for change in found if db.dialect.name == "sqlite" or change[1].name != "documents_in_order"
    ]


def test_the_migrations_give_the_schema(home, either_ledger):
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        assert not differences(db)


def test_a_ledger_from_a_newer_release_is_refused(home, either_ledger):
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert "newer Ragline" in home.run("sync", status=2).stderr


def test_a_damaged_ledger_gives_one_message(home):
    home.sync()
    (home.root / ".ragline/ledger.db").write_bytes(b"garbage" * 1000)
    assert "Cannot use the ledger" in home.run("status", status=2).stderr


@pytest.mark.usefixtures("expected")
def test_the_migrations_fill_new_columns_as_a_commit_would(home):
    with home.open() as kb, kb.ledger.begin() as db:
        stored = db.execute(select(tables.documents)).all()
        rows = documents.by_id(db, [row.id for row in stored])
        parses = cache.load_blobs(db, Document, [row.parse_key for row in stored])
        trail = documents.audit_trail(db, document_id("docs", "deleted.md"))
    for columns in stored:
        labels = rows[columns.id].labels
        assert (columns.tenant, columns.access) == (
            (labels.tenant, labels.access) if labels else (None, None)
        )
        assert not labels or columns.sketch == sketch(shingles(parses[columns.parse_key].markdown))
    assert {row.path: row.skip_kind for row in rows.values() if row.skip_kind} == {"purged.md": "purged"}
    assert [(entry.action, entry.tenant) for entry in trail] == [("added", "default"), ("deleted", None)]


@pytest.mark.parametrize("reason", ["purged", "tenant other, acl [*]", "\0 \ud800", ""])
def test_the_reason_for_a_skip_decides_nothing(home, either_ledger, reason):
    home.sync()
    new = DocumentRow.new("docs", "a.md")
    with home.open() as kb, kb.ledger.begin() as db:
        [row] = documents.commit(db, [(new, new.indexed(Labels(tenant="ours"), "hash"))])
        [row] = documents.commit(db, [(row, row.skipped(reason))])
        assert row.reason and db.scalars(select(tables.former_texts.c.id)).all() == [row.id]
        documents.commit(db, [(row, row.deleted())])
        assert listing.is_within(db, row.id, Share("ours", ["docs"]))
        assert not listing.is_within(db, row.id, Share("other", ["docs"]))
