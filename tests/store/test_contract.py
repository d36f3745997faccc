"""What every Store does. RAGLINE_TEST_QDRANT_URL (and RAGLINE_TEST_QDRANT_API_KEY) adds a real server."""

import math
import os
import secrets
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from ragline.pipeline.store import Query, Where
from ragline.pipeline.store.edge.store import EdgeStore
from ragline.pipeline.store.server.store import ServerStore
from ragline.schemas.config import QdrantSettings
from ragline.schemas.errors import CollectionLost
from ragline.schemas.ledger import OwnerMark
from tests.store.points import EMBEDDING, MARK, id_of, point, scroll

URL, KEY = os.environ.get("RAGLINE_TEST_QDRANT_URL"), os.environ.get("RAGLINE_TEST_QDRANT_API_KEY")
SERVERS = ["local", "server"] if URL else ["local"]
ALL = Where()


@pytest.fixture(params=["edge", *SERVERS])
def open_store(request, tmp_path):
    alias, opened = f"ragline-test-{secrets.token_hex(4)}", []

    def open_store(number):
        if request.param == "edge":
            opened.append(EdgeStore(tmp_path / str(number), EMBEDDING))
        else:
            url, key = (URL, KEY) if request.param == "server" else (stand_in.url, None)
            settings = QdrantSettings(alias=alias, url=url, api_key=key)
            opened.append(ServerStore(settings, f"{alias}-{number}", EMBEDDING))
        return opened[-1]

    stand_in = request.getfixturevalue("stand_in") if request.param == "local" else None
    yield open_store
    for store in opened:
        store.drop()
        store.close()


@pytest.fixture
def store(open_store):
    store = open_store(1)
    store.create(MARK)
    return store


def ids(store):
    return [stored.id for stored in scroll(store)]


def test_a_collection_exists_from_create_to_drop(open_store):
    store = open_store(1)
    assert not store.exists()
    store.create(MARK)
    store.upsert([point(1)])
    store.create(MARK)
    assert store.exists() and ids(store) == []
    store.drop()
    store.drop()
    assert not store.exists()
    with pytest.raises(CollectionLost):
        store.page(None)
    with pytest.raises(CollectionLost):
        store.search([Query([1.0, 0.0], ALL, ALL, 1)])


def test_points_come_back_as_written(store, open_store):
    points = [
        point(
            1, bm25={2**32 - 1: 0.5, 3: 2.0}, text="nghỉ phép 退款", page=None, metadata={"a": [1, 2.5, {}]}
        ),
        point(2, (0.0, 1.0), bm25={}, acl=[]),
    ]
    store.upsert([point(1, stale=True)])
    store.upsert(points)
    store.upsert(points)
    store.optimise()
    store.scrub()
    store.close()
    assert list(scroll(open_store(1))) == points


def test_pages_hold_every_point_once_in_order(store):
    store.upsert([point(number) for number in reversed(range(620))])
    assert store.page(None)[1] is not None
    assert ids(store) == [id_of(number) for number in range(620)]
    assert store.page(id_of(618)) == ([point(618), point(619)], None)


def test_delete_takes_only_the_ids_given(store):
    store.upsert([point(1), point(2)])
    store.upsert([])
    store.delete([])
    store.delete([id_of(1), id_of(9), "7"])
    assert ids(store) == [id_of(2)]


@pytest.mark.parametrize("bad", [point(2, (math.nan, 0)), point(2, (1.0,)), point(2, bm25={1: math.inf})])
def test_a_bad_vector_is_refused_before_any_write(store, bad):
    with pytest.raises(ValueError, match=bad.id):
        store.upsert([point(1), bad])
    assert ids(store) == []


def test_queries_are_answered_in_order_best_first(store):
    store.upsert([point(1, (1.0, 0.0), {1: 1.0}, n=1), point(2, (3.0, 4.0), {2: 1.0}, n=2)])
    dense, sparse, one = store.search(
        [Query([0.0, 1.0], ALL, ALL, 5), Query({1: 1.0}, ALL, ALL, 5), Query([1.0, 0.0], ALL, ALL, 1)]
    )
    assert [(hit.payload["n"], round(hit.score, 3)) for hit in dense] == [(2, 0.8), (1, 0)]
    assert [hit.id for hit in sparse] == [hit.id for hit in one] == [id_of(1)]
    assert store.search([]) == []


def test_filters(store):
    store.upsert(
        [
            point(1, tenant="a", acl=["x", "y"], modified="2024-01-01T00:00:00Z"),
            point(2, tenant="a", acl=[], modified="2025-01-01T00:00:00Z"),
            point(3, tenant="b", acl=["y"], modified=None),
        ]
    )
    for where, numbers in [
        (Where([("acl", ["y", "z"])]), [1, 3]),
        (Where([("tenant", ["a"]), ("acl", ["y"])]), [1]),
        (Where([("acl", [])]), []),
        (Where(must_not=[("tenant", ["a"])]), [3]),
        (Where(must_not=[("tenant", [])]), [1, 2, 3]),
        (Where(periods=[("modified", "2024-01-01T00:00:00Z", "2025-01-01T00:00:00Z")]), [1]),
        (Where(periods=[("modified", "2024-06-01T00:00:00+07:00", None)]), [2]),
    ]:
        for hits in store.search([Query([1.0, 0.0], where, ALL, 9), Query({1: 1.0}, where, ALL, 9)]):
            assert sorted(hit.id for hit in hits) == [id_of(number) for number in numbers], where


def test_idf_counts_only_the_living_points_of_the_corpus(store):
    store.upsert([point(1, tenant="a"), point(2, bm25={2: 1.0}, tenant="a")])
    store.upsert([point(number, tenant="ab"[number % 2]) for number in range(10, 20)])
    store.delete([id_of(number) for number in range(10, 20, 2)])
    ours = Where([("tenant", ["a"])])
    [[hit]] = store.search([Query({1: 1.0}, ours, ours, 9)])
    assert hit.score == pytest.approx(math.log(2), abs=1e-4)


@pytest.mark.parametrize("open_store", SERVERS, indirect=True)
def test_the_alias_moves_and_marks_cover_both_collections(store, open_store):
    assert (store.aliased(), store.marks()) == (None, [MARK])
    store.take_alias()
    store.mark(OwnerMark("ours", 5))
    second = open_store(2)
    assert second.marks() == [OwnerMark("ours", 5)]
    second.create(OwnerMark("ours", 6))
    assert sorted(second.marks()) == [OwnerMark("ours", 5), OwnerMark("ours", 6)]
    second.take_alias()
    assert store.aliased() == (second.location, EMBEDDING.id)
    second.drop()
    assert store.aliased() is None and store.exists()


def test_a_point_counts_once_until_it_is_deleted(store):
    store.upsert([point(1), point(2), point(3)])
    store.upsert([point(1)])
    store.delete([id_of(2)])
    assert store.count() == 2
    store.drop()
    with pytest.raises(CollectionLost):
        store.count()


def test_closing_it_fails_no_call_in_another_thread(store):
    def use(number):
        store.upsert([point(number)])
        return store.search([Query(None, Where(ids=[id_of(number)]), ALL, 1)])[0][0].id

    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(use, number) for number in range(6)]
        while wait(calls, timeout=0.002).not_done:
            store.close()
    assert [call.result() for call in calls] == [id_of(number) for number in range(6)]
