"""The embedded index when its files, its disk or another process let it down."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ragline.pipeline.converge.generations import check_ready, require_live
from ragline.pipeline.store.edge import store, upkeep
from ragline.pipeline.store.edge.shard import Shard
from ragline.pipeline.system import locks
from ragline.schemas.errors import CollectionLost, TransientError
from tests.kit import prose


@pytest.fixture(autouse=True)
def shard(home):
    home.write("a.md", f"apple {prose(1, 40)}")
    home.sync()
    return home.root / ".ragline/qdrant/ragline-1"


@pytest.mark.parametrize("half", [0, 1])
def test_reconcile_finds_and_repairs_a_damaged_inverted_index(home, shard, half):
    upkeep.optimise_in_place(shard, 64)
    home.run("reconcile", "--dry-run")
    [file] = shard.rglob("inverted_index.dat")
    size = file.stat().st_size // 2
    with file.open("r+b") as stream:
        stream.seek(half * size)
        stream.write(bytes(size))
    assert home.json("reconcile", "--dry-run", status=1)["missing"] > 0
    assert home.json("reconcile")["chunks"]["embedded"] == 0
    home.run("reconcile", "--dry-run")
    assert home.found("apple") == ["a.md"]


@pytest.mark.parametrize("whole_folder", [False, True])
def test_an_open_shard_notices_that_it_was_deleted_and_takes_up_its_successor(home, shard, whole_folder):
    with home.open() as kb:
        store, points = kb.store(require_live(kb)), home.points()
        check_ready(kb)
        shutil.rmtree(shard.parent if whole_folder else shard)
        for use in (store.count, lambda: check_ready(kb), lambda: store.upsert(points)):
            with pytest.raises(CollectionLost, match="is gone"):
                use()
        home.write("b.md", "berry")
        home.sync()
        assert store.count() == len(points) + 1


def test_searches_need_no_free_disk(home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert home.found("apple") == ["a.md"]
    with home.open() as kb:
        check_ready(kb)
        with pytest.raises(TransientError, match="is full"):
            kb.store(require_live(kb)).upsert(home.points())


def test_searches_and_readiness_give_up_on_a_shard_that_stays_locked(home, shard, monkeypatch):
    monkeypatch.setattr(store, "SEARCH_PATIENCE", 0.05)
    with home.open() as kb, ThreadPoolExecutor() as pool:
        with locks.locked(shard):
            assert "not suspended" in home.run("search", "apple", status=2).stderr
            writer = pool.submit(kb.store(require_live(kb)).delete, ["1"])  # It waits much longer.
            for _ in range(2):
                with pytest.raises(TransientError, match="not suspended"):
                    check_ready(kb)
        writer.result()
        check_ready(kb)


def test_a_write_lock_that_stays_busy_is_a_transient_error(home, monkeypatch):
    monkeypatch.setattr(locks, "_PATIENCE", 0.01)
    with home.open() as one, home.open() as other, one.ledger.writing(), pytest.raises(TransientError):
        other.ledger.writing().__enter__()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_not_taken_for_damage(shard, code):
    with pytest.raises(TransientError, match="is full"), Shard(shard).explained():
        raise Exception(f"Service runtime error: {os.strerror(code)}")
