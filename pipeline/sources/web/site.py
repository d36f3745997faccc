"""Web pages, from a list or a sitemap. Links are not followed."""

import json
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from posixpath import splitext

from httpx import URL

from ragline.pipeline.sources import Listing, SourceReader
from ragline.pipeline.sources.remote import as_os_error, content_key
from ragline.pipeline.sources.rules import fold, is_sidecar, why_left_out
from ragline.pipeline.sources.web.fetch import Fetcher, Reply, in_parallel
from ragline.pipeline.sources.web.logins import LoginSigns, Page, examine, login_failures, login_signs
from ragline.pipeline.sources.web.paths import SUFFIXES, Name, as_utf8, corrected_path, lost_access, name_of
from ragline.pipeline.sources.web.sitemap import expand_sitemaps
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings

_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}


class Site(SourceReader):
    def __init__(self, settings: SourceSettings, cache: Path, limit: int) -> None:
        self._settings, self._cache, self._limit = settings, cache, limit
        self._urls: dict[str, URL] = {}
        self._urls_by_stem: dict[str, URL] = {}
        self._listed_login: dict[URL, LoginSigns | None] = {}

    def list(self, paths: Collection[str] = ()) -> Listing:
        listing = Listing(partial=bool(paths))
        names, stems = self._find_pages(listing), {splitext(path)[0] for path in paths}
        # Every JSON page is fetched too, since it may be the sidecar of a wanted page under a similar name.
        wanted = [
            url
            for url, name in names.items()
            if not paths or name.path in paths or name.stem in stems or name.path.lower().endswith(".json")
        ]
        pages = dict(zip(wanted, in_parallel(self._examine, wanted), strict=True))
        if paths and any(isinstance(page, Page) and (page.target or page.login) for page in pages.values()):
            return self.list()  # Only the other pages show whether they all lead to the same login.
        self._add_pages(listing, names, pages | login_failures(pages))
        if any(map(is_sidecar, listing.unlisted)):
            return Listing(unlisted=listing.unlisted | {"": "a sidecar cannot be read"})
        if not (paths or listing.unlisted):
            listing.missing = not listing.files and None in pages.values()
            copies = {self._cache / digest(str(url)) for url, page in pages.items() if page}
            with suppress(OSError):
                for stale in set(self._cache.iterdir()) - copies:
                    stale.unlink()
        return listing

    def listing_key_of(self, path: str, data: bytes) -> str:
        return content_key(data)

    def read(self, path: str, limit: int) -> bytes:
        if not (url := self._url_of(path)):
            self._find_pages(listing := Listing())
            if not (url := self._url_of(path)):
                raise OSError(listing.unlisted.get("", "it has left the list"))
        found_path, reply = self._get(url)
        if found_path != path:
            raise OSError("its Content-Type has changed")
        was_ordinary = url in self._listed_login and not self._listed_login[url]
        if was_ordinary and login_signs(url, reply.body):
            raise OSError("it seems to have become a login page since it was listed")
        return reply.body[:limit]

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self._settings)

    def _url_of(self, path: str) -> URL | None:
        return self._urls.get(path) or self._urls_by_stem.get(splitext(path)[0])

    def _find_pages(self, listing: Listing) -> dict[URL, Name]:
        """Returns the addresses to fetch. Failures and excluded pages go into the listing."""
        try:
            with as_os_error(self._settings):
                self._fetcher.reset()
                named = [self._fetcher.home.join(page) for page in self._settings.pages or [""]]
        except OSError as error:
            listing.unlisted[""] = str(error)
            return {}
        pages = expand_sitemaps(named, self._fetcher, self._settings, listing)
        urls: dict[str, URL] = {}
        names: dict[URL, Name] = {}
        for url in sorted({page.copy_with(userinfo=b"", fragment=None) for page in pages}, key=str):
            name = name_of(url, self._fetcher.home)
            if left_out := why_left_out(self._settings, name.path):
                listing.skipped.update([left_out])
            elif urls.setdefault(name.path, url) != url:
                listing.skipped[str(url)] = "another address has the same path"
            else:
                names[url] = name
        self._urls = self._urls | urls
        self._urls_by_stem = self._urls_by_stem | {name.stem: url for url, name in names.items()}
        return names

    def _add_pages(
        self, listing: Listing, names: Mapping[URL, Name], pages: Mapping[URL, Page | str | None]
    ) -> None:
        taken = {name.path for name in names.values()}
        sidecars = {fold(path) for path in taken if is_sidecar(path)}
        corrected: dict[str, URL] = {}
        for url, page in pages.items():
            name = names[url]
            if page is None:
                listing.skipped[name.path] = "not found"
            elif isinstance(page, str):
                listing.unlisted[name.path] = page
                listing.kept |= {name.stem + suffix for suffix in SUFFIXES.values()} - taken
            elif page.path == name.path:
                listing.add(self._settings, page.path, page.entry)
            elif page.path in taken or corrected.setdefault(page.path, url) != url:
                listing.skipped[str(url)] = "another address has the same path"
            elif lost := lost_access(self._settings, sidecars, name.path, page.path):
                listing.unlisted[name.path] = f"its Content-Type makes it {page.path}, so {lost}"
            else:
                listing.add(self._settings, page.path, page.entry)
        self._urls = self._urls | corrected

    def _examine(self, url: URL) -> Page | str | None:
        """Fetches a page. Returns the cause as a string if that fails, or None if it is gone."""
        try:
            path, reply = self._get(url)
        except OSError as error:
            return None if isinstance(error, _Gone) else str(error)
        page = examine(path, url, reply.url, reply.temporary, reply.body)
        self._listed_login[url] = page.login
        return page

    def _get(self, url: URL) -> tuple[str, Reply]:
        """Returns the page's final path, and the reply with its text in UTF-8."""
        reply, content_type = self._get_or_reuse(url)
        body = as_utf8(content_type, reply.body)
        return corrected_path(name_of(url, self._fetcher.home), content_type, body), reply._replace(body=body)

    def _get_or_reuse(self, url: URL) -> tuple[Reply, str]:
        """Returns the reply and its Content-Type. The cached copy is used if the server answers 304.

        A copy is one line of JSON, with that type and the headers of a conditional request, then the body.
        """
        copy, content_type, conditions, body = self._cache / digest(str(url)), "", {}, b""
        with suppress(OSError, ValueError, KeyError):
            line, body = copy.read_bytes().split(b"\n", 1)
            saved = json.loads(line)
            content_type, conditions = saved["type"], saved["conditions"]
        with as_os_error(self._settings):
            reply = self._fetcher.get(url, self._limit, conditions)
        if reply.status == 304 and conditions.get(str(reply.url)):
            return reply._replace(body=body), content_type
        if reply.status != 200:
            raise (_Gone if reply.status in (404, 410) else OSError)(f"HTTP {reply.status}")
        asks = {ask: reply.headers[name] for name, ask in _VALIDATORS.items() if name in reply.headers}
        content_type = reply.headers.get("content-type", "")
        saved = {"type": content_type, "conditions": {str(reply.url): asks} if asks else {}}
        with suppress(OSError):  # Without its copy, a page is only fetched again.
            self._cache.mkdir(parents=True, exist_ok=True)
            new = self._cache / uuid.uuid4().hex
            new.write_bytes(json.dumps(saved).encode() + b"\n" + (reply.body if asks else b""))
            new.replace(copy)
        return reply, content_type


class _Gone(OSError):
    """The server answered 404 or 410."""
