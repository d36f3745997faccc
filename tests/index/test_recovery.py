"""What happens when the index or the ledger is lost, damaged or replaced."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from ragline.pipeline.converge.generations import (
    check_ready,
    ensure_live,
    is_refilling,
    point_alias,
    require_live,
)
from ragline.schemas.errors import RaglineError
from tests.kit import Home, refuse


@pytest.fixture(autouse=True)
def indexed(home):
    home.write("a.md", "apple")
    home.write("b.md", "berry")
    home.sync()


def refusal(home, *command):
    return " ".join(home.run(*command, status=2).stderr.split())


@pytest.mark.parametrize("command", ["sync", "reconcile", "gc"])
def test_a_lost_collection_is_not_ready_or_searched_until_it_is_refilled(home, command):
    home.lose_qdrant()
    with home.open() as kb:
        with pytest.raises(RaglineError, match="is gone"):
            check_ready(kb)
        assert home.qdrant or "is gone" in home.run("status").stderr
        live = ensure_live(kb)
        assert "being refilled" in home.run("status").stderr
        assert is_refilling(kb, live)
        with pytest.raises(RaglineError, match="being refilled"):
            check_ready(kb)
        assert "being refilled" in refusal(home, "search", "apple")
        point_alias(kb)
        assert not home.qdrant or kb.store(live).aliased() is None

        home.run(command)
        check_ready(kb)
        assert kb.store(live).aliased() and not is_refilling(kb, live)
    assert home.found("apple berry") == ["a.md", "b.md"]


def test_an_unfinished_ordinary_write_leaves_the_index_ready(home, monkeypatch):
    home.write("a.md", "quince")
    home.write("c.md", "cherry")
    monkeypatch.setattr(home.store_class, "upsert", refuse)
    home.run("sync", status=2)
    with home.open() as kb:
        check_ready(kb)
        assert not is_refilling(kb, require_live(kb))
    assert home.found("apple") == ["a.md"]


def restore(home, backup):
    for file in (home.root / ".ragline").glob("ledger.db*"):
        file.unlink()
    shutil.copy(backup, home.root / ".ragline/ledger.db")


def follow_the_ledger(home, status=0):
    return home.json("reconcile", *["--adopt"] * bool(home.qdrant), status=status)


@pytest.mark.parametrize("loss", ["truncated", "deleted"])
def test_an_emptied_ledger_is_refused_and_its_backup_restores_it(home, tmp_path, loss):
    home.run("backup", backup := tmp_path / "copy.db")
    good, ledger = backup.read_bytes(), home.root / ".ragline/ledger.db"
    ledger.write_bytes(b"") if loss == "truncated" else ledger.unlink()
    for command in (
        [["sync"]] if home.qdrant else [["status"], ["search", "a"], ["sync"], ["gc"], ["reconcile"]]
    ):
        assert "copy a backup to" in refusal(home, *command)
    home.run("backup", backup, status=2)
    assert backup.read_bytes() == good
    restore(home, backup)
    assert home.found("apple berry") == ["a.md", "b.md"]


def test_a_backup_replaces_only_an_earlier_one_of_its_own_ledger(home, tmp_path):
    home.run("backup", old := tmp_path / "old.db")
    other = Home(tmp_path / "other", home.model, home.docs)
    other.sync()
    assert "another ledger" in refusal(other, "backup", old)

    home.run("reconcile", "--adopt")
    home.run("backup", old)
    home.write("a.md", "quince")
    home.sync()
    home.run("backup", new := tmp_path / "new.db")
    restore(home, old)
    assert "newer copy" in refusal(home, "backup", new)


@pytest.mark.parametrize("rebuilt", [False, True])
def test_an_older_backup_is_refused_until_reconcile(home, tmp_path, rebuilt):
    home.run("backup", backup := tmp_path / "copy.db")
    if rebuilt:
        home.run("rebuild")
    for text in ("quince", "apple"):  # Each restore of the same backup must work.
        home.write("a.md", f"{text} pie")
        home.sync()
        home.write("a.md", "apple")
        restore(home, backup)
        for command in (["sync"], ["search", "apple"], ["gc"]):
            assert "ragline reconcile" in refusal(home, *command)
        assert home.qdrant or "newer copy" in refusal(home, "status")
        follow_the_ledger(home)
        assert home.found("apple berry") == ["a.md", "b.md"]
    home.assert_equals_a_fresh_build()


@pytest.mark.parametrize("adopt", [False, True])
def test_a_restored_ledger_never_replaces_a_later_backup(home, tmp_path, adopt):
    home.run("backup", old := tmp_path / "old.db")
    later = home.write("later.md", "quince")
    home.sync()
    home.run("backup", new := tmp_path / "new.db")
    later.unlink()
    kept = new.read_bytes()
    restore(home, old)
    report = home.json("reconcile", "--adopt") if adopt else follow_the_ledger(home)
    assert [it.partition(":")[0] for it in report["notices"]] == ["docs/later.md"]
    home.configure("[retention]\ndeleted_days = 0")
    for _ in range(2):
        assert "history that this one lacks" in refusal(home, "backup", new)
        home.run("backup", old)
        home.run("gc")
    assert new.read_bytes() == kept


def test_a_backup_without_a_run_of_its_own_is_protected_too(home, tmp_path):
    """Earlier releases did not record backups."""
    for name in ("old", "new"):
        home.write("a.md", name)
        home.sync()
        with closing(sqlite3.connect(home.root / ".ragline/ledger.db")) as db:
            db.execute("VACUUM INTO ?", [str(tmp_path / name)])
    restore(home, tmp_path / "old")
    follow_the_ledger(home)
    assert "history that this one lacks" in refusal(home, "backup", tmp_path / "new")
    home.run("backup", tmp_path / "old")
