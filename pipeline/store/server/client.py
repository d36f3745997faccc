"""A qdrant-client whose requests are retried, and whose failures are Ragline's errors."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote, urlsplit

import httpx
from qdrant_client import QdrantClient
from qdrant_client.http.exceptions import ResponseHandlingException

from ragline.pipeline.system.retries import Backoff, retry_after
from ragline.schemas.config import QdrantSettings
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError

PAUSES = (0.5, 1.0, 2.0, 4.0)  # Seconds before each retry.
_LONGEST_PAUSE = 30
_OLDEST_VERSION = (1, 19)
_TRANSIENT = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)
# A proxy, a wrong path and a missing shard give 404 too. Reconcile must not recreate a collection for those.
_GONE = re.compile(r"Collection `?([\w-]+)`? (doesn't exist|not found)")


class Conflict(RaglineError):
    """The collection that was to be created exists already."""


def connect(settings: QdrantSettings) -> QdrantClient:
    try:
        url = urlsplit(settings.url or "")
        client = QdrantClient(
            url=_address(settings),
            port=None,  # Else a URL without a port gets 6333.
            # The `api_key` argument would log a warning for every http:// URL, even on loopback.
            headers={"api-key": _key(settings)} if _key(settings) else None,
            auth=(unquote(url.username), unquote(url.password or "")) if url.username else None,
            timeout=settings.timeout_seconds,
            check_compatibility=False,
            verify=url.scheme != "http",  # Loading certificates is slow, and plain HTTP uses none.
        )
        if url.port == 0 or not url.hostname:  # Reading the port checks it.
            raise ValueError
    except ValueError:  # Its text may quote a secret.
        raise RaglineError(
            "qdrant.url or qdrant.api_key is malformed. Percent-encode any password in the URL."
        ) from None
    client.http.client.add_middleware(partial(_send, settings))
    return client


def check_version(client: QdrantClient, settings: QdrantSettings) -> None:
    """Refuses an older server, which would silently ignore the corpus of a BM25 query."""
    try:
        version = client.info().version
    except ResponseHandlingException:
        raise RaglineError(
            f"{_address(settings)} does not answer as Qdrant does. "
            "Check that qdrant.url is Qdrant's REST address."
        ) from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_VERSION:
        raise RaglineError(
            f"Qdrant at {_address(settings)} is version {version}, and Ragline needs 1.19 or later: before "
            "that, BM25 scores count documents that the reader may not see. Upgrade the server."
        )


def _send(
    settings: QdrantSettings, request: httpx.Request, send: Callable[[httpx.Request], httpx.Response]
) -> httpx.Response:
    """Middleware that retries timeouts, 408, 429 and 5xx, and raises Ragline's errors for any failure."""
    backoff = Backoff(PAUSES, _LONGEST_PAUSE)
    while True:
        asked = 0.0
        try:
            response = send(request)
        except ResponseHandlingException as error:
            problem = type(error.source).__name__
            if not isinstance(error.source, _TRANSIENT):  # Its text may quote a header.
                raise RaglineError(
                    f"No request could be made to Qdrant at {_address(settings)} ({problem}). "
                    "Check qdrant.url and qdrant.api_key."
                ) from None
            problem += f": {_redacted(settings, str(error.source))}"
        else:
            if response.is_success and "json" in response.headers.get("content-type", ""):
                return response
            reason = _redacted(settings, _reason(response))
            problem = f"{response.status_code} {reason}"
            if response.status_code not in (408, 429) and not response.is_server_error:
                raise _refusal(settings, request, response.status_code, reason)
            asked = retry_after(response.headers)
        if not backoff.wait(asked):
            raise TransientError(
                f"Qdrant at {_address(settings)} is out of reach or busy ({problem}). "
                "The ledger is whole. Run the command again when it is back."
            )


def _refusal(settings: QdrantSettings, request: httpx.Request, status: int, reason: str) -> RaglineError:
    address = _address(settings)
    if status == 404 and (gone := _GONE.search(reason)):
        return CollectionLost(
            f"The collection {gone[1]} is gone from {address}. To restore it from the ledger: ragline sync"
        )
    advice = " Check RAGLINE_QDRANT__API_KEY." if status in (401, 403) else ""
    if status == 404 or status < 400:
        advice = " Check that qdrant.url is Qdrant's REST address."
    return (Conflict if status == 409 else RaglineError)(
        f"Qdrant at {address} refused {request.method} {request.url.path} ({status} {reason}).{advice}"
    )


def _reason(response: httpx.Response) -> str:
    try:
        return str(response.json()["status"]["error"])
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase


def _address(settings: QdrantSettings) -> str:
    url = urlsplit(settings.url or "")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def _key(settings: QdrantSettings) -> str:
    return settings.api_key.get_secret_value().strip() if settings.api_key else ""


def _redacted(settings: QdrantSettings, text: str) -> str:
    password = urlsplit(settings.url or "").password or ""
    for secret in filter(None, (_key(settings), password, unquote(password))):
        text = text.replace(secret, "***")
    return text[:300]
