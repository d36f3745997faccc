"""A ledger uses only its own index: embedded, or on a server."""

import shutil

import pytest

from ragline.pipeline.operations import reconcile
from tests.kit import refuse
from tests.store.stand_in import StandIn

COMMANDS = (["sync"], ["search", "apple"], ["gc"], ["rebuild"], ["reconcile"])


@pytest.fixture(autouse=True)
def documents(home):
    home.write("a.md", "apple")
    home.write("b.md", "berry")


def use(home, qdrant, url):
    home.configure(f'[qdrant]\nalias = "{qdrant.alias}"\n' + (f'url = "{url}"' if url else ""))
    return home


def assert_refused(home, advice, commands=COMMANDS):
    for command in commands:
        assert advice in " ".join(home.run(*command, status=2).stderr.split())


@pytest.mark.parametrize("route", ["server to embedded", "embedded to server", "server to another"])
def test_the_index_moves_only_when_a_person_asks(home, qdrant, route):
    with StandIn() as another:
        urls = {"embedded": None, "server": qdrant.url, "another": another.url}
        old, new = (urls[name] for name in route.split(" to "))
        use(home, qdrant, old).sync()
        home.run("rebuild")
        qdrant.requests.clear()
        assert_refused(use(home, qdrant, new), "ragline reconcile --adopt")
        assert qdrant.writes() == another.writes() == []
        assert use(home, qdrant, old).found("apple") == ["a.md"]

        assert use(home, qdrant, new).json("reconcile", "--adopt")["chunks"]["embedded"] == 0
        home.write("a.md", "quince")
        home.sync()
        home.run("rollback")
        assert home.found("quince berry") == ["a.md", "b.md"]
        assert_refused(use(home, qdrant, old), "ragline reconcile --adopt", [["sync"]])
        if None in (old, new):  # status asks no server, so it cannot tell two servers apart.
            assert_refused(home, "qdrant.url", [["status"]])
        home.run("reconcile", "--adopt")
        assert sorted(point.payload["text"] for point in home.points()) == ["berry", "quince"]


def test_the_same_server_at_a_new_address_is_used_as_it_is(home, qdrant):
    use(home, qdrant, qdrant.url).sync()
    home.run("rebuild", "--no-swap")  # Now the live collection's mark lags behind the ledger.
    qdrant.requests.clear()
    for url in (qdrant.url.replace("127.0.0.1", "localhost"), qdrant.url):
        assert use(home, qdrant, url).found("apple") == ["a.md"]
        home.sync()
    assert qdrant.writes() == []


def test_an_outdated_copy_of_the_collection_is_not_taken_for_it(home, qdrant):
    use(home, qdrant, qdrant.url).sync()
    with home.store() as store:
        points, [mark] = home.points(), store.marks()
    home.write("a.md", "quince")
    home.sync()
    with home.store() as store:
        store.create(mark)
        store.upsert(points)
    assert_refused(
        use(home, qdrant, qdrant.url.replace("127.0.0.1", "localhost")), "outdated", [["sync"], ["gc"]]
    )


def test_a_shard_without_a_mark_opens_whole_and_still_shows_a_lost_ledger(home):
    home.sync()
    (home.root / ".ragline/qdrant/ragline.mark").unlink()
    assert home.sync()["chunks"]["reused"] == 0 and home.found("apple") == ["a.md"]
    (home.root / ".ragline/ledger.db").unlink()
    assert_refused(home, "To start afresh", [["sync"]])
    shutil.rmtree(home.root / ".ragline/qdrant/ragline-1")
    assert home.sync()["documents"]["added"] == 2


def test_a_restore_that_was_stopped_stays_refused(home, tmp_path, monkeypatch):
    home.sync()
    home.run("backup", tmp_path / "copy.db")
    home.write("a.md", "quince")
    home.sync()
    home.write("a.md", "apple")
    home.write("c.md", "cherry")
    shutil.copy(tmp_path / "copy.db", home.root / ".ragline/ledger.db")
    assert home.json("reconcile", "--dry-run", status=1)["missing"] == 1
    with monkeypatch.context() as patch:
        patch.setattr(reconcile, "find_drift", refuse)
        home.run("reconcile", status=2)
    assert_refused(home, "newer copy", [["sync"]])
    home.run("reconcile")
    home.assert_equals_a_fresh_build()


def test_a_postgresql_ledger_may_succeed_the_sqlite_one_but_not_the_reverse(home, postgresql):
    home.sync()
    home.configure(f'[ledger]\nurl = "{postgresql()}"')
    assert home.sync()["documents"]["added"] == 2
    home.configure()
    assert_refused(home, "another ledger", [["sync"]])
    home.configure(f'[ledger]\nurl = "{postgresql()}"')
    assert_refused(home, "is empty or gone", [["sync"]])
