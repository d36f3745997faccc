"""Embeds through an OpenAI-compatible service."""

import base64
import functools
import logging
import random
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import httpx
import numpy as np

from ragline.pipeline.embed import model_files
from ragline.pipeline.embed.tokenizer import count_with, load_tokenizer
from ragline.pipeline.embed.vectors import LONGEST_QUERY, Vectors, check_lengths, shorten
from ragline.pipeline.system.retries import Backoff, QuotaError, retry_after
from ragline.schemas.base import digest
from ragline.schemas.errors import DocumentError, RaglineError, TransientError
from ragline.schemas.recipe import AS_FLOATS, EmbeddingVersion, Parameters, Service
from ragline.schemas.settings import EmbeddingSettings

# These texts go in every request, and their vectors show whether the served model has changed.
# Ledgers store those vectors, so the texts must never be edited.
PROBES = ("Renew the certificate after error E1027.", "Nhân viên được nghỉ phép 15 ngày.")
_WINDOW = 512  # Tokens, for a model whose window is unknown.
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 60.0
_LONGEST_RETRY_AFTER = 120.0
_QUERY_RETRIES = 2
_LONGEST_QUERY_WAIT = 3.0
_BAD_REQUEST = (400, 413, 422)
_BUSY = (408, 503, 504)

Kind = Literal["documents", "query", "probes"]


class Rejected(RaglineError):
    """The service failed in a way that the request's content may have caused."""

    def __init__(self, message: str, cause: str = "", retryable: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.retryable = retryable  # The service may only be overloaded, which a small probe would not show.


def _agreement(packed: str, vectors: Vectors) -> float:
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
        check_lengths(version.model, counts, version.max_tokens)
        prompted = ([version.document_prompt + text for text in some] for some in self.batches(texts, counts))
        parts = list(map(self._embed_or_refuse, prompted))
        return np.concatenate(parts) if parts else np.empty((0, version.dimension), np.float32)

    def embed_query(self, text: str) -> Vectors:
        text = shorten(text, min(self.version.max_tokens, LONGEST_QUERY), self._count)
        return np.asarray(self._embed([self.version.query_prompt + text or " "], "query")[0])

    def _count(self, texts: Sequence[str]) -> list[int]:
        return count_with(self.service.tokenizer, texts)

    def batches(self, texts: Sequence[str], counts: Sequence[int] = ()) -> list[list[str]]:
        """Splits texts into groups that fit a request beside the probes. Pass their token counts if known."""
        prompt, *probes = self._count([self.version.document_prompt, *PROBES])
        most, room = self.settings.batch_size - len(PROBES), self.settings.batch_tokens - sum(probes)
        groups: list[list[str]] = []
        used = 0
        for text, count in zip(texts, counts or self._count(texts), strict=True):
            if not groups or len(groups[-1]) == most or used + prompt + count > room:
                groups.append([])
                used = 0
            groups[-1].append(text)
            used += prompt + count
        return groups

    def _embed_or_refuse(self, texts: Sequence[str]) -> Vectors:
        """Embeds the texts. Raises DocumentError if the service rejects them but accepts a harmless probe.

        A lone text gets a second try, because its document will fail. The caller splits a larger group.
        """
        for last_try in (False, True) if len(texts) == 1 else (False,):
            try:
                return self._embed(texts, "documents", last_try)
            except Rejected as error:
                rejected = error
            self._embed(PROBES[:1], "probes")  # This raises if the service or the settings are at fault.
        reason = f"the embedding service refused a chunk: it {rejected.cause}"
        raise DocumentError("embed", reason, rejected.retryable)

    def _embed(self, texts: Sequence[str], kind: Kind, last_try: bool = False) -> Vectors:
        """Sends one request, with the probes added. Raises if their vectors show that the model changed."""
        model, url = self.version.model, self.service.url
        body = {"model": model, **dict(self.service.parameters), "input": [*texts, *PROBES]}
        vectors = _request(url, body, self.settings, kind, last_try)
        if (cosine := _agreement(self.service.probes, vectors[len(texts) :])) < self.settings.probe_cosine:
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
    probes = base64.b64encode(vectors.astype("<f2").tobytes()).decode()
    alike = [
        (cosine, version.revision, version.service.probes)
        for version in known
        if version.service and version.model == settings.model
        if (cosine := _agreement(version.service.probes, vectors)) >= settings.probe_cosine
    ]
    _, revision, probes = max(alike, default=(1.0, digest(probes), probes))
    tokenizer = _pin(settings.tokenizer, None) if settings.tokenizer else _own_tokenizer(settings)
    folder = model_files.description(*tokenizer) if tokenizer else None
    prompts = model_files.read_prompts(settings, None if settings.tokenizer else folder)
    window = settings.max_tokens or (model_files.read_window(folder) if folder else None) or _WINDOW
    if tokenizer:
        room = window - load_tokenizer(*tokenizer).overhead(*prompts)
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

    Voyage refuses `encoding_format: float`, which some gateways require, and renames `dimensions`.
    """
    size, errors = settings.dimensions, list[RaglineError]()
    sizes: list[Parameters] = [(("dimensions", size),), (("output_dimension", size),)] if size else [()]
    for parameters in [*sizes, *(AS_FLOATS + named for named in sizes)]:
        body = {"model": settings.model, **dict(parameters), "input": PROBES}
        try:
            vectors = _request(url, body, settings, "probes")
        except Rejected as error:
            errors.append(error)
            continue
        if size in (None, vectors.shape[1]):
            return parameters, vectors
        problem = f"The embedding service {url} gave {vectors.shape[1]} dimensions when asked for {size}."
        advice = "Remove embedding.dimensions, or choose a model that can shorten its vectors."
        errors.append(RaglineError(f"{problem}\n{advice}"))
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


def _request(
    url: str, body: Mapping[str, Any], settings: EmbeddingSettings, kind: Kind, last_try: bool = False
) -> Vectors:
    """Posts `body`, and returns unit vectors in the order of its input.

    A query gets few retries, because someone is waiting. If a text may have caused the failure, documents
    get one retry and then raise Rejected: the caller sends a probe, which waits out any outage. On a text's
    `last_try` they get all retries, except after a 500, which is how Ollama refuses a text.
    """
    secret = (settings.api_key if url == settings.url else None) or settings.other_keys.get(url)
    key = secret.get_secret_value() if secret else ""
    retries, longest = settings.retries, _LONGEST_RETRY_AFTER
    if kind == "query":
        retries, longest = min(retries, _QUERY_RETRIES), _LONGEST_QUERY_WAIT
    backoff, since = Backoff([0] * retries, longest), time.time()
    while True:
        status, asked, sent, slow = None, 0.0, True, False
        try:
            reply = _connect(url).embed(body, key, settings.timeout_seconds)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise RaglineError(f"{url!r} is not a URL: {error}. Check embedding.url.") from None
        except httpx.RequestError as error:
            cause = f"did not answer ({_quote(str(error), key) or type(error).__name__})"
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
            slow = isinstance(error, httpx.TimeoutException)
        else:
            if reply.is_success:
                if kind == "documents":
                    _connect(url).last_success = time.time()
                return _vectors(url, reply, len(body["input"]))
            status = reply.status_code
            # A refusal often quotes a part of the key, which could not be recognised and hidden.
            said = "" if status in (401, 403) else _quote(reply.text, key)
            cause = f"answered {status}" + (f" ({said})" if said else "")
            if status not in (408, 429) and not reply.is_server_error:
                message = f"The embedding service {url} {cause}.\n{_advice(status, url == settings.url)}"
                by_content = status in _BAD_REQUEST or kind == "documents"
                raise Rejected(message, cause) if by_content else RaglineError(message)
            if asked := retry_after(reply.headers):
                cause = f"{cause}, and asks for a pause of {asked:.0f} s"
        suspect = kind == "documents" and sent and status != 429 and not asked
        if suspect and backoff.retries >= (retries if last_try and status != 500 else min(retries, 1)):
            raise Rejected(f"The embedding service {url} {cause}.", cause, slow or status in _BUSY)
        if status == 429 and kind != "query" and _connect(url).last_success > since:
            # Another thread got through, so the quota is being refilled. The count starts again.
            backoff, since = Backoff([0] * retries, longest), time.time()
        if not backoff.wait(max(_pause(backoff.retries, status), asked), f"{url} {cause}."):
            raise (QuotaError if status == 429 else TransientError)(
                f"The embedding service {url} {cause}. Attempts: {backoff.retries + 1}.\n"
                "What was embedded so far is kept. Run the command again when the service is back."
            )


def _pause(retries: int, status: int | None) -> float:
    """The next pause. Pauses grow faster after a 429, so that the default five outlast a quota per minute."""
    growth = 4.0 if status == 429 else 2.0
    return min(_LONGEST_WAIT, _FIRST_WAIT * growth**retries) * random.uniform(0.7, 1)


class _Connection(httpx.Client):
    """The connections to one service, shared by all threads. Redirects are not followed."""

    def __init__(self, url: str) -> None:
        # No proxy comes between us and a service on this machine.
        super().__init__(mounts={f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")})
        self._service, _, self._api_version = url.partition("?")
        self.last_success = 0.0  # When the service last embedded documents.

    def embed(self, body: Mapping[str, object], key: str, timeout: float) -> httpx.Response:
        url, headers = f"{self._service}/embeddings", {"Authorization": f"Bearer {key}"} if key else {}
        if self._api_version:  # Azure's versioned API reads the key from another header.
            url, headers = f"{url}?{self._api_version}", headers | ({"api-key": key} if key else {})
        return self.post(url, json=body, headers=headers, timeout=timeout)


_connect = functools.cache(_Connection)


def _quote(text: str, key: str) -> str:
    """A short, printable excerpt of the service's text, without the key."""
    words = (text.replace(key, "***") if key else text).split()
    return "".join(filter(str.isprintable, " ".join(words)[:300]))


def _advice(status: int, configured: bool) -> str:
    if status in (401, 403) and configured:
        return "Check the key in RAGLINE_EMBEDDING__API_KEY."
    if status in (401, 403):
        return "This generation uses another service than the config. Put its key in embedding.other_keys."
    if status not in _BAD_REQUEST:
        return "Check embedding.model and embedding.url, which usually ends in /v1."
    return "Check embedding.model, and that max_tokens, batch_size and batch_tokens are within its limits."


def _vectors(url: str, reply: httpx.Response, count: int) -> Vectors:
    def bad(what: str) -> RaglineError:
        return RaglineError(f"The embedding service {url} gave {what}. Nothing of that reply was kept.")

    try:
        data = reply.json()["data"]
        rows = {item.get("index", 0): item["embedding"] for item in data}  # Protobuf's JSON leaves out a 0.
        if len(data) != count:
            raise bad(f"{len(data)} vectors for {count} texts")
        if rows.keys() != set(range(count)):
            raise bad("vectors whose indexes do not match the texts")
        if len({len(row) for row in rows.values()}) > 1:
            raise bad("vectors of different dimensions")
        vectors = np.array([rows[at] for at in range(count)], dtype=np.float64)
        if vectors.ndim != 2:
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise bad("a reply that is not a list of embeddings") from None
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        what = "a vector that is zero or not finite"
        raise Rejected(str(bad(what)), f"gave {what}")
    return np.asarray(vectors / lengths, dtype=np.float32)
