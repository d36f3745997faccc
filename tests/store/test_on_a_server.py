"""The commands, with the index on the stand-in for a server, and on a real one where one is named."""

import math
import shutil

import httpx
import pytest
from qdrant_client import models

from ragline.pipeline.converge import converge
from tests.http.running import Server, until
from tests.kit import Home, counts, prose


def use(home, qdrant, alias=None, more=""):
    home.configure(f'[qdrant]\nurl = "{qdrant.url}"\nalias = "{alias or qdrant.alias}"\n{more}')
    return home


@pytest.fixture
def synced(home, qdrant):
    for word in ("apple", "berry", "cherry"):
        home.write(f"{word[0]}.md", f"{word} {prose(word, 1)}")
    use(home, qdrant).sync()
    home.model.embedded.clear()
    return home


def live(home):
    return home.json("status")["live"]["location"]


def point_alias(qdrant, collection):
    create = models.CreateAlias(collection_name=collection, alias_name=qdrant.alias)
    qdrant.local.update_collection_aliases([models.CreateAliasOperation(create_alias=create)])


def seen_by_apps(qdrant, alias=None):
    return sorted(
        stored.payload["path"] for stored in qdrant.local.scroll(alias or qdrant.alias, limit=1000)[0]
    )


def assert_right(home, qdrant):
    assert qdrant.alias_targets()[qdrant.alias] == live(home)
    assert seen_by_apps(qdrant) == sorted(file.name for file in home.docs.iterdir())
    home.run("reconcile", "--dry-run")


def assert_stopped(home, qdrant, reason, commands=(["search", "apple"], ["rebuild"], ["reconcile"], ["gc"])):
    qdrant.requests.clear()
    assert reason in " ".join(home.run("sync", status=2).stderr.split())
    for command in commands:
        home.run(*command, status=2)
    assert qdrant.writes() == []


def twin(home, qdrant, name):
    """The same config and documents, with no ledger."""
    return use(Home(home.root.parent / name, home.model, home.docs), qdrant)


def backup(home, qdrant):
    copy = twin(home, qdrant, "restored")
    shutil.copytree(home.root / ".ragline", copy.root / ".ragline")
    return copy


def test_sync_and_search(synced, qdrant):
    assert synced.hits("berry")[0]["path"] == "b.md"
    synced.write("a.md", "quince")
    (synced.docs / "b.md").unlink()
    assert counts(synced.sync()) == {"updated": 1, "deleted": 1, "unchanged": 1}
    assert synced.found("apple berry") == [] and synced.found("quince") == ["a.md"]
    assert_right(synced, qdrant)
    qdrant.requests.clear()
    assert synced.run("sync", "--json").stderr == "" and qdrant.writes() == []


def test_a_collection_that_only_pushes_feed_gets_its_graph_when_the_worker_is_idle(home, qdrant):
    def links():
        answer = httpx.get(f"{qdrant.url}/collections/{qdrant.alias}")
        return answer.json()["result"]["config"]["hnsw_config"]["m"]

    use(home, qdrant, more='[sources.inbox]\nurl = "push:"')
    with Server(home.root) as server:
        server.ended(server.push("a.md", "apple"))
        until(lambda: links() == 16)
        server.ended(server.push("b.md", "berry"))
    assert sum("hnsw_config" in request.body for request in qdrant.sent("update")) == 1


def test_metadata_that_a_server_refuses_or_rounds_stops_nothing(synced, qdrant):
    deep = 1
    for _ in range(130):
        deep = {"a": deep}
    synced.write("a.md.meta.json", {"metadata": {"n": [0.21291890726713458, 2**63 + 1, 2**63 - 1]}})
    synced.write("b.md.meta.json", {"metadata": {"n": 10**399}})
    synced.write("c.md.meta.json", {"metadata": deep})
    assert sorted(failure["path"] for failure in synced.sync(status=1)["failures"]) == ["b.md", "c.md"]
    assert synced.found("apple", "--filter", "n=0.21291890726713458") == ["a.md"]
    assert synced.json("reconcile", "--dry-run", status=None)["altered"] == 0


def test_status_works_while_the_server_is_down(synced, qdrant):
    qdrant.stop()
    assert synced.json("status")["documents"] == 3
    assert "out of reach" in synced.run("sync", status=2).stderr


def test_an_outage_in_a_write_loses_nothing(synced, qdrant):
    synced.write("a.md", "quince")
    qdrant.fail("upsert", times=math.inf, applied=True)
    synced.run("sync", status=2)
    assert synced.found("apple") == ["a.md"] and synced.found("quince") == []
    qdrant.faults.clear()
    synced.sync()
    assert synced.found("quince") == ["a.md"]
    assert_right(synced, qdrant)


def test_rebuild_swaps_with_one_request_and_rollback_catches_up(synced, qdrant):
    first = live(synced)
    qdrant.requests.clear()
    assert use(synced, qdrant, more='[embedding]\nmodel = "other"').json("rebuild")["swapped"]
    assert [request.body for request in qdrant.sent("change_aliases")] == [
        {"actions": [{"create_alias": {"collection_name": live(synced), "alias_name": qdrant.alias}}]}
    ]
    assert qdrant.local.get_collection(qdrant.alias).config.metadata["embedding_model"] == "other"
    (synced.docs / "b.md").unlink()
    synced.sync()
    synced.run("rollback")
    assert live(synced) == first
    assert_right(synced, qdrant)
    use(synced, qdrant, more="[retention]\ngeneration_days = 0").run("gc")
    assert qdrant.names() == [first]


@pytest.mark.parametrize("lost", [False, True])
def test_reconcile_repairs_the_alias(synced, qdrant, lost):
    first = live(synced)
    synced.run("rebuild")
    if lost:
        delete = models.DeleteAliasOperation(delete_alias=models.DeleteAlias(alias_name=qdrant.alias))
        qdrant.local.update_collection_aliases([delete])
    else:
        point_alias(qdrant, first)
    qdrant.requests.clear()
    assert synced.json("reconcile", "--dry-run", status=1)["wrong_alias"] and qdrant.writes() == []
    assert synced.json("reconcile")["repaired"] == 1
    assert_right(synced, qdrant)


@pytest.mark.parametrize(
    ("step", "recovery"), [("update", "sync"), ("change_aliases", "reconcile"), ("change_aliases", "gc")]
)
def test_a_crash_between_the_ledgers_swap_and_the_alias(synced, qdrant, step, recovery):
    first = live(synced)
    second = synced.json("rebuild", "--no-swap")["generation"]
    qdrant.fail(step, 400)
    synced.run("promote", second, status=2)
    assert qdrant.alias_targets() == {qdrant.alias: first} and live(synced) != first
    assert synced.found("apple") == ["a.md"]
    synced.run(recovery)
    assert_right(synced, qdrant)


@pytest.mark.parametrize("recovery", ["sync", "reconcile"])
def test_a_deleted_collection_is_restored_without_embedding(synced, qdrant, recovery):
    before = synced.content()
    qdrant.local.delete_collection(live(synced))
    assert "is gone" in synced.run("search", "apple", status=2).stderr
    synced.run(recovery)
    assert synced.content().keys() == before.keys() and synced.model.embedded == []
    assert_right(synced, qdrant)


def test_reconcile_does_not_take_an_outage_for_a_loss(synced, qdrant):
    qdrant.requests.clear()
    qdrant.fail("scroll", 500, times=math.inf)
    synced.run("reconcile", status=2)
    assert qdrant.writes() == []


@pytest.mark.parametrize("suffix", ["-theirs", ""])
def test_another_apps_alias_or_collection_is_left_alone(home, qdrant, suffix):
    name = qdrant.alias + suffix
    qdrant.local.create_collection(name, models.VectorParams(size=2, distance="Cosine"))
    if suffix:
        point_alias(qdrant, name)
    home.write("a.md", "apple")
    assert_stopped(use(home, qdrant), qdrant, "left untouched", [["reconcile", "--adopt"]])


def test_an_alias_that_another_app_took_is_not_taken_back(synced, qdrant):
    qdrant.local.create_collection(f"{qdrant.alias}-theirs", models.VectorParams(size=2, distance="Cosine"))
    point_alias(qdrant, f"{qdrant.alias}-theirs")
    assert_stopped(synced, qdrant, "not made by Ragline", [["reconcile", "--adopt"], ["rebuild"], ["gc"]])


def test_two_knowledge_bases_share_a_server(synced, qdrant, tmp_path):
    alias = f"{qdrant.alias}-other"
    other = use(Home(tmp_path / "other", synced.model), qdrant, alias, "[retention]\ngeneration_days = 0")
    other.write("plum.md", "plum apple")
    for command in ("sync", "rebuild", "gc"):
        other.run(command)
    assert (synced.found("apple"), other.found("apple")) == (["a.md"], ["plum.md"])
    assert seen_by_apps(qdrant, alias) == ["plum.md"] and len(qdrant.names()) == 2
    assert_right(synced, qdrant)


def test_a_lost_ledger_is_stopped_until_it_adopts(synced, qdrant):
    synced.run("rebuild")
    (synced.docs / "b.md").unlink()
    new = twin(synced, qdrant, "new")
    assert_stopped(new, qdrant, "reconcile --adopt", [["search", "apple"], ["rebuild"], ["reconcile"]])
    assert new.json("reconcile", "--adopt")["orphaned"] == 1
    assert live(new) == live(synced) and new.found("apple berry") == ["a.md"]
    assert_right(new, qdrant)
    assert_stopped(synced, qdrant, "another ledger")


def test_adoption_does_not_empty_the_index(synced, qdrant, tmp_path):
    for number in range(12):
        synced.write(f"{number}.md", prose(number, 1))
    synced.sync()
    empty = use(Home(tmp_path / "empty", synced.model), qdrant)
    assert empty.json("reconcile", "--adopt", status=1)["held_deletions"] == 15
    assert len(seen_by_apps(qdrant)) == 15 and empty.found("apple") == []
    empty.run("reconcile", "--allow-mass-delete")
    assert seen_by_apps(qdrant) == []


def test_another_model_cannot_adopt(synced, qdrant):
    new = use(twin(synced, qdrant, "new"), qdrant, more='[embedding]\nmodel = "other"')
    assert_stopped(new, qdrant, "another ledger", [["reconcile", "--adopt"]])


@pytest.mark.parametrize("rebuilt", [False, True])
def test_an_older_backup_is_stopped_until_it_adopts(synced, qdrant, rebuilt):
    restored = backup(synced, qdrant)
    if rebuilt:
        synced.run("rebuild")
    for number in range(12):
        synced.write(f"{number}.md", prose(number, 1))
    for word in ("pear", "plum", "quince"):
        synced.write("a.md", word)
        synced.sync()
    (synced.docs / "b.md").unlink()
    synced.sync()
    assert_stopped(restored, qdrant, "a newer copy of this ledger")
    report = restored.json("reconcile", "--adopt")
    assert any(live(synced) in notice for notice in report["notices"]) == rebuilt
    assert restored.found("apple berry") == [] and restored.found("quince") == ["a.md"]
    assert_right(restored, qdrant)
    assert_stopped(synced, qdrant, "another ledger")


def test_many_batches_write_two_marks_and_a_backup_from_among_them_is_stopped(synced, qdrant, monkeypatch):
    def write(*arguments):
        written = write_batch(*arguments)
        if len(qdrant.sent("upsert")) == 11:
            synced.run("backup", copy)
        return written

    restored, write_batch = backup(synced, qdrant), converge.write
    copy = restored.root / ".ragline" / "ledger.db"
    copy.unlink()
    monkeypatch.setattr(converge, "_BATCH_DOCUMENTS", 1)
    monkeypatch.setattr(converge, "write", write)
    for number in range(12):
        synced.write(f"{number}.md", prose(number, 1))
    qdrant.requests.clear()
    synced.sync()
    assert (len(qdrant.sent("upsert")), len(qdrant.sent("update"))) == (12, 2)
    assert_stopped(restored, qdrant, "a newer copy of this ledger")


def test_an_older_server_is_refused(home, stand_in):
    home.write("a.md", "apple")
    use(home, stand_in).sync()
    stand_in.version = "1.18.2"
    assert_stopped(home, stand_in, "needs 1.19 or later")


def test_adoption_does_not_bring_back_what_was_deleted_since_the_backup(synced, qdrant):
    restored = backup(synced, qdrant)
    (synced.docs / "b.md").unlink()
    synced.sync()
    qdrant.requests.clear()
    restored.run("reconcile", "--adopt")
    assert qdrant.sent("upsert") == []
    assert_right(restored, qdrant)


def test_moving_from_embedded_to_a_server_embeds_nothing(home, qdrant):
    home.write("a.md", "apple")
    home.sync()
    before = home.content()
    home.model.embedded.clear()
    use(home, qdrant).run("reconcile", "--adopt")
    assert home.model.embedded == [] and home.content().keys() == before.keys()
    assert home.found("apple") == ["a.md"]
    assert_right(home, qdrant)
    home.write("a.md", "quince")
    home.sync()
    home.configure()
    home.run("reconcile", "--adopt")
    assert home.found("apple") == [] and home.found("quince") == ["a.md"]
    home.assert_equals_a_fresh_build()
    home.write("a.md", "plum")
    home.sync()
    use(home, qdrant).run("reconcile", "--adopt")
    assert [point.payload["text"] for point in home.points()] == ["plum"]
