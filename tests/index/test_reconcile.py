import os
import shutil
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace

import pytest
import qdrant_edge as edge
from qdrant_client.models import PointStruct

from ragline.pipeline.sources.folder import Folder
from ragline.pipeline.store import Point
from ragline.pipeline.store.edge import store as edge_store
from tests.kit import Home, embedded_only, prose

KINDS = ("missing", "orphaned", "altered", "stale_documents")


def drift(report):
    return {kind: report[kind] for kind in KINDS if report[kind]}


@pytest.fixture(autouse=True)
def indexed(home, monkeypatch):
    monkeypatch.setattr(edge_store, "PAGE", 7)  # So that documents span pages.
    for n in range(6):
        home.write(
            f"{n}.md", f"---\nratio: 0.1\nbig: {10**25}\nmore: {{b: 1.0, a: [2]}}\n---\n{prose(n, 20)}"
        )
    home.sync()


def check_repairs(home, expected, whole):
    assert drift(home.json("reconcile", "--dry-run", status=1)) == expected
    report = home.json("reconcile")
    assert (drift(report), report["repaired"]) == (expected, sum(expected.values()))
    assert report["chunks"]["embedded"] == 0 and home.content() == whole
    assert drift(home.json("reconcile", "--dry-run")) == {}
    return report


def test_missing_points_are_restored_and_other_documents_left_alone(home):
    whole, points = home.content(), home.points()
    with home.store() as store:
        store.delete([points[0].id, points[-1].id])
    report = check_repairs(home, {"missing": 2}, whole)
    paths = {points[0].payload["path"], points[-1].payload["path"]}
    assert report["chunks"]["reused"] == sum(point.payload["path"] in paths for point in points)


@pytest.mark.parametrize(
    "alter",
    [
        lambda point: replace(point, dense=point.dense[::-1]),
        lambda point: replace(point, bm25={1: 1.0}),
        lambda point: replace(point, payload=point.payload | {"text": "forged"}),
        lambda point: replace(point, payload=point.payload | {"acl": []}),
        lambda point: replace(point, payload={}),
    ],
)
def test_an_altered_point_is_written_again(home, alter):
    whole, point = home.content(), home.points()[9]
    with home.store() as store:
        store.upsert([alter(point)])
    check_repairs(home, {"altered": 1}, whole)


@pytest.mark.parametrize("name", ["dense", "bm25"])
def test_a_missing_vector_is_written_again(home, name):
    whole, point = home.content(), home.points()[3]
    with home.store() as store:
        if home.qdrant:
            store._client.delete_vectors(store.location, [name], [point.id])
        else:
            store._update(edge.UpdateOperation.delete_vectors([point.id], [name]), [point.id])
    check_repairs(home, {"altered": 1}, whole)


def test_orphans_are_hidden_and_then_deleted(home):
    whole, point = home.content(), home.points()[0]
    with home.store() as store:
        ids = [str(uuid.uuid4()), f"{point.id[:-4]}ffff"]
        store.upsert([Point(id, point.dense, point.bm25, {"tenant": "default"}) for id in ids])
        if home.qdrant:
            store._client.upsert(store.location, [PointStruct(id=n, vector={}) for n in range(9)])
        else:
            store._update(edge.UpdateOperation.upsert_points([edge.Point(n, {}, {}) for n in range(9)]), [])
    assert home.hits(point.payload["text"])[0]["chunk_id"] == point.id
    check_repairs(home, {"orphaned": 11}, whole)


def test_the_brake_covers_orphans(home):
    points = home.points()
    with home.store() as store:
        store.upsert([replace(point, id=str(uuid.uuid4())) for point in points * 2])
    assert home.json("reconcile", status=1)["held_deletions"] == 2 * len(points)
    assert len(home.points()) == 3 * len(points)
    home.json("reconcile", "--allow-mass-delete")
    assert home.points() == points


def test_a_change_that_the_listing_hides_is_found(home, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.sources.folder._SETTLED_NS", 0)
    home.sync()
    with home.open() as kb:
        listing = Folder(kb.config.sources["docs"], own=[]).list()
    monkeypatch.setattr(Folder, "list", lambda self, paths: listing)
    home.write("0.md", "changed unseen")
    assert home.sync()["documents"]["updated"] == 0
    assert drift(home.json("reconcile")) == {"stale_documents": 1}
    assert home.found("unseen") == ["0.md"]


@pytest.mark.parametrize("damage", ["deleted", "unopenable"])
def test_a_lost_collection_is_restored_with_no_source_and_no_model(home, model, damage):
    whole = home.content()
    if damage == "deleted" or home.qdrant:
        home.lose_qdrant()
    else:
        for file in (home.root / ".ragline/qdrant").rglob("*.json"):
            file.write_text("damaged")
    shutil.rmtree(home.docs)
    model.before_embedding = pytest.fail
    report = home.json("reconcile", status=1)  # For the missing source.
    assert (report["missing"], report["repaired"] - report["wrong_alias"]) == (len(whole), len(whole))
    assert home.content() == whole


@embedded_only
def test_a_backup_restores_all_on_an_empty_machine(home, model, tmp_path):
    whole, hits = home.content(), home.hits("balo")
    home.run("backup", tmp_path / "copy.db")
    home.run("backup", tmp_path / "copy.db")
    with closing(sqlite3.connect(tmp_path / "app.db")) as other:
        other.execute("CREATE TABLE customers (name)")
    for precious in [home.config, tmp_path / "app.db", home.root / ".ragline/ledger.db"]:
        home.run("backup", precious, status=2)
    shutil.rmtree(home.root)

    new = Home(tmp_path / "new machine", model)
    (new.root / ".ragline").mkdir()
    os.rename(tmp_path / "copy.db", new.root / ".ragline/ledger.db")
    model.before_embedding = pytest.fail
    new.json("reconcile", status=1)  # Its source is empty, so the brake holds.
    assert (new.content(), new.hits("balo")) == (whole, hits)
