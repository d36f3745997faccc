"""The promises hold when real processes are killed, and when they work side by side."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from ragline.pipeline.search import search
from ragline.schemas.access import Reader
from ragline.schemas.search import SearchRequest
from tests.promises.crashes import OPERATIONS, Crashes
from tests.promises.processes import Command
from tests.promises.world import RECIPES, World, whole_version


@pytest.fixture
def world(tmp_path, model, new_ledger, qdrant):
    world = World(tmp_path / "home", model, new_ledger(), qdrant)
    for text in range(40):
        world.edit(f"{text}.md", text)
    yield world
    world.lose_qdrant()


def assert_right(world):
    world.expect(world.after_sync())
    world.assert_equals_a_fresh_build()
    world.run("reconcile", "--dry-run")


def test_a_kill_loses_doubles_and_leaks_nothing(tmp_path, model, new_ledger, qdrant):
    crashes = Crashes(tmp_path / "home", model, new_ledger(), qdrant, seed=1)
    stages = [crashes.round(operation) for operation in OPERATIONS]
    crashes.world.lose_qdrant()
    assert any(stages)


def test_two_first_syncs_at_once_and_two_later_ones(world):
    for turn in (1, 2):
        for command in [Command(world, "sync", delay=0.1) for _ in range(2)]:
            command.finish()
        assert_right(world)
        world.delete(f"{turn}.md")
        for text in range(10, 30):
            world.edit(f"{text}.md", 100 * turn + text)


def test_a_slow_sync_that_a_rebuild_overtakes(world):
    Command(world, "sync").finish()
    world.set_recipe(RECIPES[1])
    world.delete("0.md")
    world.set_sidecar("1.md", ("ann",))
    world.edit("2.md", 200)
    sync = Command(world, "sync", delay=1)
    sync.wait_for("embed")
    Command(world, "rebuild").finish()
    sync.finish()
    assert_right(world)
    assert world.live == RECIPES[1]


def test_searches_and_edits_all_through_a_rebuild_to_another_model(world):
    def keep_searching():
        count = 0
        with world.open() as kb:
            while not over.is_set():
                hits = search(kb, SearchRequest(query="every", top_k=1000), Reader()).hits
                assert {hit.path for hit in hits} == world.files.keys()
                for path in world.files:
                    whole_version(path, " ".join(hit.parent_text for hit in hits if hit.path == path))
                # The other model's vector for this text would not find it.
                nearest = search(kb, SearchRequest(query=anchor, mode="dense"), Reader()).hits
                assert anchor in nearest[0].text
                count += 1
        return count

    Command(world, "sync").finish()
    anchor = world.hits("mark999x0", "--mode", "bm25")[0]["text"]
    world.set_recipe(RECIPES[1])
    over, edits = Event(), 0
    with ThreadPoolExecutor(1) as pool:
        searches = pool.submit(keep_searching)
        try:
            rebuild = Command(world, "rebuild", delay=0.5)
            while rebuild.process.is_alive():
                world.edit(f"{edits % 40}.md", 100 + edits)
                Command(world, "sync").finish()
                edits += 1
            rebuild.finish()
        finally:
            over.set()
    assert searches.result() > 1 and edits > 1
    assert_right(world)
    assert world.live == RECIPES[1]
