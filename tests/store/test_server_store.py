"""What ServerStore sends, and what it makes of failures."""

import base64
import math
import subprocess
import sys
import time
import traceback
from unittest.mock import Mock

import pytest
from qdrant_client import models

from ragline.pipeline.store import Query, Where
from ragline.pipeline.store.server.store import ServerStore
from ragline.schemas.config import QdrantSettings
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.payload import INDEXED_FIELDS
from tests.kit import ROOT
from tests.store.points import EMBEDDING, MARK, id_of, point, scroll
from tests.store.stand_in import LARGEST_REQUEST

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning")


def open_store(qdrant, embedding=EMBEDDING, **settings):
    return ServerStore(QdrantSettings(**{"url": qdrant.url} | settings), "ragline-1", embedding)


def written(status):
    return {"result": {"operation_id": 1, "status": status}, "status": "ok", "time": 0}


@pytest.fixture
def qdrant(stand_in):
    return stand_in


@pytest.fixture
def store(qdrant):
    store = open_store(qdrant)
    store.create(MARK)
    return store


def test_the_client_is_not_imported_before_a_request():
    code = "import sys, ragline.pipeline.store.server.store; sys.exit('qdrant_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_new_collection_follows_the_settings(qdrant):
    qdrant.api_key = "key"
    open_store(qdrant, api_key="key\n", shards=3, replicas=2, quantisation="scalar").create(MARK)
    [body] = [request.body for request in qdrant.sent("create")]
    assert (body["shard_number"], body["replication_factor"], body["on_disk_payload"]) == (3, 2, True)
    assert body["quantization_config"] == {"scalar": {"type": "int8"}}
    assert (body["hnsw_config"], body["sparse_vectors"]) == ({"m": 0}, {"bm25": {"modifier": "idf"}})
    assert qdrant.indexes["ragline-1"] == INDEXED_FIELDS | {"tenant": {"type": "keyword", "is_tenant": True}}
    assert qdrant.local.get_collection("ragline-1").config.metadata == {
        "ragline_ledger": "ours",
        "ragline_commit": 1,
        "ragline_state": "loading",
        "embedding_version": EMBEDDING.id,
        "embedding_model": "m",
        "embedding_revision": "1",
        "embedding_query_prompt": "query: ",
        "embedding_document_prompt": "",
        "embedding_dimension": 2,
        "embedding_max_tokens": 512,
    }


def test_the_graph_is_asked_for_once(qdrant, store):
    qdrant.requests.clear()
    store.optimise()
    store.optimise()
    assert [request.action for request in qdrant.requests] == ["describe", "update", "describe"]
    assert qdrant.sent("update")[0].body["hnsw_config"] == {"m": 16}


def test_dense_search_is_wide_steps_over_hidden_points_and_rescores(qdrant, store):
    store.search([Query([1.0, 0.0], Where(), Where(), limit) for limit in (10, 1000)])
    few, many = [search["params"] for search in qdrant.sent("query")[0].body["searches"]]
    assert (few["hnsw_ef"], many["hnsw_ef"]) == (256, 1000)
    assert few["acorn"]["enable"] and few["quantization"]["rescore"]


def test_requests_keep_within_the_limits_of_strict_mode(qdrant, store):
    limits = {"search_max_hnsw_ef": 64, "search_max_oversampling": 1.5, "upsert_max_batchsize": 2}
    info = qdrant.local.get_collection("ragline-1").model_dump(mode="json")
    info["config"]["strict_mode_config"] = limits | {"enabled": True, "search_allow_exact": False}
    qdrant.fail("describe", 200, answer={"result": info})
    store = open_store(qdrant)
    store.upsert([point(number) for number in range(5)])
    store.search([Query([1.0, 0.0], Where(), Where(), 10)])
    assert store.count() == 5 and not qdrant.sent("count")[0].body["exact"]
    assert [len(request.body["points"]) for request in qdrant.sent("upsert")] == [2, 2, 1]
    params = qdrant.sent("query")[0].body["searches"][0]["params"]
    assert (params["hnsw_ef"], params["quantization"]["oversampling"]) == (64, 1.5)


@pytest.mark.parametrize("version", ["1.18.3", "1.9.0", "0.20.0"])
def test_an_older_server_is_refused_until_it_is_upgraded(qdrant, version):
    qdrant.version, store = version, open_store(qdrant)
    for call in (lambda: store.create(MARK), lambda: store.search([Query({1: 1.0}, Where(), Where(), 1)])):
        with pytest.raises(RaglineError, match=f"version {version}, and Ragline needs 1.19"):
            call()
    assert qdrant.requests == []
    for qdrant.version in ("1.19.0-dev", "1.100.2", "2.0.0"):
        assert not open_store(qdrant).exists()
    assert not store.exists()


@pytest.mark.parametrize("end", ["optimise", "take_alias", "close"])
def test_a_run_writes_its_first_mark_and_its_last(qdrant, store, end):
    store.optimise()
    qdrant.requests.clear()
    for commit in range(2, 50):
        store.mark(OwnerMark("ours", commit))
    assert (open_store(qdrant).marks(), store.marks()) == ([OwnerMark("ours", 2)], [OwnerMark("ours", 49)])
    getattr(store, end)()
    assert open_store(qdrant).marks() == [OwnerMark("ours", 49)] and len(qdrant.sent("update")) == 2
    store.mark(OwnerMark("ours", 50))
    assert open_store(qdrant).marks() == [OwnerMark("ours", 50)]


def test_a_long_run_writes_its_mark_now_and_then(qdrant, store, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.store.server.store._MARK_SECONDS", 0)
    store.mark(OwnerMark("ours", 2))
    store.mark(OwnerMark("ours", 3))
    assert open_store(qdrant).marks() == [OwnerMark("ours", 3)]


@pytest.mark.parametrize("theirs", [OwnerMark("ours", 9), OwnerMark("adopter", 1)])
def test_a_late_mark_does_not_replace_a_newer_one(qdrant, store, theirs):
    store.mark(OwnerMark("ours", 2))
    store.mark(OwnerMark("ours", 3))
    open_store(qdrant).mark(theirs)
    assert store.marks() == [theirs]
    store.close()
    assert open_store(qdrant).marks() == [theirs]


def test_an_adoption_is_marked_at_once(qdrant, store):
    store.mark(OwnerMark("ours", 2))
    store.mark(OwnerMark("adopter", 1))
    assert open_store(qdrant).marks() == [OwnerMark("adopter", 1)]


def test_a_lagging_peer_does_not_make_a_new_collection_look_half_made(qdrant, store):
    stale = qdrant.local.get_collection("ragline-1").model_dump(mode="json")
    stale["config"]["metadata"]["ragline_state"] = "creating"
    qdrant.fail("describe", 200, times=2, answer={"result": stale})
    assert open_store(qdrant).exists()
    qdrant.fail("describe", 200, times=2, answer={"result": stale})
    store.optimise()
    assert qdrant.sent("update")[-1].body["hnsw_config"]["m"] == 16


def test_a_half_made_collection_does_not_exist(qdrant):
    store = open_store(qdrant)
    qdrant.fail("index", 400, after=3)
    with pytest.raises(RaglineError):
        store.create(MARK)
    assert qdrant.names() == ["ragline-1"] and not store.exists()
    store.create(MARK)
    assert store.exists() and qdrant.indexes["ragline-1"].keys() == INDEXED_FIELDS.keys()


def test_create_survives_a_lost_answer(qdrant):
    qdrant.fail("create", applied=True)
    (store := open_store(qdrant)).create(MARK)
    assert store.exists()


@pytest.mark.parametrize("status", ["acknowledged", "wait_timeout"])
def test_writes_are_ordered_and_must_complete(qdrant, store, status):
    qdrant.fail("*", 200, times=math.inf, answer=written(status))
    for write in (lambda: store.upsert([point(1)]), lambda: store.delete([id_of(1)])):
        with pytest.raises(TransientError, match=status):
            write()
    for request in qdrant.sent("upsert", "delete", "index"):
        assert request.query == {"wait": "true", "ordering": "strong"}


@pytest.mark.parametrize(("count", "dimension", "parent"), [(3000, 1536, 10), (100, 2, 200_000)])
def test_requests_stay_under_the_size_limit(qdrant, count, dimension, parent):
    store = open_store(qdrant, EMBEDDING.model_copy(update={"dimension": dimension}))
    store.create(MARK)
    qdrant.fail("upsert", 200, times=math.inf, answer=written("completed"))  # Local mode would be slow.
    store.upsert([point(n, [-1 / 30] * dimension, parent_text="退" * parent) for n in range(count)])
    sent = qdrant.sent("upsert")
    assert max(request.size for request in sent) < LARGEST_REQUEST < sum(request.size for request in sent)
    assert [one["id"] for request in sent for one in request.body["points"]] == [
        id_of(n) for n in range(count)
    ]


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503])
def test_retries_are_bounded(qdrant, store, status):
    qdrant.fail("upsert", status, times=4)
    store.upsert([point(1)])
    assert list(scroll(store)) == [point(1)]
    qdrant.fail("delete", status, times=math.inf)
    with pytest.raises(TransientError, match=str(status)):
        store.delete([id_of(1)])
    assert len(qdrant.sent("delete")) == 5


def test_retry_after_is_obeyed_unless_it_is_long(qdrant, store):
    qdrant.fail("upsert", 429, headers={"Retry-After": 1})
    start = time.monotonic()
    store.upsert([point(1)])
    assert time.monotonic() - start >= 1
    qdrant.fail("delete", 429, headers={"Retry-After": 3600})
    with pytest.raises(TransientError):
        store.delete([id_of(1)])


def test_a_timeout_is_retried(qdrant, store):
    qdrant.fail("upsert", 400, delay=3, applied=True)
    open_store(qdrant, timeout_seconds=1).upsert([point(1)])
    assert len(qdrant.sent("upsert")) == 2 and list(scroll(store)) == [point(1)]


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (404, b"<h1>Not Found</h1>"),
        (404, {"status": {"error": "Not found: Shard 2"}}),
        (200, b"Log in"),
        (400, None),
    ],
)
def test_only_a_missing_collection_counts_as_lost(qdrant, store, status, answer):
    qdrant.fail("*", status, times=2, answer=answer)
    for call in (store.exists, lambda: store.page(None)):
        with pytest.raises(RaglineError) as caught:
            call()
        assert type(caught.value) is RaglineError


def test_no_error_holds_a_secret(qdrant):
    def failure(**settings):
        with pytest.raises(RaglineError) as caught:
            open_store(qdrant, **{"url": url, "api_key": key} | settings).exists()
        assert "hunter" not in "".join(traceback.format_exception(caught.value))
        return str(caught.value)

    url, key = qdrant.url.replace("//", "//me:hunter%402@"), "hunter3"
    qdrant.api_key = "another"
    assert "RAGLINE_QDRANT__API_KEY" in failure()
    assert qdrant.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"me:hunter@2").decode()
    qdrant.fail("*", 403, answer={"status": {"error": "hunter3 and hunter@2 are wrong"}})
    assert "*** and *** are wrong" in failure()
    assert "qdrant.api_key" in failure(api_key=f"{key}\n{key}")
    assert "malformed" in failure(url=f"http://127.0.0.1:{key}")
    qdrant.stop()
    assert f"{qdrant.url} is out of reach" in failure()


def test_another_apps_collection_is_never_touched(qdrant):
    qdrant.local.create_collection("ragline-1", models.VectorParams(size=2, distance="Cosine"))
    store = open_store(qdrant)
    for call, *arguments in [
        (store.exists,),
        (store.create, MARK),
        (store.upsert, [point(1)]),
        (store.delete, [id_of(1)]),
        (store.mark, MARK),
        (store.marks,),
        (store.take_alias,),
        (store.optimise,),
        (store.drop,),
    ]:
        with pytest.raises(RaglineError, match="not made by Ragline"):
            call(*arguments)
    assert qdrant.writes() == []


def test_close_closes_the_connection(store):
    client = store._client.http
    client.close = Mock(wraps=client.close)
    store.close()
    client.close.assert_called()
