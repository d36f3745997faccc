"""What a release has stored opens whole in every later one. Each archive here was made by make_state.py."""

import json
import tarfile
from pathlib import Path

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import MetaData, create_engine, select, text

from tests.released import schema_0002

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda it: it.name.partition(".")[0])
def expected(request, home, new_ledger, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(home.root, filter="data")
    expected = json.loads((home.root / "expected.json").read_text())
    home.configure(expected["settings"])
    if url := new_ledger():
        move_to_postgresql(home.root / ".ragline/ledger.db", url)
        monkeypatch.setenv("RAGLINE_LEDGER__URL", url)
    return expected


def move_to_postgresql(file, url):
    """The same rows, under the same old schema."""
    old, new = create_engine(f"sqlite:///{file}"), create_engine(url)
    with old.connect() as source, new.begin() as target:
        with Operations.context(MigrationContext.configure(target)):
            schema_0002.create()
        (tables := MetaData()).reflect(source)
        for table in tables.sorted_tables:
            if rows := source.execute(select(table)).mappings().all():
                target.execute(table.insert(), rows)
        for name in ("audit", "runs"):
            target.execute(text(f"SELECT setval('{name}_id_seq', (SELECT max(id) FROM {name}))"))
    old.dispose(), new.dispose()
    file.unlink()


def found(home, expected):
    return {it: home.found("all", "--principal", it) for it in expected["found"]}


def test_it_opens_whole_and_goes_on(home, expected):
    assert found(home, expected) == expected["found"]
    assert json.loads(json.dumps(home.content())) == expected["points"]
    status = home.json("status")
    assert [it["state"] for it in status["generations"]] == ["retained", "live"] and status["queued"]
    assert [it["version"] for it in home.json("history", "docs", "open.md")["versions"]] == [1, 2]

    report = home.json(
        "reconcile", status=1
    )  # For broken.pdf, and for after.md, whose sidecar stayed behind.
    assert (report["missing"], report["altered"], report["orphaned"]) == (0, 0, 0)
    assert [it["path"] for it in report["failures"]] == ["broken.pdf"]
    assert len(home.model.embedded) == 1 and home.found("quokka zanzibar") == ["queued.md"]
    after = {reader: sorted([*paths, "queued.md"]) for reader, paths in expected["found"].items()}
    assert found(home, expected) == after

    assert home.json("rollback")["swapped"] and found(home, expected) == after
    assert len(home.model.embedded) == 2


def test_its_documents_are_held_as_later_ones_are(home, expected):
    (home.docs / "hr").rename(home.docs / "people")
    (home.docs / "beside.md.meta.json").unlink()
    report = home.sync(status=1)
    assert [it["path"] for it in report["held"]] == ["after.md", "beside.md", "people/pay.md"]
    assert home.found("all") == sorted([*expected["found"]["nobody"], "queued.md"])
