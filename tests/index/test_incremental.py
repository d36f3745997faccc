import os
import random
import shutil

import pytest

from ragline.pipeline import parse
from ragline.pipeline.sources import folder
from tests.kit import counts, prose


@pytest.fixture
def parses(monkeypatch):
    from ragline.pipeline.converge import stages

    calls, real = [], stages.parse_all
    monkeypatch.setattr(stages, "parse_all", lambda files, *rest: calls.extend(files) or real(files, *rest))
    return calls


def test_add_edit_and_delete(home):
    home.write("a.md", "# Leave\n\nfifteen days")
    home.write("sub/b.txt", "parking rules")
    assert counts(home.sync()) == {"added": 2}
    assert counts(home.sync()) == {"unchanged": 2}

    home.write("a.md", "# Leave\n\ntwenty days")
    (home.docs / "sub/b.txt").unlink()
    report = home.sync()
    assert counts(report) == {"updated": 1, "deleted": 1}
    assert report["chunks"] == {"embedded": 1, "reused": 0, "deleted": 2}
    assert home.found("fifteen parking") == []
    assert home.hits("twenty")[0]["version"] == 2
    home.assert_equals_a_fresh_build()


def test_a_fresh_clone_parses_and_embeds_nothing(home, parses):
    files = [home.write(f"{n}.md", prose(n)) for n in range(5)]
    home.sync()
    parses.clear()
    for file in files:
        os.utime(file, (1, 1))
    report = home.sync()
    assert (counts(report), report["chunks"]["embedded"], parses) == ({"unchanged": 5}, 0, [])


def test_a_settled_file_is_not_even_read(home, monkeypatch):
    monkeypatch.setattr(folder, "_SETTLED_NS", 0)
    home.write("a.md", "words")
    home.sync()
    monkeypatch.setattr(folder.Folder, "read", lambda *_: pytest.fail("read"))
    assert counts(home.sync()) == {"unchanged": 1}


def test_an_edit_that_keeps_size_and_mtime_is_seen(home, monkeypatch):
    monkeypatch.setattr(folder, "_SETTLED_NS", 0)
    file = home.write("a.md", "alpha")
    os.utime(file, (5, 5))
    home.sync()
    os.utime(home.write("a.md", "omega"), (5, 5))
    assert counts(home.sync()) == {"updated": 1}


def test_rename_copy_and_revert_embed_nothing(home, model, parses):
    home.write("old.md", first := "zebra\n\n" + prose(1, 20))
    home.sync()
    home.write("old.md", prose(2, 20))
    home.sync()
    model.embedded.clear(), parses.clear()

    home.write("old.md", first)
    home.sync()
    (home.docs / "old.md").rename(home.docs / "new.md")
    shutil.copy(home.docs / "new.md", home.docs / "copy.md")
    assert counts(home.sync()) == {"added": 2, "deleted": 1}
    assert (model.embedded, parses) == ([], [])
    assert home.found("zebra") == ["copy.md", "new.md"]


def test_equal_files_are_embedded_once(home, model):
    for n in range(300):  # More than one batch.
        home.write(f"{n}.md", prose(0))
    home.sync()
    assert len(model.embedded) == len(set(model.embedded)) == len(home.points()) / 300


def test_other_line_ends_are_no_new_version(home):
    home.write("a.md", prose(1))
    home.sync()
    home.write("a.md", prose(1).replace("\n", "\r\n"))
    assert counts(home.sync()) == {"unchanged": 1}
    assert home.json("history", "docs", "a.md")["version"] == 1
    home.assert_equals_a_fresh_build()


def test_one_inserted_sentence_embeds_its_chunk_only(home):
    text = prose(3, 150)
    home.write("long.txt", text)
    assert home.sync()["chunks"]["embedded"] > 30
    home.write("long.txt", text.replace(". ", ". One more sentence goes here. ", 1))
    assert home.sync()["chunks"]["embedded"] <= 3


def test_a_document_larger_than_a_batch_is_embedded_once(home):
    home.write("big.txt", prose(4, 1200))
    home.write("small.txt", "small")
    home.sync()
    points = home.content()
    assert len(points) > 300
    assert home.sync()["chunks"] == {"embedded": 0, "reused": 0, "deleted": 0}
    assert home.content() == points


def test_a_shrunk_document_leaves_no_old_child_or_parent(home):
    home.write("a.md", prose(5, 6) + "\n\nObsolete ending.")
    home.sync()
    home.write("a.md", prose(5, 6))
    home.sync()
    assert not any("Obsolete" in str(point.payload) for point in home.points())


@pytest.mark.parametrize("nothing", ["", " \n\n"])
def test_an_emptied_file_is_a_deletion(home, nothing):
    home.write("a.md", "words")
    home.sync()
    home.write("a.md", nothing)
    assert counts(home.sync()) == {"deleted": 1, "skipped": 1}
    assert home.points() == []


def test_a_newly_excluded_file_is_a_deletion(home):
    home.write("drafts/a.md", "draft")
    home.write("b.md", "final")
    home.sync()
    home.configure('exclude = ["drafts/**"]')
    assert counts(home.sync()) == {"deleted": 1, "skipped": 1, "unchanged": 1}
    assert home.found("draft final") == ["b.md"]


def test_a_dry_run_changes_nothing_and_foretells_the_run(home, model):
    for name in "abcd":
        home.write(f"{name}.md", prose(name))
    home.write("movie.mp4", b"\0\1")
    assert counts(home.sync("--dry-run")) == {"added": 4, "skipped": 1}
    assert not (home.root / ".ragline").exists()
    home.sync()

    home.write("a.md", "changed")
    home.write("b.md.meta.json", {"acl": ["x"]})
    (home.docs / "c.md").unlink()
    home.write("e.md", "new")
    before, embedded = home.content(), len(model.embedded)
    dry = home.sync("--dry-run")
    assert (home.content(), len(model.embedded)) == (before, embedded)
    plan = {step["path"]: step["action"] for step in dry["plan"]}
    assert plan == {"a.md": "updated", "b.md": "retagged", "c.md": "deleted", "e.md": "added"}
    assert dry["documents"] == home.sync()["documents"]


def test_another_model_does_not_mix_in(home):
    home.write("a.md", "first")
    home.sync()
    version = home.json("status")["live"]["embedding_version"]
    home.configure('[embedding]\nmodel = "other/model"')
    home.write("b.md", "second")
    assert home.sync()["rebuild_due"] and home.json("status")["rebuild_due"]
    assert [point.payload["embedding_version"] for point in home.points()] == [version] * 2
    assert home.hits("second", "--mode", "dense")[0]["score"] == pytest.approx(1)


def test_an_index_that_holds_nothing_follows_the_config(home):
    home.sync()
    home.configure('[embedding]\nmodel = "other/model"')
    home.write("a.md", "first")
    assert not home.sync()["rebuild_due"]
    assert home.points()[0].payload["embedding_model"] == "other/model"


def test_a_new_parser_keeps_sync_going(home, monkeypatch):
    home.write("a.md", "first")
    home.sync()
    monkeypatch.setattr(parse, "VERSION", parse.VERSION + 1)
    home.write("b.md", "second")
    report = home.sync()
    assert (counts(report), report["rebuild_due"]) == ({"added": 1, "unchanged": 1}, True)


def test_a_new_analyser_rewrites_bm25_without_embedding(home, monkeypatch):
    from ragline.pipeline.embed import bm25

    home.write("a.md", "first")
    home.sync()
    monkeypatch.setattr(bm25, "VERSION", bm25.VERSION + 1)
    monkeypatch.setattr(bm25, "document_vector", lambda *_: {7: 1.0})
    assert home.sync()["chunks"]["embedded"] == 0
    assert home.points()[0].bm25 == {7: 1.0} | bm25.fingerprint("first")


def test_history_lists_versions_and_events(home):
    for text in ["one", "two"]:
        home.write("a.md", text)
        home.write("stays.md", "stays")
        home.sync()
    home.write("a.md.meta.json", {"acl": ["x"]})
    home.sync()
    (home.docs / "a.md").unlink()
    home.sync()
    history = home.json("history", "docs", "a.md")
    assert [entry["action"] for entry in history["audit"]] == ["added", "updated", "retagged", "deleted"]
    assert [entry["version"] for entry in history["versions"]] == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_as_a_fresh_build(home, seed):
    rng = random.Random(seed)
    for _ in range(12):
        for _ in range(rng.randint(1, 3)):
            file = home.docs / f"{rng.randrange(6)}.md"
            step = rng.choice(["write", "write", "delete", "rename", "close"])
            if step == "write" or not file.exists():
                file.write_text(prose(rng.randrange(5), rng.randint(1, 12)))
            elif step == "delete":
                file.unlink()
            elif step == "rename":
                file.rename(home.docs / f"{rng.randrange(6)}.md")
            else:
                file.write_text(f"---\nacl: [{rng.choice('ab')}]\n---\n{prose(1)}")
        home.sync("--allow-mass-delete", "--allow-wider-access")
    home.assert_equals_a_fresh_build()
