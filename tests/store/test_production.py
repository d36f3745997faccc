"""PostgreSQL, a Qdrant server, `serve` and the commands together, each in a process of its own.

With RAGLINE_TEST_REAL_MODEL set, the default model embeds in place of the fake one.
"""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
from qdrant_client import models

from tests.http.running import SECRET, Server, signed, until
from tests.kit import Home, finish, prose, start

MODULE = "ragline" if os.environ.get("RAGLINE_TEST_REAL_MODEL") else "tests.with_fake_model"


def configure(home, qdrant, more=""):
    home.configure(
        f'secret = "{SECRET}"\n[sources.inbox]\nurl = "push:"\n'
        f'[qdrant]\nurl = "{qdrant.url}"\nalias = "{qdrant.alias}"\n{more}'
    )


def command(home, *arguments, status=0):
    return json.loads(finish(start(*arguments, "--json", cwd=home.root, module=MODULE), status)[0])


@contextmanager
def repeatedly(read):
    """Calls `read` for as long as the block runs. Gives the list of what it returned."""

    def loop():
        while not stop.wait(0.05):
            answers.append(read())

    answers, stop = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(loop)
        try:
            yield answers
        finally:
            stop.set()
            reader.result()


def test_from_the_first_sync_to_a_rollback(tmp_path, monkeypatch, postgresql, qdrant):
    def generation_seen_by_an_app():
        query = {"query": point.vector["dense"], "using": "dense", "limit": 1, "with_payload": ["generation"]}
        answer = app.post(f"/collections/{qdrant.alias}/points/query", json=query).raise_for_status()
        return answer.json()["result"]["points"][0]["payload"]["generation"]

    monkeypatch.setenv("RAGLINE_LEDGER__URL", postgresql())
    configure(home := Home(tmp_path / "home"), qdrant)
    for word in ("apple", "berry", "cherry", "damson"):
        home.write(f"{word}.md", f"{word} {prose(word, 1)}")
    assert command(home, "sync")["documents"]["added"] == 4

    with Server(home.root, MODULE) as server, httpx.Client(base_url=qdrant.direct_url, timeout=60) as app:
        home.write("tapir.md", "The tapir swims.")
        server.ended(server.http.post("/v1/webhooks/docs", **signed({"paths": ["tapir.md"]})))
        server.ended(server.push("quokka.md", "The quokka smiles."))
        assert server.found("tapir quokka") == ["quokka.md", "tapir.md"]

        (point, lost, altered), _ = qdrant.local.scroll(qdrant.alias, limit=3, with_vectors=True)
        qdrant.local.delete(qdrant.alias, [lost.id])
        qdrant.local.set_payload(qdrant.alias, {"acl": ["intruder"]}, [altered.id])
        qdrant.local.upsert(
            qdrant.alias, [models.PointStruct(id=7, vector=point.vector, payload=point.payload)]
        )
        report = command(home, "reconcile")
        assert [report[key] for key in ("missing", "altered", "orphaned", "repaired")] == [1, 1, 1, 3]

        configure(home, qdrant, "[chunking]\nchild_tokens = 40\nparent_tokens = 80")
        with (
            repeatedly(generation_seen_by_an_app) as generations,
            repeatedly(lambda: server.found("apple tapir")) as searches,
        ):
            assert command(home, "rebuild")["swapped"]
            until(lambda: 2 in generations)
            server.ended(server.push("quokka.md", None))
            assert command(home, "rollback")["swapped"]
            until(lambda: generations[-1] == 1)
        assert {tuple(paths) for paths in searches} == {("apple.md", "tapir.md")}
        assert server.found("quokka") == []
        assert len(server.found("apple", mode="hybrid", top_k=10)) == 5
    configure(home, qdrant)
    command(home, "reconcile", "--dry-run")
