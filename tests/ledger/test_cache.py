"""gc and purge follow the cache's keys, whatever stages made them."""

import time
from dataclasses import replace

import pytest

from ragline.pipeline.ledger import cache, documents, erasure, placements, texts
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.schemas.access import Labels
from ragline.schemas.config import LedgerSettings
from ragline.schemas.ledger import DocumentRow, Placement


@pytest.fixture
def db(tmp_path):
    ledger = Ledger(LedgerSettings(), tmp_path, create=False)
    with ledger.begin() as db:
        yield db
    ledger.close()


def index(db, path, key):
    """Commits a document as a sync does, and returns its row."""
    new = DocumentRow.new("docs", path)
    before = documents.by_id(db, [new.id]).get(new.id, new)
    row = replace(before.indexed(Labels(tenant="default"), key), parse_key=key, sketch=b"sketch")
    placement = Placement(row.id, row.points_key, row.version, key)
    cache.save_blobs(db, dict.fromkeys(cache.lineage(key), b""))
    cache.hold(db, [placement])
    placements.save(db, 1, [placement])
    return documents.commit(db, [(before, row)])[0]


def delete(db, row):
    documents.commit(db, [(row, row.deleted())])
    placements.save(db, 1, [Placement(row.id)])


def test_lineage():
    assert cache.lineage("P") == ["P"]
    assert cache.lineage("P/E/X") == ["P", "P/E", "P/E/X"]


def test_gc_keeps_all_that_an_entry_in_use_was_made_from(db):
    start = time.time() - 1
    index(db, "a.md", "P/old/X")
    row = index(db, "a.md", "P/new/X")
    assert sorted(erasure.blobs_unused_since(db, time.time())) == ["P/old", "P/old/X"]
    delete(db, row)
    assert erasure.blobs_unused_since(db, start) == []
    assert len(erasure.blobs_unused_since(db, time.time())) == 5


def test_purge_reaches_the_whole_lineage_but_spares_what_a_copy_uses(db):
    first, copy, _ = index(db, "a.md", "P/E/X"), index(db, "b.md", "P/F"), index(db, "c.md", "Q/E")
    cache.save_blobs(db, {"P/unplaced": b"", "Q/unplaced": b""})
    delete(db, first)
    assert erasure.related(db, [first.id]) == [copy.id]
    assert sorted(erasure.blobs_of(db, [first.id])) == ["P/E", "P/E/X"]
    delete(db, copy)
    assert sorted(erasure.blobs_of(db, [first.id])) == ["P", "P/E", "P/E/X", "P/F", "P/unplaced"]


def test_the_check_for_copies_sees_plain_parses(db):
    index(db, "a.md", "P/E")
    row = index(db, "a.md", "P/F")
    assert documents.known(db, "docs")["a.md"].parse_key == "P/F"
    assert [(text.parse_key, text.current) for text in texts.sketches(db, "docs")] == [("P", True)]
    index(db, "a.md", "Q/F")
    found = texts.load(db, [(text.id, text.parse_key) for text in texts.sketches(db, "docs")])
    assert [(text.id, text.parse_key) for text in found] == [(row.id, "Q"), (row.id, "P")]
