"""Parsers and steps, from the config to what readers see."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.http.running import Server
from tests.kit import ROOT, counts, finish

PRIVATE = ("an.nguyen", "912 345")
CONFIG = """
[[sources.docs.rules]]
glob = "*.cue"
parser = "ours:parse_cue"
[enrich]
steps = STEPS
"""
OURS = """
import ragline

def parse_cue(data):
    if data.startswith(b"bad"):
        raise ValueError(data)
    return "# Album\\n\\n" + data.decode().replace("TRACK", "song")

def label(document):
    if "draft" in document.markdown:
        raise ragline.Skipped("a draft")
    return document.with_metadata(music="song" in document.markdown)
"""
SCRIPT = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import ragline, tests.kit

tests.kit.FakeModel().install()
with ragline.open() as kb:
    print(kb.sync().documents.added)
"""


def use(home, *steps, ours=OURS):
    shutil.copy(ROOT / "examples/plugins/redact.py", home.root)
    (home.root / "ours.py").write_text(ours)
    home.configure(CONFIG.replace("STEPS", json.dumps(steps)))


def leaks(*seen):
    return [secret for secret in PRIVATE if secret in str(seen)]


def test_the_example_step_applies_at_the_next_sync_and_no_rollback_undoes_it(home):
    front = "---\ntitle: Ask an.nguyen@corp.vn\nauthor: an.nguyen@corp.vn\nphone: 0912 345 678\n---\n"
    home.write("a.md", f"{front}# Desk of an.nguyen@corp.vn\n\nGọi +84 912 345 678 about the apples.")
    home.write("b.md", "Nothing private about bananas.")
    use(home)
    home.sync()
    home.run("rebuild", "--force")
    assert leaks(home.hits("apples"))
    use(home, "redact:redact")
    home.sync()
    for command in ("sync", "rollback"):
        home.run(command)
        hits, payloads = home.hits("apples"), [point.payload for point in home.points()]
        assert "Gọi [phone]" in hits[0]["text"]
        assert not leaks(hits, payloads, home.json("history", "docs", "a.md"), home.json("status"))
    assert not leaks(home.json("inspect", home.docs / "a.md"))
    home.assert_equals_a_fresh_build()


def test_a_parser_and_steps_tag_skip_and_fail_single_documents(home):
    for name, text in [("a.cue", "TRACK one"), ("bad.cue", "bad an.nguyen@corp.vn"), ("c.md", "draft one")]:
        home.write(name, text)
    home.write("d.md", "Memo one")
    use(home, "ours:label", "redact:redact")
    report = home.sync(status=1)
    assert counts(report) == {"added": 2, "failed": 1, "skipped": 1}
    assert "ours:parse_cue raised ValueError" in report["failures"][0]["reason"] and not leaks(report)
    assert home.found("one", "--filter", "music=true") == ["a.cue"]
    shown = home.json("inspect", home.docs / "a.cue")
    assert (shown["markdown"], shown["metadata"]) == ("# Album\n\nsong one", {"music": True})
    use(home, "ours:label", ours=OURS.replace('"draft" in', '"Memo" in').replace('b"bad"', 'b"worse"'))
    home.sync()
    assert home.found("one corp") == ["a.cue", "bad.cue", "c.md"]


@pytest.mark.parametrize("broken", ["def label(document): pass", "def parse_cue(data): pass"])
def test_nothing_is_indexed_without_its_plugin(home, broken):
    home.write("a.cue", "TRACK one")
    use(home, "ours:label", ours=broken)
    assert "Cannot load the" in home.run("sync", status=2).output


def test_a_server_notices_an_edited_step(home):
    step = "def label(document): return document.map_text(lambda text: text.replace('apple', 'WORD'))\n"
    use(home, "ours:label", ours=OURS + step.replace("WORD", "pear"))
    home.write("a.md", "apple")
    home.sync()
    with Server(home.root) as server:
        for word in ("kiwi", "plum"):
            (home.root / "ours.py").write_text(OURS + step.replace("WORD", word))
            home.write(f"{word}.cue", f"TRACK apple {word[::-1]}")
            server.ended(server.event(f"{word}.cue"))
            assert f"{word}.cue" in server.found(word) and server.found("apple") == []


def test_a_script_needs_no_main_guard(home):
    (home.root / "app.py").write_text(SCRIPT)
    home.write("a.cue", "TRACK one")
    use(home, "ours:label")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    assert finish(subprocess.Popen([sys.executable, "app.py"], cwd=home.root, **pipes))[0] == "1\n"
