import shutil

import pytest
from sqlalchemy import func, select

from ragline.pipeline.ledger import tables
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.plan.recorded_sources import known_sources
from ragline.pipeline.queue.intake import Push, accept_push
from ragline.schemas.access import Sidecar
from tests.kit import counts, embedded_only, prose, refuse

OTHER = '[embedding]\nmodel = "other/model"\n'
NO_RETENTION = "[retention]\ngeneration_days = 0\ndeleted_days = 0\n"


def stored(home):
    with home.open() as kb, kb.ledger.begin() as db:
        return [db.scalar(select(func.count()).select_from(it)) for it in (tables.blobs, tables.vectors)]


def on_disk(home, word):
    files = [file for file in (home.root / ".ragline").rglob("*") if file.is_file()]
    return [file.name for file in files if word.encode() in file.read_bytes()]


@pytest.fixture(autouse=True)
def two_generations(home):
    home.write("stays.md", "common words")
    home.write("secret.md", "---\ntag: zanzibar\n---\nzanzibar, first version")
    home.sync()
    home.write("secret.md", "---\ntag: zanzibar\n---\nzanzibar, second version")
    home.sync()
    home.configure(OTHER)
    home.json("rebuild")


def test_gc_keeps_what_is_within_retention(home):
    (home.docs / "secret.md").unlink()
    home.sync()
    before = stored(home)
    report = home.json("gc")
    assert (report["generations"], report["documents"], stored(home)) == ([], 0, before)
    assert report["points"] == 1  # From the retained generation.
    home.json("rollback")


def test_gc_removes_what_has_expired(home):
    (home.docs / "secret.md").unlink()
    home.sync()
    home.configure(OTHER + NO_RETENTION)
    report = home.json("gc")
    assert (report["generations"], report["documents"], stored(home)) == ([1], 1, [2, 1])
    assert len(home.collections()) == 1 and "-2" in home.collections()[0].removeprefix(home.alias)
    home.run("rollback", status=2)
    home.lose_qdrant()
    assert home.json("reconcile")["chunks"]["embedded"] == 0


def test_purge_erases_a_document_everywhere_and_keeps_it_out(home):
    assert on_disk(home, "zanzibar")
    assert home.json("purge", "docs", "secret.md")["points"] == 2
    assert on_disk(home, "zanzibar") == [] and stored(home) == [3, 2]
    assert [entry["action"] for entry in home.json("history", "docs", "secret.md")["audit"]] == ["purged"]

    assert counts(home.sync()) == {"unchanged": 1, "skipped": 1}
    (home.docs / "secret.md").rename(home.docs / "moved.md")
    home.json("reconcile")
    home.json("rollback")
    assert home.found("zanzibar common") == ["stays.md"]
    home.write("moved.md", "zanzibar, cleared for release")
    assert home.sync()["documents"]["added"] == 1


def test_purge_leaves_what_another_document_shares(home):
    home.write("a.md", prose(1))
    home.write("b.md", prose(1))
    home.sync()
    home.json("purge", "docs", "a.md")
    home.lose_qdrant()
    assert home.json("reconcile")["chunks"]["embedded"] == 0
    assert "b.md" in {point.payload["path"] for point in home.points()}


def test_purge_ends_a_source_that_was_dropped_from_the_config(home):
    home.config.write_text(home.config.read_text().partition("[sources.docs]")[0])
    home.sync(status=1)
    assert home.json("purge", "docs")["documents"] == 2
    assert (home.points(), stored(home), home.json("status")["sources"]) == ([], [0, 0], [])
    assert home.json("history", "docs", "secret.md")["state"] == "purged"


def test_purging_what_is_not_there_is_refused(home):
    assert "did you mean docs" in home.run("purge", "doc", status=2).stderr
    assert "Nothing was erased" in home.run("purge", "docs", "nothing.md", status=2).stderr
    assert "Nothing was erased" in home.run("purge", "docs", "", status=2).stderr


def test_purge_reaches_the_versions_under_former_names(home):
    (home.docs / "secret.md").rename(home.docs / "moved.md")
    home.sync()
    home.json("purge", "docs", "moved.md")
    assert stored(home) == [3, 2]


def test_a_copy_of_a_purged_file_is_named_and_stays(home):
    home.write("copy.md", (home.docs / "secret.md").read_text())
    home.sync()
    assert "docs/copy.md" in home.json("purge", "docs", "secret.md")["notices"][0]
    (home.docs / "copy.md").rename(home.docs / "moved.md")
    home.sync()
    assert home.found("zanzibar") == ["moved.md"]


@embedded_only
def test_purge_gets_past_damaged_lost_and_unknown_shards(home):
    shards = home.root / ".ragline/qdrant"
    shutil.copytree(shards / "ragline-2", shards / "ragline-9")
    shutil.rmtree(shards / "ragline-2")
    for file in (shards / "ragline-1").rglob("*.json"):
        file.write_text("damaged")
    home.json("purge", "docs", "secret.md")
    assert on_disk(home, "zanzibar") == [] and home.found("common") == ["stays.md"]
    home.json("rollback")
    assert home.found("common zanzibar") == ["stays.md"]


def test_gc_leaves_nothing_on_disk_of_what_it_erased(home, monkeypatch):
    home.configure(OTHER + '[sources.inbox]\nurl = "push:"\n' + NO_RETENTION)
    home.sync()
    for data in (b"zanzibar, pushed", None):
        with home.open() as kb:
            accept_push(kb, known_sources(kb)["inbox"], Push("note.md", data, Sidecar()))
        home.sync()
    (home.docs / "secret.md").unlink()
    home.sync()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "scrub", refuse)
        home.run("gc", status=2)
    assert home.json("gc")["documents"] == 0  # It finishes the one that was stopped.
    assert on_disk(home, "zanzibar") == [] and stored(home) == [2, 1]

    monkeypatch.setattr(Ledger, "scrub", refuse)
    monkeypatch.setattr(home.store_class, "scrub", refuse)
    home.run("gc")
    assert home.found("common zanzibar") == ["stays.md"]


def test_an_expired_document_takes_its_parses_along_although_gc_has_just_used_them(home):
    (home.docs / "secret.md").unlink()
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(tables.documents.update().values(updated_at=0))
    assert home.json("gc")["documents"] == 1
    assert on_disk(home, "zanzibar") == [] and stored(home) == [3, 2]


def test_gc_erases_an_expired_version_from_a_retained_generation(home):
    home.write("secret.md", "rewritten")
    home.sync()
    assert home.json("gc")["points"] == 0  # The old version has not expired yet.
    home.configure(OTHER + "[retention]\ndeleted_days = 0")
    report = home.json("gc")
    assert (report["generations"], report["points"], on_disk(home, "zanzibar")) == ([], 1, [])
    with home.open() as kb, kb.ledger.begin() as db:
        assert db.execute(select(tables.former_texts)).all() == []
    assert stored(home) == [5, 3]
    home.json("rollback")
    assert (home.found("rewritten common"), home.found("zanzibar")) == (["secret.md", "stays.md"], [])
