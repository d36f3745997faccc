"""Searches with many candidates rank by id first, and read each payload once."""

import pytest

from ragline.pipeline.search import candidates
from ragline.pipeline.store.edge.store import EdgeStore
from tests.kit import prose

PHRASINGS = [word for n in range(8) for word in ("--phrasing", prose(100 + n, 1))]


@pytest.fixture
def filled(home):
    home.configure('[[sources.docs.rules]]\nglob = "1*"\nacl = ["hr"]')
    for n in range(20):
        home.write(f"{n}.md", prose(n, 6))
    home.sync()
    return home


def test_a_deep_search_reads_each_payload_once_and_finds_the_same(filled, monkeypatch):
    arguments = (prose(99, 1), *PHRASINGS, "--top-k", 1000)
    with monkeypatch.context() as patch:
        patch.setattr(candidates, "_PAYLOADS_PER_REQUEST", 10**9)
        expected = filled.hits(*arguments)
    search, read = EdgeStore.search, []

    def recording(store, queries):
        rankings = search(store, queries)
        read.append([found.id for ranking in rankings for found in ranking if found.payload])
        return rankings

    monkeypatch.setattr(EdgeStore, "search", recording)
    monkeypatch.setattr(candidates, "_PAYLOADS_PER_REQUEST", 7)
    assert filled.hits(*arguments) == expected
    assert {hit["path"] for hit in expected} == {f"{n}.md" for n in (0, *range(2, 10))}
    ids = [id for request in read for id in request]
    assert max(map(len, read)) == 7
    assert max(map(ids.count, ids)) == 2  # Once as a candidate, and once in the search for a hit's copies.


def test_a_document_that_changes_before_its_payloads_are_read_is_still_found(filled, monkeypatch):
    filled.write("a.md", "The okapi is shy.")
    filled.sync()
    read_points = candidates._read_points

    def edit_first(*arguments):
        monkeypatch.setattr(candidates, "_read_points", read_points)
        filled.write("a.md", "The okapi is bold now.")
        filled.sync()
        return read_points(*arguments)

    monkeypatch.setattr(candidates, "_read_points", edit_first)
    hits = filled.hits("okapi", "--mode", "bm25", "--top-k", 1000)
    assert [hit["text"] for hit in hits] == ["The okapi is bold now."]
