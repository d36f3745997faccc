"""What the tests share."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
import zlib
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from ragline.cli import app
from ragline.pipeline.config import load_project
from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import embedder
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.store.edge.store import EdgeStore
from ragline.pipeline.store.server.store import ServerStore
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion
from tests.store.points import scroll

ROOT = Path(__file__).parent.parent
QDRANT_URL = os.environ.get("RAGLINE_TEST_QDRANT_URL")  # A real server, which tests may fill and empty.
embedded_only = pytest.mark.parametrize("qdrant", [None], ids=["embedded"])
SAMPLE = ROOT / "data" / "sample"
_WORDS = [
    a + b + c for a in "bdfgklmnprtv" for b in ("a", "e", "i", "o", "u") for c in ("lo", "mi", "ra", "tu")
]


def prose(seed, paragraphs=3):
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(_WORDS, k=rng.randint(8, 16))).capitalize() + "."

    return "\n\n".join(" ".join(sentence() for _ in range(5)) for _ in range(paragraphs))


class FakeModel:
    """A bag of hashed words, which differs with the model's name."""

    runtime = "fake"

    def __init__(self):
        self.embedded = []
        self.before_embedding = lambda texts: None

    def install(self, setattr=setattr):
        setattr(embedder, "resolve", self.resolve)
        setattr(embedder, "count_tokens", lambda version, texts: [len(text.split()) for text in texts])
        setattr(embedder, "load", lambda version, settings: _FakeEmbedder(self, version))
        return self

    def resolve(self, settings, known=()):
        return EmbeddingVersion(
            model=settings.model,
            revision="1",
            query_prompt="",
            document_prompt="",
            dimension=int(os.environ.get("FAKE_DIMENSION", 64)),
            max_tokens=512,
        )


class _FakeEmbedder:
    def __init__(self, model, version):
        self.model, self.version = model, version

    def embed_documents(self, texts):
        self.model.before_embedding(texts)
        self.model.embedded += texts
        return np.stack([self.embed_query(text) for text in texts])

    def embed_query(self, text):
        vector = np.full(self.version.dimension, 0.01, np.float32)
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(f"{self.version.model}{word}".encode()) % len(vector)] += 1
        return vector / np.linalg.norm(vector)


class Home:
    """A folder with a ragline.toml and a source."""

    def __init__(self, root, model=None, docs=None, qdrant=None):
        """With the URL of a Qdrant server, the index is there, under an alias of its own."""
        self.root, self.model, self.docs = root, model, docs or root / "docs"
        self.qdrant, self.alias = qdrant, f"test-{uuid.uuid4().hex}"
        self.store_class = ServerStore if qdrant else EdgeStore
        self.config = root / "ragline.toml"
        root.mkdir(parents=True)
        self.docs.mkdir(exist_ok=True)
        self.configure()

    def configure(self, text=""):
        """`text` goes on from inside the source's table."""
        self.settings = text
        qdrant = f'[qdrant]\nurl = "{self.qdrant}"\nalias = "{self.alias}"\n' if self.qdrant else ""
        self.config.write_text(f'{qdrant}[sources.docs]\nurl = "{self.docs}"\n{text}\n')

    def write(self, path, content):
        file = self.docs / path
        file.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def run(self, *arguments, status=0, input=None):
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(app, arguments, input=input, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def sync(self, *arguments, status=0):
        return self.json("sync", *arguments, status=status)

    def hits(self, query, *arguments):
        return self.json("search", query, *arguments)["hits"]

    def found(self, query, *arguments):
        """The paths that hold one of the query's words."""
        hits = self.hits(query, "--mode", "bm25", "--top-k", 1000, *arguments)
        return sorted({place["path"] for hit in hits for place in [hit, *hit["also_in"]]})

    def open(self):
        return KnowledgeBase(load_project(self.config))

    @contextmanager
    def store(self):
        with self.open() as kb:
            yield kb.store(require_live(kb))

    def points(self):
        with self.store() as store:
            return list(scroll(store))

    def content(self):
        """The points, less what tells of their history."""
        history = ("version", "created_at", "updated_at", "generation")
        return {
            point.id: (point.dense, point.bm25, {k: v for k, v in point.payload.items() if k not in history})
            for point in self.points()
        }

    def assert_equals_a_fresh_build(self):
        with tempfile.TemporaryDirectory() as folder:
            fresh = Home(Path(folder) / "fresh", self.model, self.docs)
            fresh.configure(self.settings)
            for plugin in self.root.glob("*.py"):
                shutil.copy(plugin, fresh.root)
            fresh.run("sync", status=None)
            assert not (found := differences(self.content(), fresh.content())), found

    def collections(self):
        if not self.qdrant:
            return [folder.name for folder in (self.root / ".ragline/qdrant").glob("*/")]
        found = httpx.get(f"{self.qdrant}/collections", timeout=60).json()["result"]["collections"]
        return [it["name"] for it in found if it["name"].startswith(self.alias)]

    def lose_qdrant(self):
        if not self.qdrant:
            shutil.rmtree(self.root / ".ragline" / "qdrant")
        for name in self.collections():
            httpx.delete(f"{self.qdrant}/collections/{name}", timeout=60).raise_for_status()


def differences(ours, theirs):
    """Vectors may differ in their last bits, since a server sends them as text."""
    found = {id: "extra" if id in ours else "missing" for id in ours.keys() ^ theirs.keys()}
    for id in ours.keys() & theirs.keys():
        (dense, bm25, payload), other = ours[id], theirs[id]
        wrong = [key for key in payload | other[2] if payload.get(key) != other[2].get(key)]
        wrong += ["dense"] * (dense != pytest.approx(other[0], abs=1e-5)) + ["bm25"] * (
            bm25 != pytest.approx(other[1], rel=1e-5)
        )
        if wrong:
            found[id] = (payload["path"], wrong)
    return found


def refuse(*_):
    raise RaglineError("refused")


def counts(report):
    return {name: count for name, count in report["documents"].items() if count}


def start(*arguments, cwd, module="ragline", **options):
    """Ragline as a process of its own."""
    options["env"] = options.get("env", os.environ) | {"PYTHONPATH": str(ROOT)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], cwd=cwd, **options)


def finish(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, out + err
    assert "Traceback" not in err
    return out, err
