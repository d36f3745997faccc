"""Parsers and steps in real sandbox processes."""

from datetime import UTC, datetime

import pytest

from ragline.pipeline import plugins
from ragline.pipeline.parse.sandbox import parse_isolated, run_steps
from ragline.schemas.document import Block, Document
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings

SETTINGS = ParsingSettings()
# Each file or document holds the expression that the plugin evaluates.
OURS = """
import os, sys
from datetime import datetime
from ragline.schemas.document import Block, Document
from ragline.schemas.errors import Skipped

class OurSkip(Skipped): pass
def throw(error): raise error
def literal(): raise ValueError("no licence")
def parse(data): return eval(data)
def step(document): return eval(document.title)
def mark(document): return document.with_metadata(marked=True)
"""


@pytest.fixture
def find(tmp_path):
    (tmp_path / "ours.py").write_text(OURS)
    return lambda name: plugins.find(f"ours:{name}", tmp_path, "parser" if name == "parse" else "step")


def parse(find, *expressions):
    return parse_isolated([(text.encode(), ".cue", find("parse")) for text in expressions], SETTINGS)


def step(find, *expressions):
    blocks = (Block(kind="paragraph", text="Write to ann@example.com"),)
    documents = [Document(blocks=blocks, title=text) for text in expressions]
    return run_steps(documents, [find("step"), find("mark")], SETTINGS)


def test_a_parsers_result_is_cleaned_and_enriched(find):
    text, built, noisy = parse(
        find,
        r"'---\nauthor: Ann\nteam: hr\n---\n# Leave\r\n\r\nTwelve\0 days\ud800'",
        "Document.from_markdown('# A\\n\\n- b', title='T', created=datetime(2024, 1, 2), metadata={'a': 1})",
        "print('x' * 10**6) or os.write(1, b'y') and sys.stdin.read() + 'quiet'",
    )
    assert (text.title, text.author, text.markdown) == ("Leave", "Ann", "# Leave\n\nTwelve days")
    assert text.metadata["team"] == "hr"
    assert [block.kind for block in built.blocks] == ["heading", "list"]
    assert (built.title, built.created, built.metadata) == ("T", datetime(2024, 1, 2, tzinfo=UTC), {"a": 1})
    assert noisy.markdown == "quiet"


def test_a_bad_parser_fails_its_file_alone(find):
    cases = {
        "throw(KeyError('track'))": "raised KeyError at ours.py:10 ('track')",
        "sys.exit(0)": "raised SystemExit",
        "os._exit(3)": "crashed (status 3)",
        "None": "returned NoneType",
        "''": "found no text",
        r"'---\nacl: [hr]\n---\nClosed'": "returned an acl",
    }
    *errors, skip, good = parse(find, *cases, "throw(OurSkip('a draft'))", "'fine'")
    for error, reason in zip(errors, cases.values(), strict=True):
        assert f"the parser ours:parse {reason}" in error.reason
    assert (type(skip), str(skip), good.markdown) == (Skipped, "a draft", "fine")


def test_a_bad_step_fails_its_document_alone_and_never_quotes_it(find):
    cases = {
        "throw(ValueError(document.markdown))": "raised ValueError at ours.py:11",
        "literal()": "raised ValueError at ours.py:11: no licence",
        "document.markdown": "returned str, not a Document",
        "document.map_text(lambda text: None)": "returned a Document with invalid blocks",
        "document.model_copy(update={'metadata': {'a': os}})": "returned a Document with invalid metadata",
    }
    *errors, crash, empty, good = step(
        find, *cases, "os._exit(1)", "document.map_text(lambda text: '')", "document"
    )
    stored = [error.without_quote().reason.partition(" (`ragline inspect")[0] for error in errors]
    assert stored == [f"the step ours:step {reason}" for reason in cases.values()]
    assert {error.stage for error in [*errors, crash]} == {"enrich"} and "ours:step crashed" in crash.reason
    assert "left no text" in empty.reason and good.metadata == {"marked": True}


def test_a_steps_result_can_be_stored(find):
    [document] = step(
        find, r"document.with_metadata({'k\0': 'v'}, n=float('nan')).map_text('\ud800\0'.__add__)"
    )
    assert document.markdown == "Write to ann@example.com"
    assert document.metadata == {"k": "v", "n": None, "marked": True}


def test_a_warm_process_runs_the_version_that_it_is_asked_for(find, tmp_path):
    old = find("parse")
    assert parse(find, "'old'")[0].markdown == "old"
    (tmp_path / "ours.py").write_text("def parse(data): return 'new'")
    stale, fresh = parse_isolated([(b"'old'", ".cue", old), (b"'old'", ".cue", find("parse"))], SETTINGS)
    assert isinstance(stale, DocumentError) and stale.retryable and fresh.markdown == "new"


def test_map_text_reaches_all_text():
    tags = {"a": "x7", "b": [{"x7": "x7"}], "phone": 7, "count": 2}
    fields = {"title": "x7", "author": "x7", "warnings": ["x7"], "metadata": tags}
    mapped = Document.from_markdown("x7", **fields).map_text(lambda text: text.replace("7", "_"))
    assert "7" not in mapped.model_dump_json() and mapped.metadata["count"] == 2
    assert "metadata" not in Document().model_dump()
