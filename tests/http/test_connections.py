"""Clients that stall are dropped, and those that are only slow or send much are served."""

import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from ragline.pipeline.knowledge_base import KnowledgeBase
from tests.http.running import Server, until
from tests.http.test_webhooks import SECRET, github
from tests.kit import Home

STALLED = [
    "",
    "GET /healthz HTTP/1.1\r\nHo",
    "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /hea",
    *(
        f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 5000\r\n\r\nhalf"
        for path in ("/v1/webhooks/docs", "/v1/search", "/console/sign-in")
    ),
    "POST /v1/webhooks/docs HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("connections") / "home")
    home.configure(f'secret = "{SECRET}"\n[sources.inbox]\nurl = "push:"\n[server]\nrerank = true')
    with Server(
        home.root,
        "tests.http.impatient",
        env={"PREFECT_API_URL": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    ) as running:
        yield running
    assert running.process.returncode == 0


def connect(server, text):
    client = socket.create_connection(("127.0.0.1", server.http.base_url.port), 60)
    client.sendall(text.encode())
    return client


def is_dropped(client, data):
    try:
        client.sendall(data)
    except ConnectionError:
        return True
    return False


def test_more_stalled_clients_than_open_files_are_dropped_without_a_flood_in_the_log(server):
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(server, STALLED[n % len(STALLED)])) for n in range(300)]
        assert server.http.get("/healthz").status_code == 200
        for client in clients:
            with suppress(ConnectionResetError):
                while client.recv(4096):  # It times out unless the server closes the connection.
                    pass
    assert {json.loads(line)["level"] for line in server.log.read_text().splitlines()} == {"info"}


@pytest.mark.parametrize("start", STALLED[1:2] + STALLED[3:4], ids=["header", "body"])
def test_a_client_that_trickles_is_dropped(server, start):
    with connect(server, start) as client:
        assert until(lambda: is_dropped(client, b"x"), pause=0.1)


def test_a_client_that_reads_no_answer_is_dropped(server):
    request = f"GET /openapi.json HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.admin}\r\n\r\n"
    with connect(server, request * 1000) as client:
        assert until(lambda: is_dropped(client, b"G"), pause=0.1)


def test_an_upload_may_take_longer_than_the_timeout(server):
    def pieces():
        for _ in range(20):
            yield b"The okapi is shy. " * 100
            time.sleep(0.1)

    assert server.ended(server.push("slow.md", pieces()))["state"] == "done"


def test_a_webhook_may_be_as_large_as_githubs_and_other_requests_may_not(server):
    headers, body = github(commits=[{"message": "x" * 24_000_000}])
    assert (
        server.ended(server.http.post("/v1/webhooks/docs", headers=headers, content=body))["state"] == "done"
    )
    for path, size in (("/v1/webhooks/docs", 26 * 2**20), ("/v1/events", 6 * 2**20)):
        lines = [f"POST {path} HTTP/1.1", "Host: x", f"Authorization: Bearer {server.admin}"]
        with connect(server, "\r\n".join([*lines, f"Content-Length: {size}", "", ""])) as client:
            assert client.recv(100).split()[1] == b"413"


def test_the_config_can_allow_reranking(server):
    assert server.found("nowhere", rerank=True) == []  # With no candidates, no model is loaded.


def test_a_client_may_wait_for_the_server_longer_than_the_timeout(server):
    with KnowledgeBase(server.project) as kb, ThreadPoolExecutor() as threads:
        with kb.ledger.writing():
            push = threads.submit(server.push, "waits.md", "The tapir swims.")
            time.sleep(1.5)
        assert push.result().status_code == 202


def test_behind_a_tls_proxy_the_consoles_cookie_is_secure(server):
    proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-For": "127.0.0.2"}
    answer = server.http.post("/console/sign-in", data={"token": server.admin}, headers=proxied)
    assert "secure" in answer.headers["set-cookie"].lower()
