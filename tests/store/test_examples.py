"""examples/, run with the default model against what `ragline sync` wrote to a server or its stand-in."""

import ast
import os
import re
import runpy
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

import pytest
from huggingface_hub import constants

from tests.kit import ROOT, Home

EXAMPLES = ROOT / "examples"
LEAVE = "How many days of annual leave do I get?"
HANDBOOK = """# Handbook

## Annual leave

Every employee gets twenty-five days of paid annual leave a year. Five unused days carry over until March.

Ask your manager two weeks before a holiday. Public holidays do not count against the allowance.

## Parking

The garage under the office opens at seven. Bicycles go in the racks beside the loading dock.
"""
SETTINGS = """
[[sources.docs.rules]]
glob = "hr/**"
acl = ["group:hr"]

[sources.acme]
url = "acme"
tenant = "acme"

[chunking]
child_tokens = 32
parent_tokens = 64
"""
# Of the same dimension, so that Qdrant would take the old model's vectors.
OTHER_MODEL = """
[embedding]
model = "sentence-transformers/all-MiniLM-L6-v2"
runtime = "sentence-transformers"
query_prompt = "question: "
"""


def offline():
    """Ragline has fetched the model, so the examples need not ask the hub."""
    return patch.object(constants, "HF_HUB_OFFLINE", True)


def needing(name, package):
    missing = not os.environ.get("CI") and not find_spec(package)
    return pytest.param(name, marks=pytest.mark.skipif(missing, reason=f"needs {package}"))


@pytest.fixture(
    params=[
        "with_qdrant_client",
        needing("with_langchain", "langchain_qdrant"),
        needing("with_llamaindex", "llama_index"),
    ]
)
def example(request, monkeypatch):
    """A script. All share one `common` module, and so one loaded model."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delenv("QDRANT_API_KEY", raising=False)
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its threads spin while other tests hold the cores.
    yield str(EXAMPLES / f"{request.param}.py")
    torch.set_num_threads(threads)


@pytest.fixture
def synced(tmp_path, qdrant):
    home = Home(tmp_path / "home")
    home.configure(f'{SETTINGS}\n[qdrant]\nurl = "{qdrant.url}"\nalias = "{qdrant.alias}"')
    home.write("handbook.md", HANDBOOK)
    # A document's own metadata must not pass for its place.
    home.write("handbook.md.meta.json", {"metadata": {"source": "forged", "path": "forged.md"}})
    home.write("hr/closed.md", "Directors get forty days of annual leave.")
    home.write("own.md", "---\nacl: [user:ana]\n---\nAna gets thirty days of annual leave.")
    home.write("hr/both.md", "---\nacl: [user:ana]\n---\nAna's annual leave is under review.")
    home.write("nobody.md", "---\nacl: []\n---\nA draft on annual leave.")
    (home.root / "acme").mkdir()
    (home.root / "acme" / "acme.md").write_text("Acme gives twenty days of annual leave.")
    home.sync()
    return home


@pytest.fixture
def run(example, qdrant, monkeypatch, capsys):
    """Runs the script, and gives the (source, path, text) that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [example, *arguments, "--url", qdrant.url, "--alias", qdrant.alias])
        with offline():
            runpy.run_path(example, run_name="__main__")
        _, *parts = re.split(r"^\[(\w+)\] (\S+)\n", capsys.readouterr().out, flags=re.MULTILINE)
        return list(zip(parts[::3], parts[1::3], map(str.strip, parts[2::3]), strict=True))

    return run


def test_the_best_parent_comes_first_and_once(synced, run, qdrant):
    payloads = [stored.payload for stored in synced.points() if stored.payload["path"] == "handbook.md"]
    leave, *siblings = [payload for payload in payloads if "twenty-five" in payload["parent_text"]]
    parking = next(payload for payload in payloads if "garage" in payload["text"])
    assert siblings and leave["parent_id"] != parking["parent_id"]

    qdrant.requests.clear()
    parents = [("docs", "handbook.md", payload["parent_text"]) for payload in (leave, parking)]
    assert run(LEAVE) == parents
    assert run("Where can I put my bike?", "--chunks", "1") == parents[1:]
    # A key that is scoped to the alias may name nothing else.
    assert {request.collection for request in qdrant.requests} == {qdrant.alias}
    assert all(request.body["params"]["acorn"]["enable"] for request in qdrant.sent("query_one"))
    assert qdrant.writes() == []


def test_a_reader_must_be_in_the_tenant_and_on_both_lists(synced, run):
    def paths(*arguments):
        return {path for _, path, _ in run(LEAVE, *arguments)}

    hr, ana = ("--principal", "group:hr"), ("--principal", "user:ana")
    assert paths() == {"handbook.md"}
    assert paths(*hr) == {"handbook.md", "hr/closed.md"}
    assert paths(*ana) == {"handbook.md", "own.md"}
    assert paths(*hr, *ana) == {"handbook.md", "hr/closed.md", "own.md", "hr/both.md"}
    assert paths("--tenant", "acme", *hr, *ana) == {"acme.md"}
    assert paths("--tenant", "other") == set()


def test_a_swap_is_followed_and_the_old_embedding_version_finds_nothing(synced, example, run, qdrant):
    common, search = import_module("common"), runpy.run_path(example)["search"]
    old = common.resolve(common.QdrantClient(qdrant.url, check_compatibility=False), qdrant.alias)

    def found(index):
        with offline():
            return search(index, LEAVE, common.readable(index, "default", []), 10)

    assert found(old)
    assert not found(replace(old, embedding_version="another"))
    synced.configure(synced.settings + OTHER_MODEL)
    assert synced.json("rebuild")["swapped"]
    synced.write("sick.md", "Send a doctor's note after three days of illness.")
    synced.sync()

    assert not found(old)
    assert run("When do I need a note from a doctor?")[0][1] == "sick.md"
    assert "twenty-five" in run(LEAVE)[0][2]
    sent = qdrant.sent("query_one")[-1].body["query"]["nearest"]
    synced.hits(LEAVE, "--mode", "dense")
    raglines = qdrant.sent("query")[-2].body["searches"][0]["query"]["nearest"]  # The last finds copies.
    assert sent == pytest.approx(raglines, abs=1e-4)


def test_an_index_that_cannot_be_read_is_named(home, qdrant, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    resolve = import_module("common").resolve
    with pytest.raises(LookupError, match=f"no alias {qdrant.alias}"):
        resolve(qdrant.local, qdrant.alias)
    home.configure(f'[qdrant]\nurl = "{qdrant.url}"\nalias = "{qdrant.alias}"')
    home.write("a.md", "apple")
    home.sync()
    qdrant.local.update_collection(qdrant.names()[0], metadata={"embedding_service": {"url": qdrant.url}})
    with pytest.raises(LookupError, match="embedded by a service"):
        resolve(qdrant.local, qdrant.alias)


def test_the_examples_import_nothing_of_ragline():
    nodes = [node for file in EXAMPLES.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {name.partition(".")[0] for name in names}
    assert "qdrant_client" in packages
    assert not packages & {"ragline", "flows", "pipeline", "schemas"}
