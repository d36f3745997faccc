"""The commands, on real Qdrant servers that these tests configure, kill and start again."""

import runpy
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, cycle

import jwt
import pytest
from qdrant_client import QdrantClient

from ragline.pipeline.converge import converge
from ragline.pipeline.store.server import client
from ragline.pipeline.store.server.store import ServerStore
from ragline.schemas.config import QdrantSettings
from tests.http.running import until
from tests.kit import ROOT, counts, prose
from tests.store.nodes import PROGRAM, Node
from tests.store.points import EMBEDDING, MARK, id_of, point, scroll

pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs a Qdrant server: RAGLINE_TEST_QDRANT_PROGRAM")
DOCUMENTS = 30


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(**options):
        nodes.append(node := Node(tmp_path / f"qdrant-{len(nodes)}", **options))
        node.start()
        return node

    nodes = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield start
    for node in nodes:
        node.kill()
        node.http.close()


def use(home, node, more=""):
    home.configure(f'[qdrant]\nurl = "{node.url}"\n{more}')
    return home


def write(home, word):
    for number in range(DOCUMENTS):
        home.write(f"{number}.md", f"{word} {prose(f'{word}{number}', 2)}")


def before_upsert(monkeypatch, number, action):
    """Syncs write three documents at a time, and `action` runs before this upsert."""

    def upsert(store, points):
        if next(upserts) == number:
            action()
        original(store, points)

    original, upserts = ServerStore.upsert, count(1)
    monkeypatch.setattr(converge, "_BATCH_DOCUMENTS", 3)
    monkeypatch.setattr(ServerStore, "upsert", upsert)


def assert_whole(home, word):
    assert len(home.found(word)) == DOCUMENTS
    home.run("reconcile", "--dry-run")


def test_a_key_is_needed_and_an_app_reads_with_one_that_is_scoped_to_the_alias(home, start, monkeypatch):
    key = secrets.token_hex(32)
    node = start(service={"api_key": key, "jwt_rbac": True})
    scoped = jwt.encode({"access": [{"collection": "ragline", "access": "r"}]}, key.encode())
    home.write("a.md", "apple")
    for wrong in ("wrong", scoped):
        monkeypatch.setenv("RAGLINE_QDRANT__API_KEY", wrong)
        message = " ".join(use(home, node).run("sync", status=2).stderr.split())
        assert "RAGLINE_QDRANT__API_KEY" in message and scoped not in message
    monkeypatch.setenv("RAGLINE_QDRANT__API_KEY", key)
    home.sync()

    monkeypatch.syspath_prepend(ROOT / "examples")
    import common

    monkeypatch.setattr(common.Index, "embed_query", lambda *_: [1.0] * 64)
    client = QdrantClient(node.url, headers={"api-key": scoped}, check_compatibility=False)
    for script in sorted((ROOT / "examples").glob("with_*.py")):
        assert home.json("rebuild")["swapped"]
        index = common.resolve(client, "ragline")
        hits = runpy.run_path(script)["search"](index, "apple", common.readable(index, "default", []), 5)
        assert [hit["path"] for hit in hits] == ["a.md"]


def test_strict_mode(home, start):
    limits = {
        "enabled": True,
        "unindexed_filtering_retrieve": False,
        "unindexed_filtering_update": False,
        "search_allow_exact": False,
        "search_max_hnsw_ef": 64,
        "search_max_oversampling": 1.5,
        "upsert_max_batchsize": 7,
        "max_query_limit": 5000,
    }
    node = start(collection={"strict_mode": limits})
    write(home, "apple")
    use(home, node).sync()
    assert node.get("/collections/ragline")["config"]["strict_mode_config"]["enabled"]
    assert home.hits("apple", "--filter", "source=docs", "--filter", "indexed>=2020")
    write(home, "berry")
    home.sync()
    assert home.json("rebuild")["swapped"]
    assert_whole(home, "berry")
    with home.store() as store:
        assert store.exists() and store.count() == len(home.points())


def test_quantised_vectors_are_scored_with_the_originals(home, start, monkeypatch):
    def ranking():
        hits = home.hits(prose("query", 1), "--mode", "dense")
        return [(hit["path"], round(hit["score"], 4)) for hit in hits]

    node = start()
    write(home, "apple")
    use(home, node).sync()
    exact = ranking()
    assert use(home, node, 'quantisation = "scalar"').json("rebuild")["swapped"]
    # The server would not index or quantise so few points.
    eager = {"optimizers_config": {"indexing_threshold": 1}}
    node.http.patch(f"/collections/{home.json('status')['live']['location']}", json=eager).raise_for_status()
    until(
        lambda: (
            (info := node.get("/collections/ragline"))["indexed_vectors_count"] == 2 * info["points_count"]
        )
    )
    assert node.get("/collections/ragline")["config"]["quantization_config"]["scalar"]["type"] == "int8"
    assert ranking() == exact
    assert_whole(home, "apple")


def test_a_server_that_is_killed_in_a_sync_loses_nothing(home, start, monkeypatch):
    node = start()
    write(home, "apple")
    use(home, node).sync()
    write(home, "berry")
    monkeypatch.setattr(client, "PAUSES", (0,))
    before_upsert(monkeypatch, 5, node.kill)
    assert "out of reach" in home.run("sync", status=2).stderr
    node.start()
    assert (len(home.found("apple")), len(home.found("berry"))) == (18, 12)
    assert counts(home.sync()) == {"updated": 18, "unchanged": 12}
    assert_whole(home, "berry")


def test_writes_that_a_restart_cuts_off_are_sent_again(start, monkeypatch):
    def keep_writing():
        for first in count(0, 200):
            store.upsert([point(number, text="x" * 5000) for number in range(first, first + 200)])
            store.delete([id_of(number) for number in range(first, first + 100)])
            confirmed.extend(id_of(number) for number in range(first + 100, first + 200))
            if stop.is_set():
                return

    node, confirmed, stop = start(), [], threading.Event()
    monkeypatch.setattr(client, "PAUSES", (0.5,) * 120)
    store = ServerStore(QdrantSettings(url=node.url), "ragline-1", EMBEDDING)
    store.create(MARK)
    with closing(store), ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            for restarts in range(5):
                wanted = len(confirmed) + 200
                until(lambda wanted=wanted: len(confirmed) >= wanted or writer.done())
                time.sleep(0.02 * restarts)  # Each kill meets another part of a write.
                node.kill()
                node.start()
        finally:
            stop.set()
        writer.result()
        assert [stored.id for stored in scroll(store)] == confirmed


@pytest.mark.parametrize("leader", [False, True])
def test_one_node_of_three_is_killed_in_a_sync_and_comes_back(home, start, monkeypatch, leader):
    """A shard's leader is its replica with the highest peer id. Writes wait for it, and searches do not."""

    def replicas(node):
        cluster = node.get("/collections/ragline/cluster")
        return [shard["state"] for shard in cluster["local_shards"] + cluster["remote_shards"]]

    nodes = [first := start(cluster=True), start(cluster=True, join=first), start(cluster=True, join=first)]
    lowest, survivor, highest = sorted(nodes, key=lambda node: node.get("/cluster")["peer_id"])
    victim, layout = highest if leader else lowest, "shards = 3\nreplicas = 2"
    write(home, "apple")
    use(home, survivor, layout).sync()
    write(home, "berry")
    before_upsert(monkeypatch, 5, victim.kill)
    home.run("sync", status=2 if leader else 0)
    assert (len(home.found("apple")), len(home.found("berry"))) == ((18, 12) if leader else (0, 30))
    until(lambda: "Dead" in replicas(survivor), pause=0.2)

    victim.start()
    until(lambda: all(replicas(node) == ["Active"] * 6 for node in nodes), 120, 0.2)
    home.sync()
    assert_whole(home, "berry")
    survivor.kill()  # Now the node that came back must answer for its shards.
    assert_whole(use(home, victim, layout), "berry")


def test_every_peer_of_a_cluster_takes_the_next_command(home, start, monkeypatch):
    """Each request goes to the next node, as behind a load balancer."""

    def send(settings, request, send):
        request.url = request.url.copy_with(port=next(ports))
        return original(settings, request, send)

    nodes = [first := start(cluster=True), start(cluster=True, join=first), start(cluster=True, join=first)]
    original, ports = client._send, cycle(node.http.base_url.port for node in nodes)
    monkeypatch.setattr(client, "_send", send)
    monkeypatch.setattr(converge, "_BATCH_DOCUMENTS", 3)
    write(home, "apple")
    use(home, first, "shards = 3\nreplicas = 2").sync()
    until(lambda: first.get("/collections/ragline")["config"]["hnsw_config"]["m"] == 16)
    for command in (["rebuild"], ["reconcile", "--adopt"], ["rollback"], ["reconcile", "--adopt"]):
        home.run(*command)
        assert len(home.found("apple")) == DOCUMENTS
    first.http.delete(f"/collections/{home.json('status')['live']['location']}").raise_for_status()
    until(lambda: not any(node.get("/aliases")["aliases"] for node in nodes))
    home.sync()
    assert_whole(home, "apple")
