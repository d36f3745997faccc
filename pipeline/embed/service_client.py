"""One request to an OpenAI-compatible embedding service."""

import functools
import random
import time
from collections.abc import Mapping, Sequence
from typing import Literal

import httpx
import numpy as np

from ragline.pipeline.embed.vectors import Vectors
from ragline.pipeline.system.retries import Backoff, QuotaError, retry_after
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.settings import EmbeddingSettings

_FIRST_WAIT = 0.5
_LONGEST_WAIT = 60.0
_LONGEST_RETRY_AFTER = 120.0
_QUERY_RETRIES = 2
_LONGEST_QUERY_WAIT = 3.0
_BAD_REQUEST = (400, 413, 422)
_BUSY = (408, 503, 504)


class Rejected(RaglineError):
    """The service failed in a way that the request's content may have caused."""

    def __init__(self, message: str, cause: str = "", retryable: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.retryable = retryable  # The service may only be overloaded, which a small probe would not show.


def request(
    url: str,
    body: Mapping[str, object],
    texts: Sequence[str],
    settings: EmbeddingSettings,
    kind: Literal["documents", "query", "probes"],
    last_try: bool = False,
) -> Vectors:
    """Returns unit vectors, in the order of the texts. `body` holds the request's other fields.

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
            reply = _connect(url).embed({**body, "input": list(texts)}, key, settings.timeout_seconds)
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
                return _vectors(url, reply, len(texts))
            status, cause = reply.status_code, _cause(reply, key)
            if status not in (408, 429) and not reply.is_server_error:
                message = f"The embedding service {url} {cause}.\n{_advice(status, url == settings.url)}"
                if status in _BAD_REQUEST or kind == "documents":
                    raise Rejected(message, cause)
                raise RaglineError(message)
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


def _cause(reply: httpx.Response, key: str) -> str:
    # A refusal often quotes a part of the key, which could not be recognised and hidden.
    said = "" if reply.status_code in (401, 403) else _quote(reply.text, key)
    return f"answered {reply.status_code}" + (f" ({said})" if said else "")


def _quote(text: str, key: str) -> str:
    """A short, printable excerpt of the service's text, without the key."""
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
