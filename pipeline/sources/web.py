"""Web pages, from a list or a sitemap. Links are not followed."""

import json
import re
import uuid
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from httpx import URL

from pipeline.sources import Entry, Listing
from pipeline.sources.fetch import Fetcher
from pipeline.sources.remote import as_os_error, content_stamp
from pipeline.sources.rules import is_sidecar, why_left_out
from pipeline.sources.sitemap import expand_sitemaps
from schemas.base import digest
from schemas.config import SourceSettings

_PAGE_SUFFIX = re.compile(r"|\.(php|aspx?|jsp|cgi|cfm|do|shtml|[^a-z].*)", re.IGNORECASE)
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}
_CONNECTIONS = 4


class Site:
    def __init__(self, settings: SourceSettings, cache: Path, limit: int) -> None:
        self._settings, self._cache, self._limit = settings, cache, limit
        self._urls: dict[str, URL] = {}

    def list(self, paths: Collection[str] = ()) -> Listing:
        listing = Listing(partial=bool(paths))
        urls = self._find_pages(listing)
        # A page's sidecar may be listed too, under a name that is only like its own.
        wanted = [path for path in urls if not paths or path in paths or path.lower().endswith(".json")]
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            for path, found in zip(wanted, pool.map(self._look, map(urls.__getitem__, wanted)), strict=True):
                if isinstance(found, Entry):
                    listing.add(self._settings, path, found)
                elif found:
                    listing.unlisted[path] = found
                else:
                    listing.skipped[path] = "not found"
        if any(map(is_sidecar, listing.unlisted)):
            return Listing(unlisted=listing.unlisted | {"": "a sidecar cannot be read"})
        if not (paths or listing.unlisted):
            self._keep_only({digest(str(urls[path])) for path in [*listing.files, *listing.sidecars]})
            if not listing.files and "not found" in listing.skipped.values():
                listing.missing = True
        return listing

    def has(self, path: str) -> bool:
        return False

    def stamp_of(self, path: str, data: bytes) -> str:
        return content_stamp(data)

    def read(self, path: str, limit: int) -> bytes:
        if path not in self._urls:
            self._find_pages(listing := Listing())
            if path not in self._urls:
                raise OSError(listing.unlisted.get("", "it has left the list"))
        return self._get(self._urls[path])[:limit]

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self._settings)

    def _find_pages(self, listing: Listing) -> dict[str, URL]:
        try:
            with as_os_error(self._settings):
                self._fetcher.forget_robots()
                named = [self._fetcher.home.join(page) for page in self._settings.pages or [""]]
        except OSError as error:
            listing.unlisted[""] = str(error)
            return {}
        pages = expand_sitemaps(named, self._fetcher, self._settings, listing)
        urls: dict[str, URL] = {}
        for url in sorted({page.copy_with(userinfo=b"", fragment=None) for page in pages}, key=str):
            path = _path_of(url, self._fetcher.home)
            if left_out := why_left_out(self._settings, path):
                listing.skipped[left_out[0]] = left_out[1]
            elif urls.setdefault(path, url) != url:
                listing.skipped[str(url)] = "another address has the same path"
        self._urls = self._urls | urls
        return urls

    def _look(self, url: URL) -> Entry | str | None:
        """The page's entry, or why it cannot be had, or None if it is gone."""
        try:
            body = self._get(url)
        except OSError as error:
            return None if isinstance(error, _Gone) else str(error)
        return Entry(len(body), content_stamp(body))

    def _get(self, url: URL) -> bytes:
        """A copy is one line with the headers that ask whether it still holds, and then the page."""
        copy, conditions, body = self._cache / digest(str(url)), {}, b""
        with suppress(OSError, ValueError):
            line, body = copy.read_bytes().split(b"\n", 1)
            conditions = json.loads(line)
        with as_os_error(self._settings):
            reply = self._fetcher.get(url, self._limit, conditions)
        if reply.status == 304 and conditions:
            return body
        if reply.status != 200:
            raise (_Gone if reply.status in (404, 410) else OSError)(f"HTTP {reply.status}")
        conditions = {ask: reply.headers[name] for name, ask in _VALIDATORS.items() if name in reply.headers}
        with suppress(OSError):  # Without its copy, a page is only fetched again.
            self._cache.mkdir(parents=True, exist_ok=True)
            new = self._cache / uuid.uuid4().hex
            new.write_bytes(json.dumps(conditions).encode() + b"\n" + (reply.body if conditions else b""))
            new.replace(copy)
        return reply.body

    def _keep_only(self, names: set[str]) -> None:
        with suppress(OSError):
            for file in self._cache.iterdir():
                if file.name not in names:
                    file.unlink()


class _Gone(OSError):
    """The server itself says so."""


def _path_of(url: URL, home: URL) -> str:
    """Ends in an extension that says how to parse it. Another host's pages lie under that host's name."""
    written = url.raw_path.decode().partition("?")[0]
    plain = unquote(written) if unquote(written).isprintable() else written
    path = "/".join(filter(None, (plain + "index.html" * plain.endswith("/")).split("/")))
    suffix = PurePosixPath(path).suffix
    if url.query:
        path += "?" + url.query.decode().replace("/", "%2F")
    if _PAGE_SUFFIX.fullmatch(suffix):
        path += ".html"
    elif url.query:
        path += suffix
    return path if url.netloc == home.netloc else f"{url.netloc.decode() or url.scheme}/{path}"
