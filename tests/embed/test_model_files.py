"""A model's files in the hub's cache, against a hub on loopback."""

import hashlib
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import pytest
from huggingface_hub import constants, hf_hub_download

from ragline.pipeline.embed import model_files
from ragline.schemas.errors import RaglineError

MODEL, COMMIT = "org/model", "a" * 40
FILES = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": b"weights"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        if "/tree/" in self.path:
            listing = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": "0"} for name in FILES]
            body = json.dumps(listing).encode()
        else:
            body = FILES[self.path.rpartition("/")[2]]
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(name):
    """Downloads one file, as another program that shares the cache might."""
    with patch.object(constants, "HF_HUB_DISABLE_TELEMETRY", True):
        hf_hub_download(MODEL, name)


def test_the_rest_of_a_partly_cached_model_is_downloaded_once(hub):
    fetch("config.json")
    folder = model_files.weights(MODEL, model_files.pin(MODEL, None))
    assert {file.name for file in folder.iterdir()} == set(FILES)
    hub.requests.clear()
    assert (model_files.weights(MODEL, COMMIT), hub.requests) == (folder, [])


def test_a_download_sends_no_telemetry_and_prints_nothing(hub, capfd, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ragline"), "handlers", [])  # A command in an earlier test set one.
    model_files.description(MODEL, COMMIT)
    assert hub.requests and all(MODEL in path and "torch" not in agent for path, agent in hub.requests)
    assert capfd.readouterr() == ("", "")


def test_with_no_network_a_whole_copy_is_used_and_a_partial_one_is_not(hub, monkeypatch):
    def offline():
        with monkeypatch.context() as offline:
            offline.setattr(constants, "HF_HUB_OFFLINE", True)
            return model_files.weights(MODEL, COMMIT)

    fetch("config.json")
    with pytest.raises(RaglineError, match="could not be downloaded"):
        offline()
    for name in FILES:
        fetch(name)
    assert {file.name for file in offline().iterdir()} == set(FILES)
