"""What the console reads from the ledger, on both databases."""

import time
import unicodedata

import pytest

from ragline.http import metrics
from ragline.pipeline.converge.generations import find_generation
from ragline.pipeline.ledger import placements, runs, tables
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.run import Run
from ragline.pipeline.views.browse import list_documents, stored_document
from ragline.pipeline.views.status import health, status
from ragline.schemas.browse import DocumentQuery, Share
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import document_id
from tests.kit import refuse


@pytest.fixture
def home(home, new_ledger, monkeypatch):
    if url := new_ledger():
        monkeypatch.setenv("RAGLINE_LEDGER__URL", url)
    return home


def findings(home):
    with home.open() as kb:
        return " ".join(it.text for it in health(kb, kb.config, status(kb, kb.config)).findings)


def test_pages_hold_each_document_once_and_filters_are_literal(home):
    law = unicodedata.normalize("NFD", "Điều Lệ.md")
    names = [*(f"n{n:02}.md" for n in range(20)), "100%.md", "a_b.md", law]
    for name in [*names, "gone.md"]:
        home.write(name, f"Text of {name}")
    home.sync()
    (home.docs / "gone.md").unlink()
    home.sync()
    with home.open() as kb:

        def paths(size=50, **query):
            return [row.path for row in list_documents(kb, DocumentQuery(**query), None, size).rows]

        assert [it for page in range(1, 6) for it in paths(5, page=page)] == paths()
        assert set(paths()) == set(names) and paths(5, page=99) == paths()[20:]
        assert (paths(path="%"), paths(path="_"), len(paths(path="điều lệ"))) == (["100%.md"], ["a_b.md"], 1)
        assert paths(state="deleted") == ["gone.md"] and not paths(source="other")


def test_a_retained_generation_shows_no_text_that_was_deleted_or_replaced(home):
    for name in ("kept.md", "edited.md", "deleted.md"):
        home.write(name, f"Text of {name}")
    home.sync()
    home.run("rebuild")
    home.write("edited.md", "New text.")
    (home.docs / "deleted.md").unlink()
    home.sync()
    with home.open() as kb:
        old = find_generation(kb, 1)
        cuts = [
            stored_document(kb, document_id("docs", f"{it}.md"), old, None).chunked
            for it in ("kept", "edited", "deleted")
        ]
    assert [bool(it) for it in cuts] == [True, False, False]


def test_health_notices_what_keeps_the_index_from_being_fresh_and_whole(home):
    home.write("a.md", "Some text.")
    home.sync()
    assert not findings(home)
    with home.open() as kb, kb.ledger.begin() as db:
        placements.reopen(db, 1)
        db.execute(tables.runs.update().values(started_at=time.time() - 2 * 86400))
    assert "no sync in the last day" in findings(home) and "not written to the end: 1" in findings(home)
    home.run("reconcile")
    assert not findings(home)
    with home.store() as store:
        store.delete([it.id for it in home.points()])
    assert "Qdrant has 0 points, not 1" in findings(home)
    home.lose_qdrant()
    assert "cannot be used" in findings(home)
    home.sync()
    home.configure('acl = ["group:hr"]')
    assert findings(home) == "Sources whose settings have changed since their last sync: 1."
    home.configure('[sources.other]\nurl = "unmounted"')
    assert findings(home) == "Sources with no sync in the last day: 1."
    home.run("reconcile", status=1)
    assert findings(home) == "Sources whose last sync needs a person: 1."


def test_a_sync_is_unfinished_until_it_ends(home, model):
    home.write("a.md", "Some text.")
    home.sync()
    home.write("b.md", "More text.")
    meanwhile = []
    model.before_embedding = lambda _: meanwhile.append(findings(home))
    home.sync()
    assert meanwhile == ["The last sync has not finished."] and not findings(home)
    assert [it["outcome"] for it in home.json("status")["runs"]] == ["done", "done"]


def test_a_source_stays_stale_after_a_failed_or_killed_sync_while_another_succeeds(home, model, monkeypatch):
    def kill(_):
        patch.setattr(runs, "save", refuse)  # A process that is killed records nothing more.
        raise KeyboardInterrupt

    (home.root / "other").mkdir()
    home.configure('[sources.other]\nurl = "other"')
    home.sync()
    for number, ending in enumerate([refuse, kill]):
        home.write("a.md", f"Text {number}.")
        with monkeypatch.context() as patch:
            patch.setattr(model, "before_embedding", ending)
            assert home.run("sync", "--source", "docs", status=None).exit_code in (2, 130)
        home.sync("--source", "other")
        assert findings(home) == "Sources whose last sync did not finish: 1."
        home.sync("--source", "docs")
        assert not findings(home)


def test_a_source_that_changes_hands_shows_nothing_of_its_former_tenant(home):
    def seen(tenant, state=""):
        with home.open() as kb:
            page = list_documents(kb, DocumentQuery(state=state), Share(tenant, ["docs"]), 50)
        return sorted(row.path for row in page.rows)

    home.write("merger.md", "Globex buys Initech.")
    home.write("bid.pdf", "%PDF-1.7 and no more")
    home.write("index.md", "Of Globex.")
    home.configure('tenant = "Acmé"\nacl = ["board"]')
    home.sync(status=1)
    assert seen("Acmé") == ["bid.pdf", "index.md", "merger.md"]
    home.docs = home.root / "new"
    home.write("index.md", "Of another.")
    home.configure('tenant = "acmé"')
    with home.open() as kb:
        recorded_sources.record_if_new(Run(kb))
    assert not seen("acmé")
    home.sync()
    assert (seen("acmé"), seen("acmé", "deleted"), seen("Acmé", "deleted")) == (
        ["index.md"],
        [],
        ["merger.md"],
    )
    with home.open() as kb:
        live, share = find_generation(kb, 1), Share("acmé", ["docs"])
        index, merger = (
            stored_document(kb, document_id("docs", it), live, share) for it in ("index.md", "merger.md")
        )
    assert not merger and [entry.version for entry in index.audit] == [2]


def test_a_document_that_a_swap_left_out_is_shown_as_failed(home):
    def check(texts):
        if any("poison" in text for text in texts):
            raise DocumentError("embed", "the model refuses this text")

    home.write("good.md", "apple")
    home.write("bad.md", "poison")
    home.sync()
    home.model.before_embedding = check
    home.configure('[embedding]\nmodel = "other/model"')
    home.run("rebuild", "--force", status=1)
    assert findings(home) == "Documents that failed: 1."
    with home.open() as kb:
        for state, path in (("failed", "bad.md"), ("indexed", "good.md")):
            [row] = list_documents(kb, DocumentQuery(state=state), None, 50).rows
            assert (row.path, row.state) == (path, state)
        for generation, reason in ((1, None), (2, "the model refuses this text")):
            found = stored_document(kb, document_id("docs", "bad.md"), find_generation(kb, generation), None)
            assert found.row.reason == reason
        assert b"ragline_failed_documents 1.0" in metrics.render(kb)
        home.run("acknowledge")
        assert b"ragline_failed_documents 0.0" in metrics.render(kb) and not findings(home)
