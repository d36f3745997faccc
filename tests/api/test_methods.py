"""Each method of the Python API, its errors, and what importing it does."""

import json
import re
import shutil

import pytest

import ragline
from ragline.pipeline.config import load_project
from tests.kit import ROOT, SAMPLE, finish, prose, start

PUSH = '[sources.app]\nurl = "push:"'


@pytest.fixture
def kb(home):
    with ragline.open(home.config) as kb:
        yield kb


def paths(kb, query, **options):
    return sorted(hit.path for hit in kb.search(query, mode="bm25", **options).hits)


def test_the_manuals_snippets_run(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE, "handbook", ignore=shutil.ignore_patterns("finance"))
    shutil.copy(ROOT / "data/sample-golden.jsonl", "golden.jsonl")
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        if language == "toml":
            (tmp_path / "ragline.toml").write_text(code)
        else:
            exec(code, names)
    assert not names["report"].needs_a_person and names["trial"].generation == 2


SCRIPT = """
import asyncio, logging, os, signal, sys
environment = dict(os.environ)
import ragline
assert dict(os.environ) == environment and "pydantic" not in sys.modules

def settings():
    logs = [(log.level, log.propagate, log.handlers[:]) for log in map(logging.getLogger, ("", "ragline"))]
    return logs, list(map(signal.getsignal, signal.valid_signals())), sys.getswitchinterval(), os.getcwd()

async def cell():
    before = settings()
    with ragline.open() as kb:
        assert kb.sync("docs").documents.added == 2
        print(kb.search("how much vacation?").hits[0].path)
    assert settings() == before

print("started")
asyncio.run(cell())
"""


def test_a_script_with_no_guard_works_in_a_running_loop_with_the_real_model(home):
    home.write("leave.md", "Employees get twenty days of paid annual leave.")
    home.write("vpn.html", "<p>Restart the tunnel client to reconnect.</p>")
    (home.root / "script.py").write_text(SCRIPT)
    assert finish(start(cwd=home.root, module="script")) == ("started\nleave.md\n", "")


def test_every_public_name_can_be_imported():
    assert {"open", "Ragline", "Document", "SyncReport"} <= set(dir(ragline))
    assert [getattr(ragline, name).__name__ for name in ragline.__all__] == ragline.__all__
    assert {name for names in ragline._EXPORTS.values() for name in names} == {"open", *ragline.__all__}


def test_reports_and_hits_are_those_of_the_cli(home, kb):
    file = home.write("hr/a.md", "# Leave\n\nwalrus")
    assert kb.sync(dry_run=True).plan[0].path == "hr/a.md"
    assert kb.sync().documents.added == 1
    for answer, command in [
        (kb.search("walrus", filter={"folder": "hr"}), ["search", "walrus", "--filter", "folder=hr"]),
        (kb.status(), ["status"]),
        (kb.history("docs", "hr/a.md"), ["history", "docs", "hr/a.md"]),
        (kb.inspect(file), ["inspect", file]),
    ]:
        assert json.loads(answer.model_dump_json()) == home.json(*command)


def test_every_operation(home, kb):
    home.write("a.md", f"walrus {prose(1)}")
    home.write("b.md", "narwhal")
    assert kb.update("docs", ["a.md"]).documents.added == 1 and paths(kb, "narwhal") == []
    home.write("bad.pdf", "no pdf")
    assert kb.sync().needs_a_person and kb.retry().documents.failed == 1
    assert [finding.against for finding in kb.health().findings] == ["whole"]
    assert [failure.path for failure in kb.acknowledge()] == ["bad.pdf"]
    assert kb.reconcile().drift == 0 and not kb.health().findings

    chunks = kb.status().chunks
    built = kb.rebuild(chunking={"child_tokens": 64}, model="another", swap=False, force=True)
    assert kb.promote(built.generation).swapped
    assert kb.status().live.embedding_model == "another" and kb.status().chunks > chunks
    [row] = kb.documents(path="b.m").rows
    assert kb.document(row.id, generation=1).row.path == "b.md"
    assert paths(kb, "narwhal", generation=1) == ["b.md"]
    assert kb.rollback().generation == 1
    kb.discard(kb.rebuild(chunking={"child_tokens": 100}, swap=False).generation)
    assert [generation.id for generation in kb.status().generations] == [1, 2]

    kb.backup(str(home.root / "copy.db"))
    assert (home.root / "copy.db").stat().st_size
    (home.docs / "b.md").unlink()
    assert kb.purge("docs", "b.md").documents == 1 and paths(kb, "narwhal") == []
    assert kb.gc().generations == []


def test_a_push_is_searchable_when_it_returns(home, kb):
    home.configure(PUSH)
    assert (
        kb.push("app", "./a.md", "walrus", acl=["hr"], metadata={"year": 2025}, version=2).state == "indexed"
    )
    assert paths(kb, "walrus") == []
    assert paths(kb, "walrus", principals={"hr"}, filter={"year": 2025}) == ["a.md"]
    assert kb.push("app", "a.md", b"narwhal", version=1).state == "skipped"
    assert kb.push("app", "a.md", b"penguin", version=3).state == "held"
    assert paths(kb, "penguin") == []
    [hit] = kb.search("penguin", principals=["hr"]).hits
    assert kb.read(hit.chunk_id, principals=["hr"]).text == "penguin"
    with pytest.raises(ragline.RaglineError, match="no such chunk"):
        kb.read(hit.chunk_id)

    assert kb.delete("app", "a.md").state == "deleted"
    assert paths(kb, "penguin", principals=["hr"]) == [] and kb.status().queued == 0
    assert kb.push("app", "bad.pdf", b"no pdf").state == "failed"
    with pytest.raises(ragline.RaglineError, match="takes no pushes"):
        kb.push("docs", "a.md", "walrus")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("search", {"query": "a", "principals": "group:hr"}, "principals: give a list"),
        ("search", {"query": "a", "principals": [""]}, "principals"),
        ("search", {"query": "a", "tenant": None}, "tenant"),
        ("search", {"query": "a", "top_k": 0}, "top_k"),
        ("search", {"query": "a", "filter": {"folder": []}}, "filter"),
        ("read", {"chunk_id": "a", "principals": "hr"}, "principals: give a list"),
        ("sync", {"allow_wider_access": True, "only": "*.md"}, "only: give a list"),
        ("update", {"source": "docs", "paths": ["../a.md"]}, "relative to its source"),
        ("push", {"source": "app", "path": "a.md", "data": None}, "data"),
        ("push", {"source": "app", "path": "a.md", "data": "a", "version": -1}, "version"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_done(home, kb, method, arguments, message):
    with pytest.raises(ragline.BadArgument, match=message):
        getattr(kb, method)(**arguments)
    assert not (home.root / ".ragline").exists()


def test_a_rebuilds_chunking_is_checked_together_with_the_configs(home, kb):
    home.configure("[chunking]\nchild_tokens = 64")
    home.write("a.md", "walrus")
    kb.sync()
    with pytest.raises(ragline.BadArgument, match="did you mean child_tokens"):
        kb.rebuild(chunking={"child_token": 64})
    assert kb.rebuild(chunking={"parent_tokens": 250}).swapped


def test_an_edit_of_the_config_applies_to_the_next_operation(home, kb):
    home.write("a.md", "walrus")
    kb.sync()
    home.configure("acl = [")
    assert paths(kb, "walrus") == ["a.md"]
    with pytest.raises(ragline.RaglineError, match="Cannot read"):
        kb.sync()
    home.configure('acl = ["hr"]')
    assert not kb.sync().needs_a_person and paths(kb, "walrus") == []


def test_an_outdated_config_brings_old_rules_back_only_by_a_plain_sync(home):
    home.write("a.md", "walrus")
    with ragline.Ragline(load_project(home.config)) as kb:
        kb.sync()
        home.configure('acl = ["hr"]')
        home.sync()
        assert "newer rules" in kb.sync(restore_rules=False).problems[0]
        with pytest.raises(ragline.RaglineError, match="newer rules"):
            kb.update("docs", ["a.md"])
        kb.reconcile()
        assert paths(kb, "walrus") == []
        kb.sync()
        assert paths(kb, "walrus") == ["a.md"]
