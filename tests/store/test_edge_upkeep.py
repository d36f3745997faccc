"""Upkeep of the embedded store, on real shards with a low threshold."""

import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ragline.pipeline.converge.points import checksum
from ragline.pipeline.store import Query, Where
from ragline.pipeline.store.edge import shard_files, upkeep
from ragline.pipeline.store.edge.shard import Shard
from ragline.pipeline.store.edge.store import EdgeStore
from ragline.pipeline.store.edge.upkeep import Upkeep
from tests.store.points import EMBEDDING, MARK, id_of, point, scroll

ALL, COUNT = Where(), 300


def some(numbers, **payload):
    return [
        point(n, (1.0, n / 100), {n % 7: 1 + n / 100, 9: 1.0}, tenant=f"t{n % 50}", **payload)
        for n in numbers
    ]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shard"


@pytest.fixture
def other(folder):
    """It shares nothing with `store` but files, as another process would."""
    store = EdgeStore(folder, EMBEDDING)
    yield store
    store.close()


@pytest.fixture
def store(folder, monkeypatch):
    monkeypatch.setattr(upkeep, "LEAST_CHANGES", 200)
    store = EdgeStore(folder, EMBEDDING)
    store.create(MARK)
    store.upsert(some(range(COUNT)))
    yield store
    store.close()


def optimised(folder):
    return any(folder.glob("segments/*/vector_index-dense/*"))


def copy_left(folder):
    return Upkeep(Shard(folder)).folder.exists()


def payloads(store):
    return {stored.id: stored.payload for stored in scroll(store)}


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_upkeep_changes_no_point_and_no_score(store, folder):
    def state():
        tenant = Where([("tenant", ["t3"])])
        queries = [
            Query(v, where, where, 5) for v in ([1.0, -1.0], {3: 1.0, 9: 1.0}) for where in (ALL, tenant)
        ]
        hits = [[round(hit.score, 5) for hit in hits] for hits in store.search(queries)]
        return hits, list(map(checksum, scroll(store)))

    store.delete([id_of(n) for n in range(100, 150)])
    before = state()
    store.optimise()
    assert optimised(folder) and not copy_left(folder) and state() == before
    assert shard_files.used_bytes(folder) < 20 * 2**20


def test_the_shard_stays_closed_when_nothing_is_due(store, monkeypatch):
    store.optimise()
    store.upsert(some(range(199)))
    store.close()
    loads = []
    monkeypatch.setattr(Shard, "opened", lambda self: loads.append(self))
    store.optimise()
    assert not loads


def test_deletions_make_it_due(store, folder):
    store.optimise()
    assert not upkeep.due(folder)
    store.delete([id_of(n) for n in range(200)])
    assert upkeep.due(folder)


def test_a_shard_that_lost_its_tally_is_optimised_after_the_next_write(store, folder):
    (folder / "ragline_tally").unlink()
    store.upsert(some([0]))
    store.optimise()
    assert optimised(folder)


def test_writes_and_searches_go_on_and_nothing_is_lost(store, other, folder):
    expected, chance, rounds = payloads(store), random.Random(0), 0
    with ThreadPoolExecutor() as pool:
        upkeep = pool.submit(store.optimise)
        while not upkeep.done():
            rounds += 1
            writer, (new, gone) = (store, other)[rounds // 2 % 2], chance.sample(range(2 * COUNT), 2)
            writer.upsert([written := some([new], round=rounds)[0]])
            writer.delete([id_of(gone)])
            expected[written.id] = written.payload
            expected.pop(id_of(gone), None)
            assert len(writer.search([Query([1.0, 0.0], ALL, ALL, 1000)])[0]) == len(expected)
            time.sleep(0.1)
        upkeep.result()
    assert rounds > 1 and optimised(folder) and payloads(other) == expected


def test_writes_during_the_copy_and_after_the_swap_count(store, other, folder, monkeypatch):
    def mirror_and_write(source, target, since=0):
        mirror(source, target, since)
        if source == folder and not since:
            other.upsert(some(range(250, 350), new=True))
            other.delete([id_of(0)])

    mirror = shard_files.mirror
    monkeypatch.setattr(shard_files, "mirror", mirror_and_write)
    store.optimise()
    store.upsert(some([349], new=False))
    store.delete([id_of(1)])
    expected = some(range(2, 250)) + some(range(250, 349), new=True) + some([349], new=False)
    assert optimised(folder) and payloads(other) == {stored.id: stored.payload for stored in expected}


def test_the_graph_finds_what_exact_search_does_for_a_narrow_reader(folder, monkeypatch):
    def vector():
        return [chance.gauss(0, 1) for _ in range(16)]

    def found():
        return {(n, hit.id) for n, hits in enumerate(store.search(queries)) for hit in hits}

    chance, store = random.Random(0), EdgeStore(folder, EMBEDDING.model_copy(update={"dimension": 16}))
    store.create(MARK)
    store.upsert([point(n, vector(), acl=[f"group{n % 16}"]) for n in range(4000)])
    queries = [Query(vector(), Where([("acl", ["group1"])]), ALL, 10) for _ in range(20)]
    exact = found()
    store.close()
    monkeypatch.setattr(upkeep, "_EXACT_POINTS", 160)
    upkeep.optimise_in_place(folder, 16)
    assert optimised(folder) and len(found() & exact) >= 0.9 * len(exact) == 180
    store.close()


@pytest.mark.parametrize("action", ["scrub", "create", "drop"])
def test_a_purge_drop_or_new_shard_cancels_it(store, other, folder, action, caplog):
    def secrets():
        files = (path for path in folder.parent.rglob("*") if path.is_file() and path.stat().st_blocks)
        return [path for path in files if b"zanzibar" in path.open("rb").read(2**20)]

    store.upsert([point(999, text="zanzibar")])
    assert secrets()
    with ThreadPoolExecutor() as pool:
        upkeep = pool.submit(store.optimise)
        wait_for((Upkeep(Shard(folder)).folder / "log").exists)
        other.delete([id_of(999)])
        other.create(MARK) if action == "create" else getattr(other, action)()
        assert not copy_left(folder) and not secrets()
        upkeep.result()
    assert "not optimised" not in caplog.text and store.exists() == (action != "drop")
    if action != "drop":
        assert len(payloads(store)) == (COUNT if action == "scrub" else 0)


KILLED = """
import os, sys
from pathlib import Path
from ragline.pipeline.store.edge import upkeep
from ragline.pipeline.store.edge.store import EdgeStore
from tests.store.points import EMBEDDING

folder, moment, rename = Path(sys.argv[1]), sys.argv[2], Path.rename
def die(*_): os.kill(os.getpid(), 9)
if moment == "child":
    upkeep.time.sleep = die
else:
    Path.rename = lambda old, new: rename(old, new) and old.name == moment and die()
upkeep.LEAST_CHANGES = 200
EdgeStore(folder, EMBEDDING).optimise()
"""


@pytest.mark.parametrize("moment", ["child", "shard", "copy"])
def test_a_kill_leaves_a_whole_shard_and_the_next_run_clears_up(store, folder, moment):
    def claimable():
        with Upkeep(Shard(folder)).claim() as claim:
            return claim is not None

    before = payloads(store)
    store.close()
    run = subprocess.run([sys.executable, "-c", KILLED, folder, moment], cwd=Path(__file__).parents[2])
    assert run.returncode == -signal.SIGKILL and copy_left(folder)
    wait_for(claimable)  # The child holds the claim for as long as it lives.
    assert moment != "child" or not optimised(Upkeep(Shard(folder)).copy)
    assert store.exists() and payloads(store) == before
    store.optimise()
    assert optimised(folder) and not copy_left(folder) and payloads(store) == before


def test_it_is_skipped_while_another_does_it_or_the_disk_is_short(store, folder, monkeypatch, caplog):
    with Upkeep(Shard(folder)).claim():
        store.optimise()
    usage = shutil.disk_usage(folder)._replace(free=100 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    store.optimise()
    assert not optimised(folder) and upkeep.due(folder) and "free disk" in caplog.text


def test_a_failed_child_is_reported_and_not_tried_at_every_sync(store, folder, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    store.optimise()
    assert "was not optimised" in caplog.text and not upkeep.due(folder)
    assert not copy_left(folder) and len(payloads(store)) == COUNT
