import json
import logging
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from ragline.http.auth import BadToken, Grant, Verifier, signing_key
from ragline.pipeline.config import load_project
from ragline.schemas.access import Reader
from ragline.schemas.errors import TransientError
from tests.kit import ROOT

KEY = ec.generate_private_key(ec.SECP256R1())


def verifier(home):
    return Verifier(load_project(home.config))


def issued(key=KEY, algorithm="ES256", kid="one", **changes):
    claims = {"iss": "idp", "aud": "ragline", "exp": time.time() + 60, "org": "acme", "groups": ["hr"]}
    claims |= {"scope": "openid admin rag:search"} | changes
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": kid})


def trust(home, provider, settings=""):
    home.configure(f'[server]\njwks_url = "{provider.url}"\nissuer = "idp"\ntenant_claim = "org"\n{settings}')
    return verifier(home).verify


@pytest.fixture
def provider(home):
    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_response(
                403 if "Python-urllib" in self.headers["User-Agent"] else 200
            )  # As Cloudflare.
            self.end_headers()
            self.wfile.write(server.body.encode())

    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        public = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        server.asked, server.body = 0, json.dumps({"keys": [public | {"kid": "one"}]})
        server.url = f"http://127.0.0.1:{server.server_port}/keys"
        trust(home, server, 'principals_claim = "groups"\nscope_prefix = "rag:"')
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_command_prints_a_token_that_expires(home):
    options = ["--scope", "write", "--tenant", "acme", "--principal", "a", "--principal", "b"]
    token = home.run("token", *options, "--expires", "2h").stdout.strip()
    assert verifier(home).verify(token) == Grant({"write"}, Reader(tenant="acme", principals=("a", "b")))
    assert abs(jwt.decode(token, options={"verify_signature": False})["exp"] - time.time() - 7200) < 60
    assert "--expires takes" in home.run("token", *options, "--expires", "never", status=2).stderr


def test_the_key_is_made_once_and_is_private(home):
    project = load_project(home.config)
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(signing_key, [project] * 4))) == 1
    assert (project.state / "token.key").stat().st_mode & 0o777 == 0o600
    assert (project.state / ".gitignore").exists()


def test_a_key_from_a_setting_needs_no_state(home, monkeypatch):
    monkeypatch.setenv("RAGLINE_SERVER__TOKEN_KEY", "k" * 32)
    token = home.run("token", "--scope", "admin").stdout.strip()
    assert verifier(home).verify(token).scopes == {"search", "write", "metrics", "admin"}
    assert not (home.root / ".ragline").exists()
    monkeypatch.setenv("RAGLINE_SERVER__TOKEN_KEY", "x" * 32)
    with pytest.raises(BadToken):
        verifier(home).verify(token)
    monkeypatch.setenv("RAGLINE_SERVER__TOKEN_KEY", "hush")
    assert "hush" not in home.run("token", "--scope", "admin", status=2).stderr


def test_a_providers_tokens_are_checked_against_its_cached_keys(home, provider):
    verify = verifier(home).verify
    assert verify(issued()) == Grant({"search"}, Reader(tenant="acme", principals=("hr",)))
    assert verify(home.run("token", "--scope", "write").stdout.strip()).scopes == {"write"}
    for token in [
        issued(iss="other"),
        issued(aud="other"),
        issued(exp=1),
        issued(exp=None),
        issued(org=None),
        issued(groups=[{}]),
        issued(kid="unknown"),
        issued(ec.generate_private_key(ec.SECP256R1())),
        issued(None, "none"),
        issued("k" * 32, "HS256"),
        issued("k" * 64, "HS512"),
    ]:
        with pytest.raises(BadToken):
            verify(token)
    assert provider.asked == 1


def test_a_broken_provider_is_not_the_tokens_fault(home, provider):
    provider.body = "<html>"
    with pytest.raises(TransientError):
        verifier(home).verify(issued())


def test_a_providers_token_can_only_search_unless_the_config_names_the_claim(home, provider):
    verify = trust(home, provider)
    for scope in ("admin", "search write metrics admin", ["search", "write"]):
        assert verify(issued(scope=scope, all_tenants=True)) == Grant({"search"}, Reader(tenant="acme"))
    assert verify(issued(scope="openid write metrics")).scopes == set()
    verify = trust(home, provider, 'scope_claim = "realm_access.roles"')
    assert verify(issued(scope="admin", realm_access={"roles": ["write"]})).scopes == {"write"}
    assert verify(issued(scope="admin")).scopes == set()
    assert "admin" in trust(home, provider, 'scope_claim = "scope"')(issued(scope="admin")).scopes


@pytest.mark.parametrize(
    ("setting", "principals"),
    [
        ('"realm_access.roles"', ("staff",)),
        ('"resource_access.rag.example.roles"', ("editor",)),
        ('"https://example.com/teams"', ("red",)),
        ('["sub", "groups"]', ("ann", "hr")),
        ('{ sub = "user:", "realm_access.roles" = "role:" }', ("user:ann", "role:staff")),
    ],
)
def test_principals_come_from_nested_claims_and_from_several(home, provider, setting, principals):
    claims = {
        "sub": "ann",
        "realm_access": {"roles": ["staff"]},
        "resource_access": {"rag.example": {"roles": ["editor"]}},
        "https://example.com/teams": ["red"],
    }
    verify = trust(home, provider, f"principals_claim = {setting}")
    assert verify(issued(**claims)).reader.principals == principals


def test_a_missing_claim_is_logged_once(home, provider, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ragline"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ragline"), "propagate", False)
    verify = trust(home, provider, 'principals_claim = ["groups", "org.roles"]')
    assert verify(issued()).reader.principals == verify(issued()).reader.principals == ("hr",)
    assert caplog.text.count("org.roles") == 1


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_a_token_whose_groups_did_not_fit_is_refused_with_the_cause(home, provider, overage):
    token = issued(groups=None, roles=["staff"], **overage)
    with pytest.raises(BadToken, match="left the claim groups out"):
        verifier(home).verify(token)
    assert trust(home, provider, 'principals_claim = "roles"')(token).reader.principals == ("staff",)


def test_a_providers_clock_may_lead_but_an_expired_token_is_refused(home, provider):
    verify = verifier(home).verify
    assert verify(issued(nbf=time.time() + 30, iat=time.time() + 30)).scopes == {"search"}
    for token in (issued(nbf=time.time() + 600), issued(exp=time.time() - 1)):
        with pytest.raises(BadToken):
            verify(token)


def test_the_example_in_the_docs_takes_a_token_without_a_tenant(home, provider):
    with pytest.raises(BadToken, match="default_tenant"):
        verifier(home).verify(issued(org=None))
    example = re.search(r"\[server\]\njwks_url.*?(?=```)", (ROOT / "docs/access.md").read_text(), re.S)[0]
    home.configure(re.sub(r'jwks_url = ".*"', f'jwks_url = "{provider.url}"', example))
    grant = verifier(home).verify(issued(iss="https://login.example.com/", scope="search"))
    assert grant == Grant({"search"}, Reader(principals=("hr",)))
