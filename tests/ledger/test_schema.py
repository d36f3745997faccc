from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import inspect, select, text

from ragline.pipeline.enrich.shingles import shingles, sketch
from ragline.pipeline.ledger import cache, documents, listing, tables
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.schemas.access import Labels
from ragline.schemas.browse import Share
from ragline.schemas.config import LedgerSettings
from ragline.schemas.document import Document
from ragline.schemas.ledger import DocumentRow, document_id
from tests.released.test_released_state import expected  # noqa: F401


@pytest.fixture
def either_ledger(new_ledger, monkeypatch):
    if url := new_ledger():
        monkeypatch.setenv("RAGLINE_LEDGER__URL", url)


def schema(ledger):
    """All that the database tells of its tables, with the columns' defaults and the indexes' conditions."""
    with ledger.begin() as db:
        found = inspect(db)
        return {
            table: (
                {
                    column["name"]: (str(column["type"]), column["nullable"], column["default"])
                    for column in found.get_columns(table)
                },
                found.get_pk_constraint(table)["constrained_columns"],
                {
                    index["name"]: (
                        index["column_names"],
                        index["unique"],
                        str(index.get("dialect_options", {}).get(f"{db.dialect.name}_where")),
                    )
                    for index in found.get_indexes(table)
                },
            )
            for table in found.get_table_names()
        }


@pytest.mark.usefixtures("expected")
def test_a_migrated_ledger_has_the_schema_of_a_new_one(home, new_ledger, tmp_path_factory):
    new = Ledger(LedgerSettings(url=new_ledger()), tmp_path_factory.mktemp("new"), create=True)
    with home.open() as kb, closing(new):
        assert schema(kb.ledger) == schema(new)
        assert schema(new).keys() == {*tables.metadata.tables, "alembic_version"}
        assert "live" in schema(new)["generations"][2]["one_live_generation"][2]


@pytest.mark.parametrize(("version", "writer"), [("9999", "a newer"), ("0001", "an unreleased")])
def test_a_ledger_with_an_unknown_schema_is_refused(home, either_ledger, version, writer):
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(text(f"UPDATE alembic_version SET version_num = '{version}'"))
    assert f"{writer} Ragline" in home.run("sync", status=2).stderr


def test_tables_without_a_version_are_not_taken_for_a_new_ledger(home, either_ledger):
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(text("DROP TABLE alembic_version"))
    assert "already exists" in home.run("sync", status=2).stderr


def test_a_new_ledger_can_be_opened_by_many_at_once(new_ledger, tmp_path):
    settings = LedgerSettings(url=new_ledger())

    def count_documents(_):
        with closing(Ledger(settings, tmp_path, create=True)) as ledger, ledger.begin() as db:
            return db.scalar(text("SELECT count(*) FROM documents"))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_documents, range(4))) == [0] * 4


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
