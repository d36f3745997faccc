"""Retrieval beside LangChain's recipes: `python -m benchmarks.retrieval DATA [PART ...] [--vectors FILE]`.

DATA holds a folder for each set, with golden.jsonl and docs/ or docs.tar.gz. The parts are peers, parts,
strategies and rerank; by default all run. `--vectors` keeps the embeddings for the next run.
"""

import argparse
import sqlite3
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.measure import table
from benchmarks.peers import recipes
from ragline.api import Ragline
from ragline.pipeline.embed import embedder
from ragline.pipeline.evaluate import load_golden, measure
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger.cache import text_hash
from ragline.pipeline.search import search
from ragline.schemas.access import Reader
from ragline.schemas.config import Config, Project
from ragline.schemas.evaluation import GoldenQuery
from ragline.schemas.search import Hit, SearchRequest
from ragline.schemas.settings import EmbeddingSettings

TOP_K = 10
_RERANKED = 30  # Queries of each set: the cross-encoder takes seconds for each on a CPU.
_LARGEST = 1_500_000  # Bytes. Larger sets are left out of the variants, each of which embeds them again.


class Remembering:
    """The default model, with each text embedded once for all variants and recipes."""

    def __init__(self, file: str) -> None:
        settings = EmbeddingSettings()
        self._version = embedder.resolve(settings)
        self._model = embedder.load(self._version, settings)
        self._db = sqlite3.connect(file, check_same_thread=False, isolation_level=None, timeout=60)
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, data BLOB)")
        self.embed_query = cache(self._model.embed_query)

    def embed_documents(self, texts: Sequence[str]) -> Any:
        keys = {text: self._version.id + text_hash(text) for text in texts}

        def stored(text: str) -> Any:
            return self._db.execute("SELECT data FROM vectors WHERE key = ?", [keys[text]]).fetchone()

        new = [text for text in keys if not stored(text)]
        for start in range(0, len(new), 256):
            some = new[start : start + 256]
            rows = zip(map(keys.get, some), map(bytes, self._model.embed_documents(some)), strict=True)
            self._db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        return np.stack([np.frombuffer(stored(text)[0], np.float32) for text in texts])


def score(golden: Sequence[GoldenQuery], find: Callable[[str], Sequence[Hit]]) -> float:
    """Page recall where pages are labelled, evidence recall where excerpts are, and otherwise nDCG."""

    def one(question: GoldenQuery) -> float:
        # Only the place that a hit is cited by counts, as for the recipes.
        scores = measure(
            question.relevant, [hit.model_copy(update={"also_in": ()}) for hit in find(question.query)], TOP_K
        )
        if any(label.page for label in question.relevant):
            return scores.recall
        return scores.ndcg if scores.evidence_recall is None else scores.evidence_recall

    return fmean(map(one, golden))


@contextmanager
def indexed(
    docs: Path, strategy: str = "parent-child"
) -> Iterator[Callable[..., Callable[[str], list[Hit]]]]:
    with tempfile.TemporaryDirectory() as state:
        config = Config.model_validate({"chunking": {"strategy": strategy}})
        project = Project(config=config, file=None, state=Path(state))
        with Ragline(project) as api:
            assert not api.sync(docs).needs_a_person
        with KnowledgeBase(project) as kb:

            def finder(**options: Any) -> Callable[[str], list[Hit]]:
                return lambda query: (
                    search(kb, SearchRequest(query=query, top_k=TOP_K, **options), Reader()).hits
                )

            yield finder


def run_set(docs: Path, golden: list[GoldenQuery], parts: Sequence[str], model: Any) -> dict[str, float]:
    small = sum(file.stat().st_size for file in docs.iterdir()) <= _LARGEST
    paged = any(label.page for question in golden for label in question.relevant)
    scores = {}
    with indexed(docs) as find:
        scores["Ragline"] = scores["parent-child"] = score(golden, find())
        if "parts" in parts:
            scores["+ section path"] = score(golden, find(mode="dense"))
            scores["BM25 alone"] = score(golden, find(mode="bm25"))
            with patch("ragline.pipeline.search.ranking._LIFT", 0):
                scores["+ BM25, k = 2"] = score(golden, find())
                with patch("ragline.pipeline.search.ranking._K", 60):
                    scores["+ BM25, k = 60"] = score(golden, find())
        if "rerank" in parts:
            some = golden[:: max(1, len(golden) // _RERANKED)][:_RERANKED]
            scores["Not reranked"], scores["Reranked"] = score(some, find()), score(some, find(rerank=True))
    if "peers" in parts and any(label.text for question in golden for label in question.relevant):
        peer = recipes.Recipes(docs, model, TOP_K)
        scores["Dense recipe"], scores["With rank-bm25"] = (
            score(golden, peer.dense),
            score(golden, peer.hybrid),
        )
    if "parts" in parts and small:
        no_context = patch(
            "ragline.pipeline.chunk.outline.contexts", lambda _, paths, *__: dict.fromkeys(paths, "")
        )
        with no_context, indexed(docs) as find:
            scores["Cut by structure"] = score(golden, find(mode="dense"))
    if "strategies" in parts:
        for strategy in ("structure", "page", "recursive") if small else ("structure", "page") * paged:
            with indexed(docs, strategy) as find:
                scores[strategy] = score(golden, find())
    return scores


_TABLES = {
    "peers": ["Dense recipe", "With rank-bm25", "Ragline"],
    "parts": [
        "Cut by structure",
        "+ section path",
        "BM25 alone",
        "+ BM25, k = 60",
        "+ BM25, k = 2",
        "Ragline",
    ],
    "strategies": ["parent-child", "structure", "page", "recursive"],
    "rerank": ["Not reranked", "Reranked"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(_TABLES))
    parser.add_argument("--vectors", default=":memory:")
    given = parser.parse_args()
    model, results = Remembering(given.vectors), {}
    with ExitStack() as stack:
        stack.enter_context(patch.object(embedder, "load", lambda *_: model))
        for file in sorted(given.data.resolve().glob("*/golden.jsonl")):
            if not (docs := file.with_name("docs")).exists():
                docs = Path(stack.enter_context(tempfile.TemporaryDirectory()), "docs")
                stack.enter_context(tarfile.open(file.with_name("docs.tar.gz"))).extractall(
                    docs.parent, filter="data"
                )
            results[file.parent.name] = run_set(docs, load_golden(file), given.parts, model)
    for columns in map(_TABLES.__getitem__, given.parts):
        rows = (
            [name, *(f"{row[c]:.3f}" if c in row else "" for c in columns)] for name, row in results.items()
        )
        table(["Set", *columns], rows)
    for peer in _TABLES["peers"][:2] if "peers" in given.parts else ():
        ratios = [(1 - row["Ragline"]) / (1 - row[peer]) for row in results.values() if peer in row]
        print(f"Misses against {peer!r}, as a geometric mean: {geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
