"""A real server process on loopback, and requests to it."""

import json
import re
import time
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

from ragline.http import auth
from ragline.pipeline.config import load_project
from ragline.schemas.access import Reader
from tests.kit import start

SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0cy1vbmx5LTEyMzQ1Ng=="


def until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def signed(body, id="one", secret=SECRET, at=None):
    at, text = at or datetime.now(UTC), json.dumps(body)
    headers = {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp()))}
    return {"content": text, "headers": headers | {"webhook-signature": Webhook(secret).sign(id, at, text)}}


class Server:
    def __init__(self, root, module="tests.with_fake_model", **options):
        self.project, self.log = load_project(root / "ragline.toml"), root / "server.log"
        with self.log.open("w") as log:
            self.process = start(
                "serve", "--port", 0, cwd=root, module=module, stdout=log, stderr=log, **options
            )
        self.url = until(self._url, 600)
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self.admin = self.token()

    def _url(self):
        assert self.process.poll() is None, self.log.read_text()
        lines = self.log.read_text().split("\n")[:-1]
        return next((json.loads(line)["url"] for line in lines if '"url"' in line), None)

    def token(self, scope="admin", tenant="default", principals=(), seconds=3600):
        return auth.issue(self.project, scope, Reader(tenant=tenant, principals=principals), seconds)

    def ask(self, method, path, token=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {token or self.admin}"} | (headers or {})
        return self.http.request(method, path, headers=headers, **options)

    def event(self, *paths, source="docs", **options):
        return self.ask("POST", "/v1/events", json={"source": source, "paths": paths}, **options)

    def push(self, path, text, query="", **options):
        url = f"/v1/sources/inbox/documents/{path}?{query}"
        return self.ask("DELETE" if text is None else "PUT", url, content=text, **options)

    def ended(self, answer, token=None):
        assert answer.status_code == 202, answer.text

        def job():
            found = self.ask("GET", f"/v1/jobs/{answer.json()['job']}", token).json()
            return found["state"] in ("done", "dead") and found

        return until(job)

    def found(self, query, token=None, **more):
        answer = self.ask("POST", "/v1/search", token, json={"query": query, "mode": "bm25"} | more)
        assert answer.status_code == 200, answer.text
        return sorted({hit["path"] for hit in answer.json()["hits"]})

    def press(self, path):
        """Presses a button of the console, and returns the page of its task once that has ended."""
        form = dict(re.findall(r'name="(csrf)" value="([^"]*)"', self.ask("GET", "/console").text))
        task = self.ask("POST", f"/console{path}", data=form).headers["location"]
        return until(lambda: "http-equiv" not in (text := self.ask("GET", task).text) and text)

    def metrics(self):
        lines = (line.rpartition(" ") for line in self.ask("GET", "/metrics").text.splitlines())
        return {name.removeprefix("ragline_"): float(value) for name, _, value in lines if name[0] != "#"}

    def drain(self, seconds=60):
        until(lambda: not self.metrics()["queue_depth"], seconds, 0.1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
