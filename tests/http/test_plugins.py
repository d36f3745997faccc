"""A user's parser, step and connector under a real server."""

from ragline.schemas.ledger import document_id
from tests.http.running import Server

PLUGINS = """
import re
from pathlib import Path

import ragline


def parse_cue(data):
    return "# Album\\n\\n" + data.decode().removeprefix("TITLE ")


def redact(document):
    return document.map_text(lambda text: re.sub(r"EMP-\\d+", "[staff id]", text))


class Wiki(ragline.Connector):
    def list(self):
        return ["page.md"]

    def read(self, path):
        return Path(__file__).with_name("wiki.txt").read_text()
"""
CONFIG = """
[[sources.docs.rules]]
glob = "*.cue"
parser = "ours:parse_cue"
[sources.inbox]
url = "push:"
[sources.wiki]
url = "wiki://handbook"
[connectors]
wiki = "ours:Wiki"
"""
EARLIER = {
    "text.md": "# Okapi EMP-1\n\n## About EMP-2\n\nThe okapi knows EMP-3.",
    "title.md": "---\ntitle: Of EMP-4\nauthor: EMP-5\n---\n\nAn okapi grazes.",
    "tags.md": "---\nowner: EMP-6\n---\n\nAn okapi sleeps.",
}


def test_plugins_serve_every_way_in_and_no_page_shows_what_a_step_removed(home):
    (plugins := home.root / "ours.py").write_text(PLUGINS.replace("EMP-", "NONE-"))
    (wiki := home.root / "wiki.txt").write_text("Nothing yet.")
    for name, text in EARLIER.items():
        home.write(name, text)
    home.configure(CONFIG + '[enrich]\nsteps = ["ours:redact"]')
    with Server(home.root) as server:
        server.press("/retry")
        home.run("rebuild")  # Generation 1 is kept, with the text from before the edit of the step.
        assert "EMP-6" in server.ask("GET", f"/console/documents/{document_id('docs', 'tags.md')}").text
        plugins.write_text(PLUGINS)
        server.ended(server.event(*EARLIER))

        home.write("album.cue", "TITLE An okapi sings for EMP-7.")
        wiki.write_text("An okapi edits for EMP-8.")
        push = server.push("push.md", "An okapi writes to EMP-9.", 'metadata={"sender":"EMP-10"}')
        for answer in (push, server.event("album.cue"), server.event("page.md", source="wiki")):
            assert server.ended(answer)["state"] == "done"
        home.write("album.cue", "TITLE An okapi hums for EMP-11.")
        assert "1 updated" in server.press(f"/documents/{document_id('docs', 'album.cue')}/retry")

        places = [
            ("inbox", "push.md"),
            ("wiki", "page.md"),
            *(("docs", name) for name in [*EARLIER, "album.cue"]),
        ]
        assert server.found("okapi", top_k=10) == sorted(path for _, path in places)
        pages = ["/search?query=okapi&top_k=10&", *(f"/documents/{document_id(*place)}?" for place in places)]
        for page in ["?", "/documents?", "/generations?", *pages]:
            for generation in ("generation=1", ""):
                answer = server.ask("GET", f"/console{page}{generation * (page in pages)}")
                assert answer.status_code == 200 and "EMP-" not in answer.text, (page, generation)
            assert page not in pages or "[staff id]" in answer.text, page
