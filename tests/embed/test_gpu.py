"""The GPU runtime, on a GPU where there is one and else on the CPU."""

import numpy as np
import pytest

from ragline.pipeline.embed import check, embedder, reference
from ragline.pipeline.embed.reference import HalfEmbedder, ReferenceEmbedder, in_half_precision
from ragline.schemas.settings import EmbeddingSettings


@pytest.fixture(scope="module")
def small():
    version = embedder.resolve(EmbeddingSettings(model="sentence-transformers/all-MiniLM-L6-v2"))
    return ReferenceEmbedder(version)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reference, "_BATCH_TOKENS", 128)
    monkeypatch.setattr(check, "CHECK", check.QUERIES)


def test_a_vector_is_close_to_fp32_and_does_not_depend_on_its_batch(small):
    half = in_half_precision(small)
    texts = [*check.QUERIES, "word " * 70]
    together = half.embed_documents(texts)
    assert (together * small.embed_documents(texts)).sum(axis=1).min() > 0.999
    assert np.array_equal(half.embed_documents(texts[1:2])[0], together[1])
    assert half.embed_documents([]).shape == (0, 384)


def test_a_text_that_overflows_is_embedded_in_fp32(small, monkeypatch):
    half, start = HalfEmbedder(small), HalfEmbedder._start
    monkeypatch.setattr(HalfEmbedder, "_start", lambda *given: start(*given) / 0)
    assert half.embed_documents(["leave"]) == pytest.approx(small.embed_documents(["leave"]), abs=1e-6)


def test_a_model_that_half_precision_changes_is_turned_down(small, monkeypatch):
    start = HalfEmbedder._start
    monkeypatch.setattr(HalfEmbedder, "_start", lambda *given: start(*given) + 0.05)
    assert in_half_precision(small) is None
