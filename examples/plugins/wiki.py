"""A connector for a wiki with a small JSON API. Copy it beside ragline.toml, and add there:

    [connectors]
    wiki = "wiki:Wiki"

    [sources.handbook]
    url = "wiki://wiki.example"
    options = { token = "..." }

The wiki answers GET /api/pages with [{"id": 7, "revision": 3, "readers": ["group:hr"]}, ...], and
GET /api/pages/7 with {"title": "...", "body": "...", "readers": ["group:hr"]}.
"""

import json
from collections.abc import Iterator
from typing import Any

import httpx
from pydantic import BaseModel, SecretStr

import ragline


class Wiki(ragline.Connector):
    class Settings(BaseModel):
        token: SecretStr
        https: bool = True

    def list(self) -> Iterator[ragline.Item]:
        for page in self._get("pages"):
            yield ragline.Item(f"{page['id']}.md", version=page["revision"])
            # Who may read a page goes in its sidecar, which is listed and read like any other file.
            yield ragline.Item(f"{page['id']}.md.meta.json", version=page["readers"])

    def read(self, path: str) -> str:
        page = self._get(f"pages/{path.partition('.')[0]}")
        if path.endswith(".meta.json"):
            return json.dumps({"acl": page["readers"]})
        return f"# {page['title']}\n\n{page['body']}"

    def _get(self, route: str) -> Any:
        site = self.url.replace("wiki", "https" if self.settings.https else "http", 1).rstrip("/")
        headers = {"Authorization": f"Bearer {self.settings.token.get_secret_value()}"}
        return httpx.get(f"{site}/api/{route}", headers=headers, timeout=30).raise_for_status().json()
