"""Who gets into the console, what they see there, and what a form must carry."""

import os
import pty
import re
import time

import httpx
import pytest

from ragline.http.console import visit
from ragline.schemas.ledger import document_id
from tests.http.running import Server, until
from tests.kit import start

MERGER, LEAVE = (
    f"/console/documents/{document_id(*it)}" for it in [("globex", "merger.md"), ("docs", "leave.md")]
)
PAGES = ["/console", "/console/documents", LEAVE, "/console/search?query=days", "/console/generations"]
FORMS = [
    "/console/retry",
    "/console/reconcile",
    f"{LEAVE}/retry",
    "/console/generations/rebuild",
    "/console/sign-out",
]


def signed_in(server, token):
    client = httpx.Client(base_url=server.url, trust_env=False, timeout=60)
    assert client.post("/console/sign-in", data={"token": token}).status_code == 303
    return client


def hidden(answer):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', answer.text))


def test_every_page_needs_an_admin(served):
    for method, path in [*(("GET", it) for it in PAGES), *(("POST", it) for it in FORMS)]:
        assert served.http.request(method, path).status_code == 401
        assert served.ask(method, path, served.token(seconds=-1)).status_code == 401
        for scope in ("search", "write", "metrics"):
            assert served.ask(method, path, served.token(scope)).status_code == 403
    for path in PAGES:
        answer = served.ask("GET", path)
        assert answer.status_code == 200 and "default-src 'none'" in answer.headers["content-security-policy"]
    assert served.ask("GET", "/metrics", served.token("metrics")).status_code == 200
    assert "sign-in" not in served.log.read_text()


def test_the_link_goes_to_a_terminal_and_works_once(home):
    ours, theirs = pty.openpty()
    server = start("serve", "--port", 0, cwd=home.root, module="tests.with_fake_model", stdout=theirs)
    os.close(theirs)
    try:
        with open(ours) as terminal, httpx.Client(trust_env=False, follow_redirects=True) as client:
            link = terminal.readline().split()[-1]
            answer = client.get(link)
            assert "All tenants" in answer.text and answer.url.path == "/console"
            assert "httponly" in answer.history[0].headers["set-cookie"].lower()
            assert httpx.get(link, trust_env=False).status_code == 401
            assert client.post(answer.url.join("/v1/search"), json={"query": "a"}).status_code == 401
    finally:
        server.terminate()
    assert link.partition("code=")[2] not in server.communicate()[1]


def test_a_code_expires(monkeypatch):
    known = visit.Sessions(None)
    code, later = known.new_code(), time.time() + visit.CODE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(Exception, match="expired"):
        known.of_code(code)


def test_a_session_ends_with_its_token_or_by_signing_out(served):
    client = signed_in(served, served.token(seconds=2))
    until(lambda: client.get("/console/generations").status_code == 401, 10, 0.2)
    client = signed_in(served, served.operator)
    copy = dict(client.cookies)
    assert client.post("/console/sign-out", data=hidden(client.get("/console"))).status_code == 303
    assert httpx.get(f"{served.url}/console", cookies=copy, trust_env=False).status_code == 401


def test_a_form_from_elsewhere_changes_nothing(served):
    client, other = signed_in(served, served.operator), signed_in(served, served.operator)
    own, foreign = (hidden(it.get("/console/generations/rebuild")) for it in (client, other))
    elsewhere = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for path in FORMS:
        for data, headers in [({}, {}), (foreign, {}), ({"csrf": "é"}, {}), *((own, it) for it in elsewhere)]:
            assert client.post(path, data=data, headers=headers).status_code == 403
        assert served.ask("POST", path, served.operator).status_code == 403
    token = {"token": served.operator}
    assert served.http.post("/console/sign-in", data=token, headers=elsewhere[0]).status_code == 403
    unconfirmed = client.post("/console/generations/rebuild", data={"csrf": own["csrf"]})
    assert unconfirmed.status_code == 409 and "Generation 2" not in client.get("/console/generations").text


def test_an_admin_of_one_tenant_sees_and_changes_nothing_of_another(served):
    client = signed_in(served, served.admin)
    for path in [*PAGES, "/console/documents?source=globex", "/console/search?query=Initech+buys"]:
        assert not re.search("globex|merger|bid.pdf", client.get(path).text, re.I), path
    form = hidden(client.get("/console"))
    assert client.get(MERGER).status_code == client.post(f"{MERGER}/retry", data=form).status_code == 404
    assert client.get("/console/search?query=Initech&tenant=globex").status_code == 403
    for path in ("/console/retry", "/console/generations/rebuild"):
        assert client.post(path, data=form).status_code == 403
    assert (
        "Globex buys" in served.ask("GET", "/console/search?query=buys&tenant=globex", served.operator).text
    )


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/documents?page=999999999999999999999", 200),
        ("/documents?path=%25_%5C'", 200),
        ("/documents?page=0", 422),
        ("/documents?state=odd", 422),
        ("/documents?path=%00", 422),
        ("/documents/nothing", 422),
        (f"/documents/{document_id('docs', 'long.md')}?chunk=-5", 200),
        (f"/documents/{document_id('docs', 'long.md')}?chunk=9999&generation=1", 200),
        (f"/documents/{document_id('docs', 'broken.pdf')}", 200),
        ("/search?query=%ED%A0%80&principal=&tenant=", 200),
        ("/search?query=" + "a" * 20_001, 422),
        ("/search?query=a&generation=9", 404),
        ("/generations/promote?generation=1", 409),
        ("/tasks/none", 404),
        ("/nowhere", 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_odd_addresses_get_a_page(served, path, status):
    answer = served.ask("GET", f"/console{path}", served.operator)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")


def test_a_server_with_an_old_config_cannot_reopen_what_a_newer_one_closed(home):
    home.write("pay.md", "The salary bands.")
    home.sync()
    with Server(home.root) as server:
        home.configure('acl = ["group:hr"]')
        home.sync()
        home.configure()
        client = signed_in(server, server.admin)
        form = hidden(client.get("/console/generations/rebuild"))
        for path in ("/console/generations/rebuild", "/console/retry"):
            answer = client.post(path, data=form)
            assert answer.status_code == 409 and "newer rules" in answer.text
        assert not server.found("salary")
        home.configure('[sources.globex]\nurl = "globex"\ntenant = "globex"')
        assert "globex" not in client.get("/console").text
        assert client.post("/console/retry", data=form).status_code == 403
        home.config.write_text("[broken")
        assert "The config cannot be used" in client.get("/console").text
