"""The stand-in and a real server give the same answers where Ragline depends on them."""

import httpx
import pytest

LAYOUT = {"vectors": {"dense": {"size": 2, "distance": "Cosine"}}, "hnsw_config": {"m": 0}}


@pytest.fixture
def http(qdrant):
    with httpx.Client(base_url=qdrant.url, timeout=60) as http:
        yield http


@pytest.fixture
def path(qdrant, http):
    http.put(path := f"/collections/{qdrant.alias}-1", json=LAYOUT).raise_for_status()
    return path


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_collections_and_aliases(qdrant, http, path):
    def alias(name, target):
        actions = [{"create_alias": {"alias_name": name, "collection_name": target}}]
        return http.post("/collections/aliases", json={"actions": actions}).status_code

    name, by_alias = f"{qdrant.alias}-1", f"/collections/{qdrant.alias}"
    assert http.get(by_alias).json()["status"]["error"].endswith(f"`{qdrant.alias}` doesn't exist!")
    assert [alias(name, name), alias(qdrant.alias, name), alias(f"{name}-b", qdrant.alias)] == [409, 200, 404]
    assert [http.put(target, json=LAYOUT).status_code for target in (path, by_alias)] == [409, 400]
    assert http.get(by_alias).json()["result"]["config"]["hnsw_config"]["m"] == 0
    assert http.patch(path, json={"hnsw_config": {"m": 16}}).json()["result"]
    assert http.get(by_alias).json()["result"]["config"]["hnsw_config"]["m"] == 16
    assert [http.delete(target).json()["result"] for target in (by_alias, path, path)] == [False, True, False]
    assert qdrant.alias_targets() == {}


def test_what_a_point_may_hold(http, path):
    def stored(value, vector=(1, 0)):
        point = {"id": 1, "vector": {"dense": vector}, "payload": {"metadata": value}}
        answer = http.put(f"{path}/points?wait=true", json={"points": [point]})
        if answer.is_error:
            return answer.status_code
        [point] = http.post(f"{path}/points/scroll", json={"limit": 1}).json()["result"]["points"]
        return point["payload"]["metadata"]

    assert [stored(value) for value in (nested(123), 2**64 - 1, "a\0b")] == [nested(123), 2**64 - 1, "a\0b"]
    assert [stored(nested(124)), stored(10**309), stored(1, (1, 0, 0))] == [400] * 3
    assert type(stored(2**64)) is float
    assert 0 < abs(stored(0.21291890726713458) - 0.21291890726713458) < 1e-16
    assert http.put(f"{path}/points", json={"points": []}).status_code == 400
    assert http.post(f"{path}/points/delete", json={"points": []}).status_code == 400
