"""What every remote source must do, and a server to do it against."""

import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from ragline.pipeline.plan.recorded_sources import known_sources
from tests.kit import counts

SECRET = "hunter2hunter2"


def configure(home, url, text=""):
    home.config.write_text(f'[sources.docs]\nurl = "{url}"\nsecret = "{SECRET}"\n{text}\n')


def check_life_cycle(home, kind, put, remove, start=b"The antelope"):
    """`put(name, text)` and `remove(name)` change the document NAME.md."""
    put("a", "The aardvark digs at night.")
    put("b", "The badger sleeps by day.")
    assert counts(home.sync()) == {"added": 2}
    with patch.object(kind, "read", side_effect=AssertionError("an unchanged document was read")):
        assert counts(home.sync()) == {"unchanged": 2}
    put("a", "The antelope runs at night.")
    put("c", "The cheetah runs by day.")
    remove("b")
    assert counts(home.sync()) == {"added": 1, "updated": 1, "deleted": 1}
    assert home.found("aardvark badger") == []
    assert home.found("antelope cheetah") == ["a.md", "c.md"]
    with home.open() as kb:  # A process that has listed nothing, and finds no copy.
        shutil.rmtree(home.root / ".ragline" / "sources", ignore_errors=True)
        connector = kb.connector(known_sources(kb)["docs"])
        assert connector.read("a.md", 12) == start
        assert not connector.has("a.md.meta.json")
        assert "c.md" in connector.list(["c.md"]).files


def check_failure(home, cause):
    """After `check_life_cycle`: it says why, deletes nothing, and shows and stores no secret."""
    result = home.run("sync", "--allow-mass-delete", status=1)
    assert cause in " ".join(result.output.split())
    assert home.found("antelope cheetah") == ["a.md", "c.md"]
    assert SECRET not in result.output + home.run("status", "--json", status=None).output
    for file in (home.root / ".ragline").rglob("*"):
        assert not file.is_file() or SECRET.encode() not in file.read_bytes(), file


@contextmanager
def serving(answer):
    """`answer(request)` gives status, headers and body. Yields the server's HOST:PORT."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
