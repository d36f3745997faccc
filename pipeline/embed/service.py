"""Embeds through an OpenAI-compatible service."""

import base64
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ragline.pipeline.embed import model_files, service_client
from ragline.pipeline.embed.tokenizer import count_with, load_tokenizer, prompt_overhead
from ragline.pipeline.embed.vectors import LONGEST_QUERY, Vectors, shorten
from ragline.pipeline.embed.version import read_prompts, read_window
from ragline.schemas.base import digest
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.recipe import AS_FLOATS, EmbeddingVersion, Parameters, Service
from ragline.schemas.settings import EmbeddingSettings

# These texts go in every request, and their vectors show whether the served model has changed.
# Ledgers store those vectors, so the texts must never be edited.
PROBES = ("Renew the certificate after error E1027.", "Nhân viên được nghỉ phép 15 ngày.")
_WINDOW = 512  # Tokens, for a model whose window is unknown.


def pack(vectors: Vectors) -> str:
    return base64.b64encode(vectors.astype("<f2").tobytes()).decode()


def agreement(packed: str, vectors: Vectors) -> float:
    """The lowest cosine between a probe's stored vector and its new one. Services are not bit-exact."""
    stored = np.frombuffer(base64.b64decode(packed), "<f2").reshape(len(PROBES), -1)
    return float((stored * vectors).sum(axis=1).min()) if stored.shape == vectors.shape else 0.0


@dataclass
class ServiceEmbedder:
    version: EmbeddingVersion
    service: Service
    settings: EmbeddingSettings
    runtime: str = "service"

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        version, counts = self.version, self._count(texts)
        if (longest := max(counts, default=0)) > version.max_tokens:
            raise DocumentError(
                "embed", f"a chunk has {longest} tokens, and {version.model} reads {version.max_tokens}"
            )
        parts = [
            self._embed_or_refuse([version.document_prompt + text for text in some])
            for some in self.batches(texts, counts)
        ]
        return np.concatenate(parts) if parts else np.empty((0, version.dimension), np.float32)

    def embed_query(self, text: str) -> Vectors:
        text = shorten(text, min(self.version.max_tokens, LONGEST_QUERY), self._count)
        return np.asarray(self._embed([self.version.query_prompt + text or " "], "query")[0])

    def _count(self, texts: Sequence[str]) -> list[int]:
        return count_with(self.service.tokenizer, texts)

    def batches(self, texts: Sequence[str], counts: Sequence[int]) -> Iterator[list[str]]:
        """Splits texts, whose token counts are given, into groups that fit a request beside the probes."""
        prompt, *probes = self._count([self.version.document_prompt, *PROBES])
        most, room = self.settings.batch_size - len(PROBES), self.settings.batch_tokens - sum(probes)
        some: list[str] = []
        used = 0
        for text, count in zip(texts, counts, strict=True):
            if some and (len(some) == most or used + prompt + count > room):
                yield some
                some, used = [], 0
            some.append(text)
            used += prompt + count
        if some:
            yield some

    def _embed_or_refuse(self, texts: Sequence[str]) -> Vectors:
        """Embeds the texts. Raises DocumentError if the service rejects them but accepts a harmless probe.

        A lone text gets a second try, because its document will fail. The caller splits a larger group.
        """
        for last_try in (False, True) if len(texts) == 1 else (False,):
            try:
                return self._embed(texts, "documents", last_try)
            except service_client.Rejected as error:
                rejected = error
            self._embed(PROBES[:1], "probes")  # This raises if the service or the settings are at fault.
        reason = f"the embedding service refused a chunk: it {rejected.cause}"
        raise DocumentError("embed", reason, rejected.retryable)

    def _embed(
        self, texts: Sequence[str], kind: Literal["documents", "query", "probes"], last_try: bool = False
    ) -> Vectors:
        """Sends one request, with the probes added. Raises if their vectors show that the model changed."""
        model, url = self.version.model, self.service.url
        body = {"model": model, **dict(self.service.parameters)}
        vectors = service_client.request(url, body, [*texts, *PROBES], self.settings, kind, last_try)
        if (cosine := agreement(self.service.probes, vectors[len(texts) :])) < self.settings.probe_cosine:
            sign = f"its probes agree to {cosine:.3f}"
            if vectors.shape[1] != self.version.dimension:
                sign = f"{vectors.shape[1]} dimensions, not {self.version.dimension}"
            raise RaglineError(
                f"The model {model} at {url} has changed since this generation was built ({sign}), "
                "so its vectors were not used. `search --mode bm25` still works.\n"
                "Serve the old model again, or move to the new one: ragline rebuild"
            )
        return vectors[: len(texts)]


def resolve(settings: EmbeddingSettings, url: str, known: Sequence[EmbeddingVersion]) -> EmbeddingVersion:
    """Pins a served model. If its probes match a known version's, it keeps that revision, at any URL."""
    parameters, vectors = _probe(settings, url)
    probes = pack(vectors)
    alike = [
        (cosine, version.revision, version.service.probes)
        for version in known
        if version.service and version.model == settings.model
        if (cosine := agreement(version.service.probes, vectors)) >= settings.probe_cosine
    ]
    _, revision, probes = max(alike, default=(1.0, digest(probes), probes))
    tokenizer = _pin(settings.tokenizer, None) if settings.tokenizer else _own_tokenizer(settings)
    folder = model_files.description(*tokenizer) if tokenizer else None
    prompts = read_prompts(settings, None if settings.tokenizer else folder)
    window = settings.max_tokens or (read_window(folder) if folder else None) or _WINDOW
    if tokenizer:
        room = window - prompt_overhead(load_tokenizer(*tokenizer), *prompts)
    else:  # The estimate may be low, and some services truncate a long text silently.
        room = window // 2 - max(count_with(None, prompts))
    if room < 16:
        raise RaglineError(f"The prompts fill the window of {window} tokens. Check embedding.max_tokens.")
    return EmbeddingVersion(
        model=settings.model,
        revision=revision,
        query_prompt=prompts[0],
        document_prompt=prompts[1],
        dimension=vectors.shape[1],
        max_tokens=room,
        service=Service(url=url, tokenizer=tokenizer, probes=probes, parameters=parameters),
    )


def _probe(settings: EmbeddingSettings, url: str) -> tuple[Parameters, Vectors]:
    """Finds the request parameters that this service accepts. Returns them with the probes' vectors.

    Voyage refuses `encoding_format: float`, which some gateways require, and it has its own name for
    `dimensions`.
    """
    size, errors = settings.dimensions, list[RaglineError]()
    sizes: list[Parameters] = [(("dimensions", size),), (("output_dimension", size),)] if size else [()]
    for parameters in [*sizes, *(AS_FLOATS + named for named in sizes)]:
        body = {"model": settings.model, **dict(parameters)}
        try:
            vectors = service_client.request(url, body, PROBES, settings, "probes")
        except service_client.Rejected as error:
            errors.append(error)
            continue
        if size in (None, vectors.shape[1]):
            return parameters, vectors
        errors.append(
            RaglineError(
                f"The embedding service {url} gave {vectors.shape[1]} dimensions when asked for {size}.\n"
                "Remove embedding.dimensions, or choose a model that can shorten its vectors."
            )
        )
    raise errors[0]


def _own_tokenizer(settings: EmbeddingSettings) -> tuple[str, str] | None:
    """The served model's own tokenizer, if it is found. Only a name like `org/name` is sent to the hub."""
    if not (model_files.is_folder(settings.model) or re.fullmatch(r"[\w.-]+/[\w.-]+", settings.model)):
        return None
    try:
        return _pin(settings.model, settings.revision)
    except RaglineError:
        logging.getLogger("ragline").warning(
            "Found no tokenizer for %s, so tokens are estimated. To count them, set embedding.tokenizer.",
            settings.model,
        )
        return None


def _pin(model: str, revision: str | None) -> tuple[str, str]:
    revision = model_files.pin(model, revision)
    if not model_files.tokenizer_file(model, revision).exists():
        raise RaglineError(f"{model} has no tokenizer.json. Check embedding.tokenizer.")
    return model, revision
