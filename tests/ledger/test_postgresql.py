import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url, text

from ragline.pipeline.ledger import cache
from ragline.schemas.errors import TransientError
from tests.kit import ROOT
from tests.ledger import postgres

HOLD = """
import sys
from ragline.pipeline.ledger.engine import postgresql
with postgresql.locked(postgresql.connect(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def url(postgresql, monkeypatch):
    monkeypatch.setenv("RAGLINE_LEDGER__URL", url := postgresql())
    return url


def test_the_lock_dies_with_its_holder(home, url):
    taken = threading.Event()

    def take():
        with kb.ledger.writing():
            taken.set()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        home.open() as kb,
        subprocess.Popen([sys.executable, "-c", HOLD, url], cwd=ROOT, **pipes) as holder,
    ):
        assert holder.stdout.readline() == b"held\n"
        (waiter := threading.Thread(target=take, daemon=True)).start()
        assert not taken.wait(0.3)
        holder.kill()
        assert taken.wait(30)
        waiter.join()


def test_the_wait_for_the_lock_ends_with_a_transient_error(home, url, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.ledger.engine.postgresql._LOCK_SECONDS", 0.05)
    with home.open() as holder, home.open() as waiter:
        with holder.ledger.writing(), pytest.raises(TransientError, match="held"), waiter.ledger.writing():
            pass
        with waiter.ledger.writing(), waiter.ledger.begin() as db:
            assert db.scalar(text("SHOW lock_timeout")) == "0"


@pytest.mark.skipif(not shutil.which("pgbouncer") and not os.environ.get("CI"), reason="needs PgBouncer")
@pytest.mark.parametrize(("mode", "in_turns"), [("transaction", 0), ("transaction", 1), ("session", 0)])
def test_a_pooler_is_refused_unless_it_keeps_sessions(home, url, monkeypatch, mode, in_turns):
    home.write("a.md", "words")
    with postgres.pooler(url, f"pool_mode = {mode}\nserver_round_robin = {in_turns}") as pooled:
        monkeypatch.setenv("RAGLINE_LEDGER__URL", pooled)
        if mode == "session":
            assert home.sync()["documents"]["added"] == 1
        else:
            assert "pooler in transaction mode" in home.run("sync", status=2).stderr


def test_a_writer_that_lost_its_lock_commits_nothing_more(home, url):
    with home.open() as kb, kb.ledger.writing():
        with kb.ledger.begin() as db:
            session = db.scalar(text("SELECT pg_backend_pid()"))
        kb.ledger.execute_alone(f"SELECT pg_terminate_backend({session}, 10000)")
        for _ in range(2):
            with pytest.raises(TransientError, match="ledger"), kb.ledger.begin() as db:
                db.execute(text("DELETE FROM documents"))


@pytest.mark.parametrize("fault", ["password", "password in the query", "unescaped", "port", "database"])
def test_a_ledger_out_of_reach_gives_one_message_without_the_password(home, url, monkeypatch, fault):
    good = make_url(url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        bad = {
            "password": url.replace(good.password, "hunter2"),
            "password in the query": url.replace(f":{good.password}", "") + "?password=hunter2",
            "unescaped": url.replace(good.password, "a@hunter2"),
            "port": url.replace(f":{good.port}/", f":{deaf.getsockname()[1]}/"),
            "database": url + "_absent",
        }
        monkeypatch.setenv("RAGLINE_LEDGER__URL", bad[fault])
        result = home.run("sync", status=2)
    [message] = result.stderr.splitlines()
    assert "ledger" in message
    assert "hunter2" not in result.output and good.password not in result.output


def test_a_nul_in_a_document_does_not_stop_the_sync(home, url):
    home.write("odd.md", "words")
    home.write("odd.md.meta.json", {"acl": ["a\0b"], "metadata": {"key": "a\0b"}})
    home.write("plain.md", "words")
    home.sync()
    assert home.found("words") == ["plain.md"]


def test_purge_leaves_no_row_with_the_text_and_reconcile_restores_the_rest(home, url, model):
    home.write("stays.md", "common words")
    home.write("secret.md", "---\ntag: zanzibar\n---\nzanzibar words")
    home.sync()
    home.json("purge", "docs", "secret.md")
    with home.open() as kb, kb.ledger.begin() as db:
        assert [db.scalar(text(f"SELECT count(*) FROM {name}")) for name in ("blobs", "vectors")] == [2, 1]
        assert "zanzibar" not in str(db.execute(text("SELECT * FROM documents, audit")).all())
    home.lose_qdrant()
    model.embedded.clear()
    assert home.json("reconcile")["missing"] == 1
    assert (home.found("words"), model.embedded) == (["stays.md"], [])


def test_two_writers_that_save_the_same_vectors_do_not_deadlock(home, url):
    def save(keys):
        with kb.ledger.begin() as db:
            together.wait()
            cache.save_vectors(db, "version", dict.fromkeys(keys, b"\0\0\x80\x3f"))

    keys, together = [str(n) for n in range(2000)], threading.Barrier(2)
    with home.open() as kb, ThreadPoolExecutor(2) as pool:
        list(pool.map(save, [keys, keys[::-1]]))
        with kb.ledger.begin() as db:
            assert len(cache.load_vectors(db, "version", keys)) == len(keys)
