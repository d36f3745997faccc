"""LangChain's usual retrieval recipe, and the same with rank-bm25 fused in."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from langchain_text_splitters import RecursiveCharacterTextSplitter
from pypdf import PdfReader
from rank_bm25 import BM25Okapi

from ragline.pipeline.embed.embedder import Embedder
from ragline.schemas.search import Hit

_K = 60  # EnsembleRetriever's default.
_CANDIDATES = 50


class Recipes:
    def __init__(self, docs: Path, model: Embedder, top_k: int) -> None:
        splitter = RecursiveCharacterTextSplitter(chunk_size=1000, chunk_overlap=200)
        self._chunks = [
            Hit.model_construct(source="", path=file.name, page=page, text=text)  # type: ignore[call-arg]
            for file in sorted(docs.iterdir())
            for page, whole in _pages(file)
            for text in splitter.split_text(whole)
        ]
        self._model, self._top_k = model, top_k
        self._vectors = model.embed_documents([chunk.text for chunk in self._chunks])
        self._bm25 = BM25Okapi([chunk.text.lower().split() for chunk in self._chunks])

    def dense(self, query: str) -> list[Hit]:
        return self._hits(np.argsort(-self._vectors @ self._model.embed_query(query)))

    def hybrid(self, query: str) -> list[Hit]:
        fused: dict[int, float] = defaultdict(float)
        for scores in (
            self._vectors @ self._model.embed_query(query),
            self._bm25.get_scores(query.lower().split()),
        ):
            for rank, at in enumerate(np.argsort(-scores)[:_CANDIDATES], 1):
                fused[at] += 1 / (_K + rank)
        return self._hits(sorted(fused, key=lambda at: -fused[at]))

    def _hits(self, order: Iterable[int]) -> list[Hit]:
        return [self._chunks[at] for at, _ in zip(order, range(self._top_k), strict=False)]


def _pages(file: Path) -> list[tuple[int | None, str]]:
    if file.suffix == ".pdf":
        return [(number, page.extract_text()) for number, page in enumerate(PdfReader(file).pages, 1)]
    return [(None, file.read_text("utf-8"))]
