"""GET requests that keep to a source's hosts, to robots.txt, and to limits of size and time."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.pool import ThreadPool
from typing import NamedTuple, TypeVar

import httpx
from protego import Protego
from pydantic import Field, JsonValue

from ragline.pipeline.sources.remote import Options, checked_options, login
from ragline.pipeline.sources.web.logins import is_login
from ragline.pipeline.system.retries import Backoff, retry_after
from ragline.schemas.config import SourceSettings
from ragline.schemas.urls import public_url

_AGENT = "Ragline"
_MAX_REDIRECTS = 10
_MAX_ROBOTS = 2**20
_MAX_DELAY = 60
_CONNECTIONS = 4
_BACKOFF = (1, 2, 4, 8)  # Seconds before each retry of a 429, unless its Retry-After asks for more.
_MAX_RETRY_AFTER = 120
_MAX_REFUSALS = 3  # When a host has refused this many pages in a row, its other pages are not asked for.

_Result = TypeVar("_Result")


class WebOptions(Options):
    headers: dict[str, JsonValue] = Field(default_factory=dict)
    timeout_seconds: float = Field(60, gt=0)


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes
    url: httpx.URL  # The address that answered, after any redirects.
    temporary: bool = False  # Whether one of those redirects was temporary.


def in_parallel(fetch: Callable[[httpx.URL], _Result], urls: Iterable[httpx.URL]) -> list[_Result]:
    # These threads are daemons, so Ctrl-C does not have to wait out a Retry-After.
    with ThreadPool(_CONNECTIONS) as pool:
        return pool.map(fetch, urls, chunksize=1)


class Fetcher:
    def __init__(self, settings: SourceSettings) -> None:
        self.home = httpx.URL(public_url(settings.url))
        self._hosts = {self.home.netloc, *(httpx.URL(f"https://{host}").netloc for host in settings.hosts)}
        self._login = login(settings)
        options = checked_options(WebOptions, settings)
        self._headers = {name: str(value) for name, value in options.headers.items()}
        self._seconds = options.timeout_seconds
        self._client = httpx.Client(headers={"user-agent": _AGENT}, timeout=self._seconds)
        self._robots: dict[httpx.URL, Protego | str] = {}  # The rules, or why they cannot be read.
        self._turn = threading.Lock()  # Held during a Crawl-delay, so that requests are spaced out.
        self._retrying = threading.Lock()
        self._refusals: Counter[bytes] = Counter()

    def reset(self) -> None:
        """Forgets each host's robots.txt and refusals, so that a new listing asks again."""
        with self._turn:
            self._robots.clear()
            self._refusals.clear()

    def allows(self, url: httpx.URL) -> bool:
        return url.scheme in ("http", "https") and url.netloc in self._hosts

    def get(
        self, url: httpx.URL, limit: int, conditions: Mapping[str, dict[str, str]] | None = None
    ) -> Reply:
        """Follows redirects, except to a login page. `conditions` has the headers to send to each address."""
        visited, temporary = [], False
        for _ in range(_MAX_REDIRECTS):
            visited.append(url := url.copy_with(userinfo=b"", fragment=None))
            if not self.allows(url):
                raise OSError(f"it leads to {url.netloc.decode() or url.scheme}, which is not in `hosts`")
            self._ask_robots(url)
            reply = self._request_with_retries(url, limit, (conditions or {}).get(str(url), {}))
            if not (target := _redirect_target(reply)):
                if reply.status != 304 and is_login(visited[0], visited[1:], temporary, reply.body):
                    raise OSError(f"it redirects to a login page, {url.path}; give credentials or exclude it")
                return reply._replace(temporary=temporary)
            url, temporary = target, temporary or reply.status not in (301, 308)
        raise OSError("too many redirects")

    def _request_with_retries(self, url: httpx.URL, limit: int, headers: dict[str, str]) -> Reply:
        """Retries a request that the server asks to delay. Meanwhile, no other thread sends a request."""
        with self._retrying:
            self._check_refusals(url)
        reply = self._request(url, limit, headers)
        if _asks_to_wait(reply):
            backoff, due = Backoff(_BACKOFF, _MAX_RETRY_AFTER), time.time() + retry_after(reply.headers)
            with self._retrying:
                self._check_refusals(url)
                while _asks_to_wait(reply) and backoff.wait(due - time.time()):
                    reply = self._request(url, limit, headers)
                    due = time.time() + retry_after(reply.headers)
                if _asks_to_wait(reply):
                    self._refusals[url.netloc] += 1
                    return reply
        self._refusals[url.netloc] = 0
        return reply

    def _check_refusals(self, url: httpx.URL) -> None:
        if self._refusals[url.netloc] >= _MAX_REFUSALS:
            raise OSError("the site keeps asking for fewer requests (HTTP 429 or 503); sync again later")

    def _request(self, url: httpx.URL, limit: int, headers: dict[str, str]) -> Reply:
        trusted = url.netloc == self.home.netloc and url.scheme in ("https", self.home.scheme)
        headers, auth = (self._headers | headers, self._login) if trusted else (headers, None)
        body, deadline = bytearray(), time.monotonic() + self._seconds
        with self._client.stream("GET", url, headers=headers, auth=auth) as reply:
            for piece in reply.iter_bytes() if reply.status_code == 200 else ():
                body += piece
                if len(body) > limit:
                    raise OSError(f"it is larger than {limit // 2**20} MB")
                if time.monotonic() > deadline:
                    raise OSError(f"it took over {self._seconds:g} seconds")
        return Reply(reply.status_code, reply.headers, bytes(body), url)

    def _ask_robots(self, url: httpx.URL) -> None:
        file = url.join("/robots.txt")
        with self._turn:
            if file not in self._robots:
                self._robots[file] = self._read_robots(file)
            if isinstance(rules := self._robots[file], str):
                raise OSError(f"{file} cannot be read: {rules}")
            if not rules.can_fetch(str(url), _AGENT):
                raise OSError("robots.txt forbids it; exclude it")
            time.sleep(min(rules.crawl_delay(_AGENT) or 0, _MAX_DELAY))

    def _read_robots(self, file: httpx.URL) -> Protego | str:
        """Returns rules or an error. By RFC 9309, a missing file allows all and a failing server nothing."""
        try:
            for _ in range(_MAX_REDIRECTS):
                reply = self._request_with_retries(file, _MAX_ROBOTS, {})
                target = _redirect_target(reply)
                # The RFC follows a redirect to any host. Outside `hosts`, we ask only for a text file.
                if not target or not (self.allows(target) or target.path.endswith(".txt")):
                    break
                file = target
            else:
                return "too many redirects"
        except (OSError, httpx.HTTPError) as error:
            return str(error) or type(error).__name__
        if reply.status >= 500 or reply.status == 429:
            return f"HTTP {reply.status}"
        return Protego.parse(reply.body.decode("utf-8-sig", "replace"))


def _redirect_target(reply: Reply) -> httpx.URL | None:
    if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
        return None
    return reply.url.join(reply.headers["location"]).copy_with(userinfo=b"", fragment=None)


def _asks_to_wait(reply: Reply) -> bool:
    return reply.status == 429 or (reply.status == 503 and "retry-after" in reply.headers)
