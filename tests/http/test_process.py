import os
import re
import select
import socket

import pytest

from ragline.pipeline.ledger import tables
from ragline.schemas.ledger import document_id
from tests.http.running import SECRET, Server, signed, until
from tests.kit import finish, prose, start


def test_accepted_events_outlive_a_full_queue_a_stop_and_a_kill(home):
    home.configure("[server]\nmax_queue = 10")
    for n in range(10):
        home.write(f"{n}.md", prose(n))
    stuck = os.environ | {"FAKE_DELAY": "600"}
    with Server(home.root, env=stuck) as server:
        jobs = [server.event(f"{n}.md") for n in range(5)]
        until(lambda: 'stage_seconds_count{stage="chunk"}' in server.metrics())
        assert server.http.get("/readyz").status_code == 200 and server.found("balo") == []
    assert server.process.returncode == 0
    with Server(home.root, env=stuck) as server:
        jobs += [server.event(f"{n}.md") for n in range(5, 10)]
        full = server.event("more.md")
        assert full.status_code == 429 and full.headers["Retry-After"]
        assert server.metrics()["queue_depth"] == 10 and server.metrics()["index_lag_seconds"] > 0
        server.process.kill()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(tables.jobs.update().values(due_at=0))  # Instead of waiting for the leases to run out.
    with Server(home.root) as server:
        assert {server.ended(job)["state"] for job in jobs} == {"done"}
    home.assert_equals_a_fresh_build()


def test_a_busy_port_is_one_message(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, err = finish(start("serve", "--port", taken.getsockname()[1], cwd=home.root), status=2)
    assert err.count("\n") == 1 and "Cannot listen" in err and not (home.root / ".ragline").exists()


def test_with_qdrant_out_of_reach_searches_get_503_and_events_are_kept(home):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        home.configure(f'[qdrant]\nurl = "http://127.0.0.1:{silent.getsockname()[1]}"\napi_key = "hush-hush"')
        with Server(home.root, "tests.http.impatient") as server:
            search = server.ask("POST", "/v1/search", json={"query": "x"})
            assert search.status_code == server.http.get("/readyz").status_code == 503
            assert server.http.get("/healthz").status_code == 200 and server.event("a.md").status_code == 202
    assert "hush-hush" not in search.text + server.log.read_text()


@pytest.mark.parametrize("state", ["down", "hanging"])
def test_no_update_waits_on_prefect(home, state):
    home.configure(f'secret = "{SECRET}"\n[sources.inbox]\nurl = "push:"')
    for name in ("event.md", "hook.md", "retry.md"):
        home.write(name, f"An okapi in {name}")
    with socket.socket() as prefect:
        prefect.bind(("127.0.0.1", 0))
        if state == "hanging":
            prefect.listen()
        url = f"http://127.0.0.1:{prefect.getsockname()[1]}/api"
        with Server(home.root, env={"PREFECT_API_URL": url, "PYTHONPROFILEIMPORTTIME": "1"}) as server:
            hook = server.http.post("/v1/webhooks/docs", **signed({"paths": ["hook.md"]}))
            for answer in (hook, server.event("event.md", "retry.md"), server.push("push.md", "An okapi.")):
                assert server.ended(answer)["state"] == "done"
            assert server.found("okapi") == ["event.md", "hook.md", "push.md", "retry.md"]
            home.write("retry.md", "A tapir.")
            assert "1 updated" in server.press(f"/documents/{document_id('docs', 'retry.md')}/retry")
        assert state == "down" or not select.select([prefect], [], [], 0)[0]
    imported = re.findall(r"^import time:.*\| +(\w+)", server.log.read_text(), re.MULTILINE)
    assert "fastapi" in imported and "prefect" not in imported
