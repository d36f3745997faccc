import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.config import load_project
from ragline.server.tokens import BadToken, Grant, Verifier, signing_key
from schemas.access import Reader
from schemas.errors import PassingError

KEY = ec.generate_private_key(ec.SECP256R1())


def verifier(home):
    return Verifier(load_project(home.config))


def issued(key=KEY, algorithm="ES256", kid="one", **changes):
    claims = {"iss": "idp", "aud": "ragline", "exp": time.time() + 60, "org": "acme", "groups": ["hr"]}
    claims |= {"scope": "openid admin rag:search"} | changes
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": kid})


@pytest.fixture
def provider(home):
    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.body.encode())

    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        public = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        server.asked, server.body = 0, json.dumps({"keys": [public | {"kid": "one"}]})
        home.configure(
            f'[server]\njwks_url = "http://127.0.0.1:{server.server_port}/keys"\nissuer = "idp"\n'
            'tenant_claim = "org"\nprincipals_claim = "groups"\nscope_prefix = "rag:"'
        )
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
    with pytest.raises(PassingError):
        verifier(home).verify(issued())
