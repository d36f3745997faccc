"""One long-lived object, with real threads and other processes beside it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ragline
from tests.kit import finish, prose, start


@pytest.fixture
def kb(home):
    with ragline.open(home.config) as kb:
        yield kb


def paths(kb, query):
    return sorted(hit.path for hit in kb.search(query, mode="bm25", top_k=100).hits)


def command(home, *arguments):
    finish(start(*arguments, cwd=home.root, module="tests.with_fake_model"))


def pause_embedding(model):
    """Returns an event that is set when a batch reaches the model, and one that lets it go on."""
    reached, go_on = threading.Event(), threading.Event()
    model.before_embedding = lambda texts: (reached.set(), go_on.wait(60))
    return reached, go_on


def test_reading_creates_no_state(home, kb):
    home.write("a.md", "walrus")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: kb.status().documents, range(8))) == {0}
    assert kb.health().findings and kb.sync(dry_run=True).plan and kb.inspect(home.docs / "a.md").chunks
    with pytest.raises(ragline.RaglineError, match="Nothing is indexed"):
        kb.search("walrus")
    assert not (home.root / ".ragline").exists()


def test_it_sees_other_processes_and_holds_none_up(home, kb):
    assert kb.status().documents == 0
    home.write("a.md", "walrus")
    command(home, "sync")
    assert paths(kb, "walrus") == ["a.md"]

    home.configure('[embedding]\nmodel = "another"')
    command(home, "rebuild")
    assert kb.search("walrus", mode="dense").hits[0].score > 0.99

    shutil.rmtree(home.root / ".ragline")
    (home.docs / "a.md").rename(home.docs / "b.md")
    command(home, "sync")
    assert paths(kb, "walrus") == ["b.md"]


def test_it_follows_a_restored_backup(home, kb):
    home.write("a.md", "walrus")
    kb.sync()
    kb.backup(home.root / "copy.db")
    for file in (home.root / ".ragline").glob("ledger.db*"):
        file.unlink()
    with pytest.raises(ragline.RaglineError, match="empty or gone"):
        kb.search("walrus")
    shutil.copy(home.root / "copy.db", home.root / ".ragline/ledger.db")
    assert not kb.reconcile().needs_a_person and paths(kb, "walrus") == ["a.md"]


def test_searches_go_on_during_two_syncs_and_a_rebuild(home, kb):
    home.write("a.md", "walrus")
    kb.sync()
    for number in range(30):
        home.write(f"{number}.md", prose(number, 1))
    done = threading.Event()

    def search():
        answers = set()
        while not done.wait(0.005):
            answers.add(tuple(paths(kb, "walrus")))
        return answers

    with ThreadPoolExecutor(4) as pool:
        searchers = [pool.submit(search) for _ in range(2)]
        try:
            assert not any(report.needs_a_person for report in pool.map(lambda _: kb.sync(), range(2)))
            home.configure("[chunking]\nchild_tokens = 64")
            assert kb.rebuild().swapped
        finally:
            done.set()
    assert [searcher.result() for searcher in searchers] == [{("a.md",)}] * 2
    home.assert_equals_a_fresh_build()


def test_threads_push_into_a_new_state_at_once(home, kb):
    home.configure('[sources.app]\nurl = "push:"')

    def push(number):
        return kb.push("app", f"{number}.md", f"walrus{number}").state, paths(kb, f"walrus{number}")

    with ThreadPoolExecutor(4) as pool:
        for number, (state, found) in enumerate(pool.map(push, range(8))):
            assert state == "indexed" and f"{number}.md" in found


def test_close_lets_a_running_call_finish_and_refuses_new_ones(home, kb):
    home.write("a.md", "walrus")
    reached, go_on = pause_embedding(home.model)
    with ThreadPoolExecutor() as pool:
        sync = pool.submit(kb.sync)
        assert reached.wait(60)
        kb.close()
        go_on.set()
        with pytest.raises(ragline.RaglineError, match="was closed"):
            kb.status()
        assert sync.result().documents.added == 1
    assert not (home.root / ".ragline/ledger.db-wal").exists()  # The last connection has closed.
    assert home.found("walrus") == ["a.md"]
