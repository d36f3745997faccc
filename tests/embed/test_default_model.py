"""The default model, prepared once in the user's own cache."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from ragline.pipeline.embed import cache, check, embedder
from ragline.pipeline.embed.onnx import export, runtime
from ragline.pipeline.embed.tokenizer import Lookup, load_tokenizer
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

ROOT = Path(__file__).parents[2]
SETTINGS = EmbeddingSettings()
TEXTS = [
    "Staff may carry five days of unused holiday into the next year.",
    "Nhân viên được hoàn tiền vé máy bay khi đi công tác nước ngoài.",
    "| Port | Service |\n|---|---|\n| 6333 | Qdrant |\n| 5432 | PostgreSQL |",
    Path(json.__file__).read_text("utf-8")[:1500],
    Path(shutil.__file__).read_text("utf-8")[3000:6000],
    "a",
    "",
]
LOAD = """
import sys
from ragline.pipeline.embed import embedder
from ragline.schemas.settings import EmbeddingSettings
assert not {"numpy", "onnxruntime", "huggingface_hub"} & set(sys.modules)
version = embedder.resolve(EmbeddingSettings())
embedder.load(version, EmbeddingSettings()).embed_query("holiday")
print(sorted({"torch", "transformers"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def version() -> EmbeddingVersion:
    return embedder.resolve(SETTINGS)


@pytest.fixture(scope="module")
def loaded(version: EmbeddingVersion) -> embedder.Embedder:
    return embedder.load(version, SETTINGS)


@pytest.fixture
def tuned(loaded: embedder.Embedder) -> embedder.Embedder:
    import torch

    if torch.accelerator.is_available():
        pytest.skip("this machine embeds on its GPU")
    return loaded


def test_the_version_is_pinned(version: EmbeddingVersion) -> None:
    assert (len(version.revision), version.dimension, version.max_tokens) == (40, 384, 32766)
    assert embedder.resolve(EmbeddingSettings(revision=version.revision)) == version


@pytest.mark.parametrize("key", ["query_prompt", "document_prompt"])
def test_a_prompt_that_would_displace_the_cls_token_is_refused(version: EmbeddingVersion, key: str) -> None:
    assert embedder.resolve(SETTINGS.model_copy(update={key: ""})) == version
    with pytest.raises(RaglineError, match="CLS token and has include_prompt off"):
        embedder.resolve(SETTINGS.model_copy(update={key: "query: "}))


def test_int8_agrees_with_sentence_transformers(version: EmbeddingVersion, tuned: embedder.Embedder) -> None:
    original = embedder.load(version, EmbeddingSettings(runtime="sentence-transformers"))
    cosines = (tuned.embed_documents(TEXTS) * original.embed_documents(TEXTS)).sum(axis=1)
    assert (tuned.runtime, original.runtime) == ("onnx-int8", "sentence-transformers")
    assert cosines.mean() >= 0.995
    assert cosines.min() >= 0.99


def test_a_vector_does_not_depend_on_its_batch(tuned: embedder.Embedder) -> None:
    together = tuned.embed_documents(TEXTS)
    assert np.array_equal(together, np.vstack([tuned.embed_documents([text]) for text in TEXTS]))
    assert together.dtype == np.float32
    assert np.allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)


def test_a_query_finds_its_answer_in_another_language(loaded: embedder.Embedder) -> None:
    scores = loaded.embed_documents(TEXTS[:5]) @ loaded.embed_query("are flights on work trips refunded?")
    assert scores.argmax() == 1


@pytest.mark.usefixtures("tuned")
def test_later_runs_need_no_torch_and_no_network() -> None:
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", LOAD], cwd=ROOT, env=offline).strip() == b"[]"


def test_the_lookup_gives_the_full_tokenizers_ids(version: EmbeddingVersion) -> None:
    tokenizer = load_tokenizer(version.model, version.revision)
    quick = Lookup(tokenizer.path)
    odd = [unicodedata.normalize("NFD", TEXTS[1]), "-" * 500, " \t\r\n\n  ", "\x7f\ufffd", "aaaaaaa" * 9]
    for text in [*TEXTS, *check.CALIBRATION, *check.CHECK, *odd]:
        assert quick.encode(text) == tokenizer.full.encode(text, add_special_tokens=False).ids
    for text in ["stop at <|endoftext|> here", "x" * 3000, "a\0b"]:
        assert quick.encode(text) is None
        assert embedder.count_tokens(version, [text]) == [len(tokenizer.full.encode(text)) - 2]


def test_int8_weights_cannot_saturate() -> None:
    weight = np.random.default_rng(0).normal(size=(385, 64)).astype(np.float32)
    integers, scale, _ = export.integer_weights(weight, "int8")
    assert np.abs(integers[:-1:2].astype(int) + integers[1::2]).max() * 255 < 2**15
    assert np.abs(integers * scale - weight).max() <= scale.max() * 0.501


@pytest.mark.parametrize("damage", ["cut", "zeroed", "report"])
@pytest.mark.usefixtures("tuned")
def test_a_damaged_cache_is_made_again(
    version: EmbeddingVersion, damage: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    good = runtime.location(version)
    monkeypatch.setenv("RAGLINE_CACHE", str(tmp_path))
    bad = shutil.copytree(good, runtime.location(version))
    size = (bad / "weights").stat().st_size
    os.truncate(bad / (runtime.REPORT if damage == "report" else "weights"), 100)
    if damage == "zeroed":
        os.truncate(bad / "weights", size)

    def build(function, version, draft):
        return json.loads((shutil.copytree(good, draft, dirs_exist_ok=True) / runtime.REPORT).read_text())

    monkeypatch.setattr(runtime.children, "call", build)
    repaired = runtime.load(version)
    assert repaired
    assert np.array_equal(
        repaired.embed_query("leave"), embedder.load(version, SETTINGS).embed_query("leave")
    )
    shutil.rmtree(bad)


def test_an_unwritable_cache_gives_one_message(
    version: EmbeddingVersion, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAGLINE_CACHE", str(tmp_path / "file"))
    with pytest.raises(RaglineError, match="set RAGLINE_CACHE"):
        runtime.load(version)


def test_a_model_that_cannot_be_downloaded_gives_one_message(tmp_path: Path) -> None:
    empty = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", LOAD], cwd=ROOT, env=empty, capture_output=True, text=True)
    assert f"RaglineError: The model {SETTINGS.model} could not be downloaded" in run.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.usefixtures("loaded")
def test_a_stopped_preparation_leaves_no_child_and_no_model(stop: signal.Signals, tmp_path: Path) -> None:
    for part in ("facts", "tokenizers"):
        shutil.copytree(cache.root() / part, tmp_path / part)
    fresh = {**os.environ, "RAGLINE_CACHE": str(tmp_path)}
    with psutil.Popen([sys.executable, "-c", LOAD], cwd=ROOT, env=fresh, stderr=subprocess.DEVNULL) as parent:
        while not any(tmp_path.glob("models/*.draft")) or not parent.children():
            assert parent.poll() is None
            time.sleep(0.02)
        [child] = parent.children()
        time.sleep(0.2)
        parent.send_signal(stop)
        parent.wait(5)
    deadline = time.monotonic() + 10
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert not any(tmp_path.glob(f"models/*/{runtime.REPORT}"))
