"""One request to an OpenAI-compatible embedding service."""

import functools
import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

import httpx
import numpy as np

from ragline.pipeline.embed.embedder import QuotaError
from ragline.pipeline.embed.vectors import Vectors
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.settings import EmbeddingSettings

_FIRST_WAIT = 0.5
_LONGEST_WAIT = 60.0
_LONGEST_RETRY_AFTER = 120.0
_QUERY_RETRIES = 2
_LONGEST_QUERY_WAIT = 3.0
_BAD_REQUEST = (400, 413, 422)
_BUSY = (408, 503, 504)

_last_success: dict[str, float] = {}  # When each URL last embedded documents for this process.


class Rejected(RaglineError):
    """The service failed in a way that the request's content may have caused."""

    def __init__(self, message: str, cause: str = "", retryable: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.retryable = retryable  # It may only have been too busy, which a small probe would not show.


def request(
    url: str,
    body: Mapping[str, object],
    texts: Sequence[str],
    settings: EmbeddingSettings,
    kind: Literal["documents", "query", "probes"],
    last_try: bool = False,
) -> Vectors:
    """Returns unit vectors, in the order of the texts. `body` holds the request's other fields.

    A query gives up early, because someone is waiting. Documents raise Rejected after any failure that a
    text may have caused, and the caller's probe then waits out an outage. So they are sent only once more,
    except on a text's `last_try`. A 500, which is how Ollama refuses a text, never gets more than that.
    """
    secret = (settings.api_key if url == settings.url else None) or settings.other_keys.get(url)
    key = secret.get_secret_value() if secret else ""
    retries, longest = settings.retries, _LONGEST_RETRY_AFTER
    if kind == "query":
        retries, longest = min(retries, _QUERY_RETRIES), _LONGEST_QUERY_WAIT
    attempt, since = 0, time.time()
    while True:
        status, asked, sent, slow = None, 0.0, True, False
        try:
            reply = _post(url, {**body, "input": list(texts)}, key, settings.timeout_seconds)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise RaglineError(f"{url!r} is not a URL: {error}. Check embedding.url.") from None
        except httpx.RequestError as error:
            cause = f"did not answer ({_quote(str(error), key) or type(error).__name__})"
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
            slow = isinstance(error, httpx.TimeoutException)
        else:
            if reply.is_success:
                if kind == "documents":
                    _last_success[url] = time.time()
                return _vectors(url, reply, len(texts))
            status, cause = reply.status_code, _cause(reply, key)
            if status not in (408, 429) and not reply.is_server_error:
                message = f"The embedding service {url} {cause}.\n{_advice(status, url == settings.url)}"
                if status in _BAD_REQUEST or kind == "documents":
                    raise Rejected(message, cause)
                raise RaglineError(message)
            if asked := _retry_after(reply):
                cause = f"{cause}, and asks for a pause of {asked:.0f} s"
        suspect = kind == "documents" and sent and status != 429 and not asked
        if suspect and attempt >= (retries if last_try and status != 500 else min(retries, 1)):
            raise Rejected(f"The embedding service {url} {cause}.", cause, slow or status in _BUSY)
        if status == 429 and kind != "query" and _last_success.get(url, 0) > since:
            attempt, since = 0, time.time()  # The quota is being refilled, and another thread has used it.
        wait = max(_backoff(attempt, status), asked)
        attempt += 1
        if attempt > retries or wait > longest:
            raise (QuotaError if status == 429 else TransientError)(
                f"The embedding service {url} {cause}. Attempts: {attempt}.\n"
                "What was embedded so far is kept. Run the command again when the service is back."
            )
        logging.getLogger("ragline").warning("%s %s. Trying again in %.1f s.", url, cause, wait)
        time.sleep(wait)


def _backoff(attempt: int, status: int | None) -> float:
    """Waits grow faster after a 429, so that the default five outlast a quota that is counted per minute."""
    growth = 4.0 if status == 429 else 2.0
    return min(_LONGEST_WAIT, _FIRST_WAIT * growth**attempt) * random.uniform(0.7, 1)


def _post(url: str, body: Mapping[str, object], key: str, timeout: float) -> httpx.Response:
    base, mark, api_version = url.partition("?")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if key and api_version:
        headers["api-key"] = key  # Azure's versioned API reads the key from this header.
    endpoint = f"{base}/embeddings{mark}{api_version}"
    return _client(url).post(endpoint, json=body, headers=headers, timeout=timeout)


@functools.cache
def _client(url: str) -> httpx.Client:
    """Redirects are not followed, and no proxy comes between us and a service on this machine."""
    return httpx.Client(mounts={f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")})


def _cause(reply: httpx.Response, key: str) -> str:
    # A refusal often quotes a part of the key, which could not be recognised and hidden.
    said = "" if reply.status_code in (401, 403) else _quote(reply.text, key)
    return f"answered {reply.status_code}" + (f" ({said})" if said else "")


def _quote(text: str, key: str) -> str:
    words = (text.replace(key, "***") if key else text).split()
    return "".join(filter(str.isprintable, " ".join(words)[:300]))


def _advice(status: int, configured: bool) -> str:
    if status in (401, 403):
        if configured:
            return "Check the key in RAGLINE_EMBEDDING__API_KEY."
        return "This generation uses another service than the config. Put its key in embedding.other_keys."
    if status in _BAD_REQUEST:
        return (
            "Check embedding.model, and that max_tokens, batch_size and batch_tokens are within its limits."
        )
    return "Check embedding.model and embedding.url, which usually ends in /v1."


def _retry_after(reply: httpx.Response) -> float:
    """The header holds seconds or a date."""
    text: str = reply.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(text))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0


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
