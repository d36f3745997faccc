import errno
import os
import shutil
from types import SimpleNamespace
from unicodedata import normalize

import pytest

from ragline.pipeline.converge import stages
from ragline.pipeline.ledger import documents
from ragline.pipeline.sources.folder import Folder
from ragline.schemas.errors import DocumentError
from tests.kit import SAMPLE, counts, embedded_only, prose, refuse


def test_a_corrupt_file_fails_alone_keeps_its_last_version_and_waits(home, monkeypatch):
    good = next(SAMPLE.rglob("*.pdf")).read_bytes()
    home.write("a.pdf", good)
    home.sync()
    points = home.content()

    home.write("a.pdf", good[:300])
    home.write("b.md", "fine")
    report = home.sync(status=1)
    assert counts(report) == {"added": 1, "failed": 1}
    [failure] = report["failures"]
    assert (failure["source"], failure["path"], failure["stage"]) == ("docs", "a.pdf", "parse")
    assert points.items() <= home.content().items()

    with monkeypatch.context() as patch:
        patch.setattr(stages, "parse_all", refuse)
        assert home.sync(status=1)["failures"] == [failure]
    home.write("a.pdf", good)
    assert counts(home.sync()) == {"unchanged": 2}


def test_a_failure_is_tried_again_when_its_settings_change(home):
    home.configure("[parsing]\nmax_file_mb = 1")
    home.write("big.txt", "word" + "\n" * 2**20)
    assert "parsing.max_file_mb" in home.sync(status=1)["failures"][0]["reason"]
    home.configure()
    assert counts(home.sync()) == {"added": 1}


def test_a_file_that_cannot_be_read_is_tried_again(home, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.sources.folder._SETTLED_NS", 0)
    home.write("a.md", "first")
    home.sync()
    home.write("a.md", "second")

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", fail)
        assert "Input/output error" in home.sync(status=1)["failures"][0]["reason"]
    assert home.found("first") == ["a.md"]
    assert counts(home.sync()) == {"updated": 1}


def test_an_embedder_that_fails_halfway_leaves_the_old_version_whole(home, model):
    home.write("a.txt", prose(1, 600))
    home.sync()
    points = home.content()
    home.write("a.txt", prose(2, 600))
    model.embedded.clear()
    model.before_embedding = lambda texts: model.embedded and refuse()
    home.run("sync", status=2)
    assert home.content() == points

    model.before_embedding = lambda texts: None
    assert counts(home.sync()) == {"updated": 1}
    assert len(model.embedded) == len(set(model.embedded))
    home.assert_equals_a_fresh_build()


def test_a_refused_delete_is_hidden_at_once_and_finished_later(home, monkeypatch):
    home.write("gone.md", "secret")
    home.write("edited.md", "before")
    home.sync()
    (home.docs / "gone.md").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(home.store_class, "delete", refuse)
        home.run("sync", status=2)
    assert len(home.points()) == 2
    assert [hit["path"] for hit in home.hits("secret")] == ["edited.md"]
    home.sync()

    home.write("edited.md", "after")
    with monkeypatch.context() as patch:
        patch.setattr(home.store_class, "delete", refuse)
        home.run("sync", status=2)
    assert [hit["text"] for hit in home.hits("before")] == ["after"]
    home.sync()
    home.assert_equals_a_fresh_build()


def test_points_of_crashed_writes_are_never_shown_and_all_removed(home, monkeypatch):
    home.write("a.md", "committed")
    home.sync()
    upsert = home.store_class.upsert
    with monkeypatch.context() as patch:
        patch.setattr(home.store_class, "upsert", lambda *arguments: upsert(*arguments) or refuse())
        for text in ["lost once", "lost twice"]:
            home.write("a.md", text)
            home.write("new.md", text)
            home.run("sync", status=2)
            assert [hit["text"] for hit in home.hits("lost")] == ["committed"]
    home.write("a.md", "committed")
    (home.docs / "new.md").unlink()
    home.sync()
    home.assert_equals_a_fresh_build()


def test_deleting_no_ids_deletes_nothing(home):
    home.write("a.md", "words")
    home.sync()
    with home.store() as store:
        store.delete([])
    assert len(home.points()) == 1


def test_a_lost_shard_is_restored_without_embedding(home):
    home.write("a.md", prose(1, 9))
    home.sync()
    points = home.content()
    home.lose_qdrant()
    assert "ragline sync" in home.run("search", "x", status=2).stderr
    assert home.sync()["chunks"]["embedded"] == 0
    assert home.content() == points


@embedded_only
def test_a_full_disk_gives_one_message_and_loses_nothing(home, monkeypatch):
    home.write("a.md", "first")
    home.sync()
    home.write("a.md", "second")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert "is full" in home.run("sync", status=2).stderr
    assert home.found("first") == ["a.md"]
    assert counts(home.sync()) == {"updated": 1}


def test_a_file_that_changes_behind_a_slow_writer_is_read_again(home, model):
    home.write("a.md", "older")

    def overtake(texts):
        model.before_embedding = lambda texts: None
        home.write("a.md", "newer")
        home.sync()

    model.before_embedding = overtake
    home.sync()
    assert [point.payload["text"] for point in home.points()] == ["newer"]


class TestBrake:
    @pytest.fixture(autouse=True)
    def twenty(self, home):
        for n in range(20):
            home.write(f"sub/{n}.md", f"note number{n}")
        home.sync()

    def remove(self, home, count):
        for n in range(count):
            (home.docs / f"sub/{n}.md").unlink()

    @pytest.mark.parametrize("state", ["missing", "empty"])
    def test_a_missing_or_empty_source_deletes_nothing(self, home, state):
        shutil.rmtree(home.docs)
        if state == "empty":
            home.write(".DS_Store", "x")
        report = home.sync(status=1)
        assert report["held_deletions"] == 20 and state in report["problems"][0]
        assert len(home.found("note")) == 20
        assert home.sync("--allow-mass-delete")["documents"]["deleted"] == 20

    def test_over_half_is_held_and_the_rest_applied(self, home):
        self.remove(home, 11)
        home.write("new.md", "fresh")
        report = home.sync(status=1)
        assert (report["held_deletions"], counts(report)) == (11, {"added": 1, "unchanged": 9})

    def test_half_goes(self, home):
        self.remove(home, 10)
        assert home.sync()["documents"]["deleted"] == 10

    def test_a_source_renamed_while_it_is_missing_deletes_nothing(self, home):
        shutil.rmtree(home.docs)
        home.config.write_text(home.config.read_text().replace("sources.docs", "sources.renamed"))
        assert home.sync(status=1)["held_deletions"] == len(home.found("note")) == 20

    def test_files_cut_to_nothing_are_held(self, home):
        for n in range(15):
            home.write(f"sub/{n}.md", "\n" * (n % 2))
        assert home.sync(status=1)["held_deletions"] == 15

    @pytest.mark.parametrize("change", ["dropped", "removed", "moved"])
    def test_a_folder_that_is_there_but_empty_is_held(self, home, change):
        for n in range(30):
            home.write(f"top/{n}.md", f"other number{n}")
        home.sync()
        (home.docs / "top/0.md").unlink()
        (home.docs / "sub").rename(home.docs / "moved" if change == "moved" else home.root / "away")
        if change != "removed":
            (home.docs / "sub").mkdir()
        report = home.sync(status=int(change == "dropped"))
        held = 20 if change == "dropped" else 0
        assert (report["held_deletions"], report["documents"]["deleted"]) == (held, 21 - held)

    def test_a_retry_while_the_source_is_unmounted_leaves_a_failure_failed(self, home):
        home.write("bad.pdf", b"%PDF-1.7 broken")
        home.sync(status=1)
        home.docs.rename(home.root / "unmounted")
        home.docs.mkdir()
        assert [it["path"] for it in home.json("retry", status=1)["failures"]] == ["bad.pdf"]

    def test_renames_do_not_count(self, home):
        (home.docs / "sub").rename(home.docs / "moved")
        assert counts(home.sync()) == {"added": 20, "deleted": 20}

    def test_a_folder_that_cannot_be_listed_deletes_nothing(self, home, monkeypatch):
        scandir = os.scandir

        def denied(path):
            if str(path).endswith("sub"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return scandir(path)

        monkeypatch.setattr(os, "scandir", denied)
        report = home.sync("--allow-mass-delete", status=1)
        assert "cannot list sub: Permission denied" in report["problems"][0]
        assert len(home.found("note")) == 20


def test_retry_tries_a_failure_again(home, monkeypatch):
    home.write("a.md", "words")
    with monkeypatch.context() as patch:
        patch.setattr(stages, "parse_all", lambda *_: [DocumentError("parse", "bad luck")])
        home.sync(status=1)
    home.sync(status=1)
    assert counts(home.json("retry")) == {"added": 1}


def test_a_document_with_no_words_fails_at_the_chunk_gate(home):
    home.write("a.txt", "* * *")
    home.write("short.txt", "Yes")
    report = home.sync(status=1)
    assert (counts(report), report["failures"][0]["stage"]) == ({"added": 1, "failed": 1}, "chunk")


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.csv", "a.html", "a.py", "a.json", "README"])
def test_a_file_that_is_overwritten_with_zeros_keeps_its_last_version(home, name):
    size = len(home.write(name, '["some words to keep"]').read_bytes())
    home.sync()
    home.write(name, bytes(size))
    assert counts(home.sync(status=1)) == {"failed": 1} and home.found("keep") == [name]


def test_a_text_that_the_embedder_refuses_fails_its_document_alone(home, model):
    def picky(texts):
        if any("poison" in text for text in texts):
            raise DocumentError("embed", "the service refused a text")

    home.write("a.md", "first version")
    home.sync()
    for name, text in [("a", "poison"), ("b", "more poison"), ("c", "fine")]:
        home.write(f"{name}.md", f"{prose(name)}\n\n# Next\n\n{text}")
    model.before_embedding = picky
    report = home.sync(status=1)
    assert [(it["path"], it["stage"]) for it in report["failures"]] == [("a.md", "embed"), ("b.md", "embed")]
    assert home.found("first fine") == ["a.md", "c.md"] and home.found("poison") == []
    model.before_embedding = refuse
    assert home.sync(status=1)["failures"] == report["failures"]
    model.before_embedding = lambda texts: None
    assert counts(home.json("retry")) == {"added": 1, "updated": 1, "unchanged": 1}
    assert len(model.embedded) == len(set(model.embedded))


@pytest.mark.parametrize(
    "value",
    ["9" * 400, "[" * 130 + "1" + "]" * 130, '{"a":' * 130 + "1" + "}" * 130],
    ids=["long", "list", "table"],
)
def test_metadata_that_qdrant_would_refuse_fails_its_document_alone(home, value):
    home.write("a.md", "words")
    home.write("a.md.meta.json", f'{{"metadata": {{"x": {value}}}}}')
    home.write("b.md", "words")
    home.write("b.md.meta.json", f'{{"metadata": {{"x": {"[" * 19}{2**70}{"]" * 19}}}}}')
    [failure] = home.sync(status=1)["failures"]
    assert failure["path"] == "a.md" and "metadata" in failure["reason"] and home.found("words") == ["b.md"]


def test_an_acknowledged_failure_needs_nobody_until_its_file_changes(home):
    home.write("locked.pdf", b"%PDF-1.7 broken")
    home.sync(status=1)
    assert "Nothing has failed" in home.run("acknowledge", "docs", "other.pdf", status=2).stderr
    assert len(home.json("acknowledge", "docs", "locked.pdf")["acknowledged"]) == 1
    home.configure("[parsing]\nmax_pages = 99")
    for command in ("sync", "retry", "reconcile"):
        assert home.json(command)["failures"] == []
    assert "Failed, acknowledged: docs/locked.pdf" in home.run("status").stdout
    home.write("new.pdf", b"%PDF-1.7 broken too")
    assert [it["path"] for it in home.sync(status=1)["failures"]] == ["new.pdf"]
    home.run("acknowledge")
    home.write("locked.pdf", b"%PDF-1.7 BROKEN")
    assert [it["path"] for it in home.sync(status=1)["failures"]] == ["locked.pdf"]


def test_a_parsing_setting_has_only_the_files_read_that_it_can_affect(home, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.sources.folder._SETTLED_NS", 0)
    home.write("a.md", "words")
    home.write("big.txt", "word" + "\n" * 2**20)
    home.write("bad.pdf", b"%PDF-1.7 broken")
    home.sync(status=1)
    read, real = set(), Folder.read
    monkeypatch.setattr(Folder, "read", lambda *it: read.add(it[1]) or real(*it))
    for setting, affected in [
        ('passwords = ["x"]', {"bad.pdf"}),
        ("max_file_mb = 1", {"bad.pdf", "big.txt"}),
    ]:
        home.configure(f"[parsing]\n{setting}")
        home.sync(status=1)
        assert read == affected


@pytest.mark.parametrize("on_disk, typed", [("NFD", "NFC"), ("NFC", "NFD")])
def test_history_and_purge_take_a_name_in_any_unicode_form(home, on_disk, typed):
    home.write(normalize(on_disk, "Lương tháng.md"), "salary")
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:  # As an event that is written the other way does.
        documents.touch(db, "docs", [name := normalize(typed, "Lương tháng.md")])
    assert home.json("history", "docs", name)["state"] == "indexed"
    home.run("purge", "docs", name)
    home.sync()
    assert home.points() == []
