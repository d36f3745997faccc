import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.http.running import SECRET, Server, signed, until
from tests.kit import Home

CONFIG = f"""secret = "{SECRET}"
[sources.inbox]
url = "push:"
[[sources.inbox.rules]]
glob = "acme/**"
tenant = "acme"
[server]
max_body_mb = 0.1
max_push_mb = 0.2
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("server") / "home")
    home.configure(CONFIG)
    return home


@pytest.fixture(scope="module")
def server(site):
    with Server(site.root, env={"PREFECT_API_URL": ""}) as running:
        yield running
    log = running.log.read_text()
    assert running.process.returncode == 0 and SECRET not in log and running.admin not in log
    lines = [json.loads(line) for line in log.splitlines()]
    assert not [line for line in lines if line["level"] == "error"] and lines[-1]["message"] == "Stopped."
    assert "Warning" not in log
    assert all(line["run"] and line["jobs"] for line in lines if line["message"] == "Updated.")


def test_an_event_makes_an_edit_searchable_and_its_key_makes_it_once(site, server):
    site.write("a.md", "The okapi is shy.")
    key = {"Idempotency-Key": "k"}
    first = server.event("a.md", headers=key)
    assert server.ended(first)["state"] == "done" and server.found("okapi", mode="hybrid") == ["a.md"]
    assert server.event("a.md", headers=key).json() == first.json() | {"repeated": True}
    assert not server.event("b.md", headers=key).json()["repeated"]
    assert server.metrics()['stage_seconds_count{stage="embed"}'] >= 1


def test_events_that_share_a_commit_each_get_their_own_answer(server):
    def send(n):
        return server.event(
            f"{n % 5}.md", source="docs" if n % 3 else "none", headers={"Idempotency-Key": "k"}
        )

    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(send, range(60)))
    assert [it.status_code for it in answers] == [202 if n % 3 else 404 for n in range(60)]
    jobs = {(n % 5, it.json()["job"]) for n, it in enumerate(answers) if n % 3}
    assert len(jobs) == len({job for _, job in jobs}) == 5


def test_webhooks_need_a_fresh_signature(site, server):
    site.write("hook.md", "The tapir swims.")
    body, post = {"paths": ["hook.md"]}, server.http.post
    stale = datetime.now(UTC) - timedelta(hours=1)
    for bad in ({"json": body}, signed(body, secret="whsec_b3RoZXI="), signed(body, at=stale)):
        assert post("/v1/webhooks/docs", **bad).status_code == 401
    assert [post(f"/v1/webhooks/{it}", **signed(body)).status_code for it in ("inbox", "none")] == [404, 404]
    assert post("/v1/webhooks/docs", **signed({"paths": ["../x"]})).status_code == 400
    server.ended(post("/v1/webhooks/docs", **signed(body)))
    assert server.found("tapir") == ["hook.md"]
    assert post("/v1/webhooks/docs", **signed(body)).json()["repeated"]


def test_pushes_carry_access_tags_and_versions(server):
    hr = server.token("search", principals=["group:hr"])
    server.ended(server.push("p.md", "The quokka smiles.", 'version=2&metadata={"year":2025,"new":true}'))
    for wanted in ({"year": 2025}, {"year": "2025", "new": True}, {"year": [2024, 2025]}):
        assert server.found("quokka", filter=wanted) == ["p.md"]
    assert server.found("quokka", filter={"year": 2024}) == []
    assert server.push("p.md", "An older one.", "version=1").json()["dropped"]
    assert server.metrics()["dropped_pushes_total"] == 1
    narrowed = server.push("p.md", "The quokka smiles.", "acl=group:hr&acl=boss")
    assert server.found("quokka") == [] and server.found("quokka", hr) == ["p.md"]
    server.ended(narrowed)
    server.ended(server.push("p.md", "The quokka smiles.", "acl="))
    assert server.found("quokka") == server.found("quokka", hr) == []
    held = server.ended(server.push("p.md", "The quokka smiles."))
    assert held["outcomes"]["p.md"]["state"] == "held" and server.found("quokka") == []
    opened = server.ended(server.push("p.md", "The quokka smiles.", "acl=*"))
    assert opened["outcomes"]["p.md"]["state"] == "indexed" and server.found("quokka") == ["p.md"]
    assert server.push("p.md", None).status_code == 202 and server.found("quokka") == []


def test_no_token_reads_or_writes_across_tenants(server):
    acme, other = server.token(tenant="acme"), server.token(tenant="other")
    theirs, ours = server.push("acme/x.md", "A gerenuk.", token=acme), server.push("x.md", "A gerenuk too.")
    server.ended(theirs, acme), server.ended(ours)
    for token, path, job in ((acme, "x.md", ours), (server.admin, "acme/x.md", theirs)):
        assert server.push(path, "Overwritten.", token=token).status_code == 403
        assert server.push(path, None, token=token).status_code == 403
        assert server.event("x.md", "acme/x.md", source="inbox", token=token).status_code == 403
        assert server.event(source="inbox", token=token).status_code == 403
        assert server.ask("GET", f"/v1/jobs/{job.json()['job']}", token).status_code == 404
    assert server.event("acme", source="inbox", token=acme).status_code == 202
    assert server.event("acme", source="inbox").status_code == 403
    assert server.event("a.md", token=acme).status_code == 404
    assert server.push("x.md", "Overwritten.", token=other).status_code == 404
    server.ended(server.push("acme", None))  # A name, not the folder of that name.
    assert server.found("gerenuk", acme) == ["acme/x.md"] and server.found("gerenuk") == ["x.md"]
    assert server.found("gerenuk", other) == server.found("gerenuk", other, filter={"tenant": "acme"}) == []
    assert server.ask("POST", "/v1/search", other, json={"query": "x", "tenant": "acme"}).status_code == 422


def test_only_probes_are_open_and_scopes_are_kept_apart(server):
    document = server.ask("GET", "/openapi.json", server.token("search")).json()
    routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
    routes += [("get", "/openapi.json"), ("get", "/docs")]
    statuses = {path: server.http.request(method, path).status_code for method, path in routes}
    opened = {path: status for path, status in statuses.items() if status != 401}
    assert opened == {"/healthz": 200, "/readyz": 200, "/v1/webhooks/{source}": 404}
    search, write = server.token("search"), server.token("write")
    assert server.event("a.md", token=search).status_code == 403
    assert server.event("a.md", token=write).status_code == 202
    assert server.ask("POST", "/v1/search", write, json={"query": "x"}).status_code == 403
    assert {server.ask("GET", "/metrics", it).status_code for it in (search, write)} == {403}
    for bad in ("nonsense", server.admin[:-4] + "AAAA", server.token(seconds=-1)):
        assert server.event("a.md", token=bad).status_code == 401


def test_bad_input_names_its_cause_and_changes_nothing(server):
    def search(text):
        return server.ask("POST", "/v1/search", content=text, headers={"Content-Type": "application/json"})

    before = server.metrics()["events_total"]
    for answer, status, cause in [
        (server.event("../x"), 422, "relative to its source"),
        (server.event("/etc/x"), 422, "relative to its source"),
        (server.event(source="none"), 404, "no source named none"),
        (server.push("a/%2e%2e/b.md", "x"), 422, "relative to its source"),
        (server.push("b.md", "x", "acls=hr"), 422, "acls"),
        (server.push("b.md", "x", "acl=%20"), 422, "acl"),
        (server.push("b.md", "x", "metadata=[]"), 422, "metadata"),
        (server.push("b.md", "x", f"version={2**63}"), 422, "version"),
        (server.push("b.md.meta.json", "{}"), 422, "sidecar"),
        (server.push("b.md", "x" * 300_000), 413, "max_push_mb"),
        (server.ask("PUT", "/v1/sources/docs/documents/b.md", content="x"), 409, "takes no pushes"),
        (search('{"query": "x", "rerank": true}'), 403, "server.rerank"),
        (search("{"), 422, "JSON"),
        (search('{"query": "\\ud800"}'), 422, "query"),
        (search('{"query": "x", "filter": {"\\ud800": 1}}'), 422, "filter"),
        (search('{"query": "x", "top_k": NaN}'), 422, "top_k"),
        (search('{"query": "x", "filter": {"a": []}}'), 422, "one or more"),
        (search('{"query": "x", "filter": {"created": "soon"}}'), 422, "2025-03"),
    ]:
        assert answer.status_code == status and cause in answer.json()["detail"], answer.text
    assert server.metrics()["events_total"] == before


@pytest.mark.parametrize("path", ["/v1/events", "/v1/webhooks/docs"])
def test_a_refusal_does_not_wait_for_the_body(server, path):
    def status(*lines, body=""):
        with socket.create_connection(("127.0.0.1", server.http.base_url.port), 5) as connection:
            connection.sendall("\r\n".join([f"POST {path} HTTP/1.1", "Host: x", *lines, "", body]).encode())
            return int(connection.recv(100).split()[1])

    token = f"Authorization: Bearer {server.admin}"
    assert status(token, "Content-Length: 999999999") == 413
    assert status(token, "Transfer-Encoding: chunked", body="fffffff\r\n" + "x" * 110_000) == 413
    assert path != "/v1/events" or status("Content-Length: 10") == 401


def test_commands_get_the_shard_and_the_server_follows_their_rules(site, server, model):
    site.write("cli.md", "The dugong grazes.")
    server.drain()
    site.sync()
    assert server.found("dugong") == site.found("dugong") == ["cli.md"]
    site.write("drift.md", "Not yet indexed.")
    site.run("reconcile")
    assert server.metrics()["drift"] == 1
    site.configure('tenant = "moved"\n' + CONFIG)
    site.sync()
    assert server.event("cli.md").status_code == 404 and server.found("dugong") == []
    site.configure(CONFIG)
    site.sync()


def test_a_dead_letter_says_why_and_is_counted(site, server):
    file = site.write("broken.pdf", b"%PDF-1.7 and no more")
    job = server.ended(server.event("broken.pdf"))
    assert job["state"] == "dead" and "broken.pdf" in job["error"]
    assert server.metrics()["dead_letters"] == server.metrics()["failed_documents"] == 1
    file.unlink()
    server.ended(server.event("broken.pdf"))
    until(lambda: not server.metrics()["dead_letters"])
