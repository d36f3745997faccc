"""Models other than the default: from the hub and from folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, StaticEmbedding

from ragline.pipeline.embed import embedder, model_files
from ragline.pipeline.embed.onnx.runtime import build
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.settings import EmbeddingSettings

MINILM = EmbeddingSettings(model="sentence-transformers/all-MiniLM-L6-v2", runtime="sentence-transformers")
TEXTS = ["Invoices are due in thirty days.", "The build fails when the cache is cold. " * 12]


@pytest.fixture(autouse=True)
def own_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("RAGLINE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two layers of MiniLM, with prompts and a dense layer, and no normalisation."""
    source = model_files.weights(MINILM.model, model_files.pin(MINILM.model, None))
    base = SentenceTransformer(str(source), config_kwargs={"num_hidden_layers": 2})
    torch.manual_seed(0)
    prompts = {"query": "find this: ", "document": "text: "}
    path = tmp_path_factory.mktemp("model")
    SentenceTransformer(modules=[base[0], base[1], Dense(384, 64)], prompts=prompts).save(
        str(path), create_model_card=False
    )
    return path


def test_counts_are_neither_padded_nor_cut() -> None:
    version = embedder.resolve(MINILM)
    assert version.max_tokens == 254
    assert embedder.count_tokens(version, ["", "word", "word " * 1000]) == [0, 1, 1000]


def test_a_prompt_is_part_of_the_version() -> None:
    assert (
        embedder.resolve(MINILM.model_copy(update={"query_prompt": "q: "})).id != embedder.resolve(MINILM).id
    )


@pytest.mark.parametrize("runtime", ["auto", "sentence-transformers"])
def test_prompts_dense_layers_and_the_window(folder: Path, runtime: str) -> None:
    settings = EmbeddingSettings.model_validate({"model": str(folder), "runtime": runtime})
    version = embedder.resolve(settings)
    assert (version.dimension, version.max_tokens, version.document_prompt) == (64, 251, "text: ")
    model, original = embedder.load(version, settings), SentenceTransformer(str(folder))
    assert model.runtime.startswith("onnx") == (runtime == "auto" and original.device.type == "cpu")
    expected = original.encode_document(TEXTS, normalize_embeddings=True)
    assert (model.embed_documents(TEXTS) * expected).sum(axis=1).min() > 0.995
    for query in ("due date", "word " * 5000):
        assert model.embed_query(query) @ original.encode_query(query, normalize_embeddings=True) > 0.995
    assert model.embed_documents(["word " * version.max_tokens]).shape == (1, 64)
    with pytest.raises(DocumentError, match="302 tokens"):
        model.embed_documents(["word " * 300])


def test_a_model_that_will_not_export_falls_back(tmp_path: Path) -> None:
    version = embedder.resolve(MINILM)
    static = StaticEmbedding(load_tokenizer(version.model, version.revision).full, embedding_dim=16)
    SentenceTransformer(modules=[static]).save(str(tmp_path / "static"), create_model_card=False)
    version = embedder.resolve(EmbeddingSettings(model=str(tmp_path / "static")))
    (tmp_path / "out").mkdir()
    assert build(version, tmp_path / "out")["runtime"] == "sentence-transformers"
    vectors = embedder.load(version, MINILM).embed_documents([*TEXTS, ""])
    assert vectors.shape == (3, 16)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)


def test_a_changed_folder_is_refused(folder: Path, tmp_path: Path) -> None:
    copy = shutil.copytree(folder, tmp_path / "copy")
    settings = EmbeddingSettings(model=str(copy))
    version = embedder.resolve(settings)
    (copy / "config.json").touch()
    assert embedder.resolve(settings) == version
    with (copy / "config.json").open("a") as file:
        file.write("\n")
    assert embedder.resolve(settings).id != version.id
    with pytest.raises(RaglineError, match="has changed"):
        embedder.load(version, settings)


@pytest.mark.parametrize(("name", "message"), [("absent", "is missing"), ("", "cannot be loaded")])
def test_a_folder_with_no_model_gives_one_message(tmp_path: Path, name: str, message: str) -> None:
    with pytest.raises(RaglineError, match=message):
        embedder.resolve(EmbeddingSettings(model=str(tmp_path / name)))
