import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from ragline.pipeline.ledger.tables import metadata


@pytest.fixture
def either_ledger(new_ledger, monkeypatch):
    if url := new_ledger():
        monkeypatch.setenv("RAGLINE_LEDGER__URL", url)


def differences(db):
    found = compare_metadata(MigrationContext.configure(db), metadata)
    return [it for it in found if db.dialect.name == "sqlite" or it[1].name != "documents_in_order"]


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
