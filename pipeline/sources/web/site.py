"""Web pages, from a list or a sitemap. Links are not followed."""

import json
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from posixpath import splitext
from typing import NamedTuple
from urllib.parse import unquote

from httpx import URL

from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.remote import as_os_error, content_key
from ragline.pipeline.sources.rules import (
    SIDECAR_SUFFIX,
    access_rules,
    fold,
    is_sidecar,
    matcher,
    sidecar_keys,
    why_left_out,
)
from ragline.pipeline.sources.web.content_type import SUFFIXES, as_utf8, corrected_suffix
from ragline.pipeline.sources.web.fetch import Fetcher, Reply, in_parallel
from ragline.pipeline.sources.web.redirects import (
    LoginSigns,
    is_catch_all,
    is_named_login,
    is_same_page,
    login_signs,
    read_content,
)
from ragline.pipeline.sources.web.sitemap import expand_sitemaps
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings

_PAGE_SUFFIX = re.compile(r"|\.(php|aspx?|jsp|cgi|cfm|do|shtml|[^a-z].*)", re.IGNORECASE)
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}


class _Name(NamedTuple):
    """The path that a page gets from its address alone."""

    path: str
    stem: str  # If the page's Content-Type needs another extension, it is added to this.
    guessed: bool  # Whether the address lacks the extension of `path`.

    def corrected_paths(self) -> set[str]:
        """Returns every path that a Content-Type could give the page."""
        return {self.stem + suffix for suffix in SUFFIXES.values()}


class _Redirect(NamedTuple):
    target: URL
    text_key: str
    temporary: bool


class _Page(NamedTuple):
    path: str
    entry: Entry
    redirect: _Redirect | None
    login: LoginSigns | None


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
        if paths and any(
            isinstance(page, _Page) and (page.redirect or page.login) for page in pages.values()
        ):
            return self.list()  # Only the other pages show whether they all lead to the same login.
        self._add_pages(listing, names, pages | _login_failures(pages) | _catch_all_failures(pages))
        if any(map(is_sidecar, listing.unlisted)):
            return Listing(unlisted=listing.unlisted | {"": "a sidecar cannot be read"})
        if not (paths or listing.unlisted):
            self._keep_only({digest(str(url)) for url, page in pages.items() if page})
            if not listing.files and any(page is None for page in pages.values()):
                listing.missing = True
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

    def _find_pages(self, listing: Listing) -> dict[URL, _Name]:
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
        names: dict[URL, _Name] = {}
        for url in sorted({page.copy_with(userinfo=b"", fragment=None) for page in pages}, key=str):
            name = _name_of(url, self._fetcher.home)
            if left_out := why_left_out(self._settings, name.path):
                listing.skipped[left_out[0]] = left_out[1]
            elif urls.setdefault(name.path, url) != url:
                listing.skipped[str(url)] = "another address has the same path"
            else:
                names[url] = name
        self._urls = self._urls | urls
        self._urls_by_stem = self._urls_by_stem | {name.stem: url for url, name in names.items()}
        return names

    def _add_pages(
        self, listing: Listing, names: Mapping[URL, _Name], pages: Mapping[URL, _Page | str | None]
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
                listing.kept |= name.corrected_paths() - taken
            elif page.path == name.path:
                listing.add(self._settings, page.path, page.entry)
            elif page.path in taken or corrected.setdefault(page.path, url) != url:
                listing.skipped[str(url)] = "another address has the same path"
            elif lost := _lost_access(self._settings, sidecars, name.path, page.path):
                listing.unlisted[name.path] = f"its Content-Type makes it {page.path}, so {lost}"
            else:
                listing.add(self._settings, page.path, page.entry)
        self._urls = self._urls | corrected

    def _examine(self, url: URL) -> _Page | str | None:
        """Fetches a page. Returns the cause as a string if that fails, or None if it is gone."""
        try:
            path, reply = self._get(url)
        except OSError as error:
            return None if isinstance(error, _Gone) else str(error)
        entry = Entry(len(reply.body), content_key(reply.body))
        login = self._listed_login[url] = login_signs(url, reply.body)
        if is_same_page(url, reply.url):
            return _Page(path, entry, None, login)
        text_key = content_key(read_content(reply.body)[0].encode() or reply.body)
        return _Page(path, entry, _Redirect(reply.url, text_key, reply.temporary), login)

    def _get(self, url: URL) -> tuple[str, Reply]:
        """Returns the page's final path, and the reply with its text in UTF-8."""
        reply, content_type = self._get_or_reuse(url)
        name, body = _name_of(url, self._fetcher.home), as_utf8(content_type, reply.body)
        suffix = corrected_suffix(PurePosixPath(name.path).suffix, name.guessed, content_type, body)
        return name.stem + suffix if suffix else name.path, reply._replace(body=body)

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

    def _keep_only(self, names: set[str]) -> None:
        """Deletes the cached copies of all other pages."""
        with suppress(OSError):
            for file in self._cache.iterdir():
                if file.name not in names:
                    file.unlink()


class _Gone(OSError):
    """The server answered 404 or 410."""


def _login_failures(pages: Mapping[URL, _Page | str | None]) -> dict[URL, str]:
    """Returns a failure for each of several pages that show the same login form at their own addresses."""
    answered = {url: page for url, page in pages.items() if isinstance(page, _Page)}
    alike: defaultdict[LoginSigns, list[URL]] = defaultdict(list)
    for url, page in answered.items():
        if page.login:
            alike[page.login].append(url)
    return {
        url: f"it is one of {len(urls)} pages that show the same login page; give credentials or exclude it"
        for signs, urls in alike.items()
        if len(urls) >= 3 and not all(map(is_named_login, urls))
        if signs.strong or is_catch_all(len(urls), len(answered), temporary=False)
        for url in urls
    }


def _catch_all_failures(pages: Mapping[URL, _Page | str | None]) -> dict[URL, str]:
    """Returns a failure for each of many pages that redirect to one address or text, likely a login."""
    answered = {url: page for url, page in pages.items() if isinstance(page, _Page)}
    redirects = {url: page.redirect for url, page in answered.items() if page.redirect}
    targets = Counter(redirect.target for redirect in redirects.values())
    texts = Counter(redirect.text_key for redirect in redirects.values())
    failures = {}
    for url, (target, text_key, temporary) in redirects.items():
        count = max(targets[target], texts[text_key])
        # Aliases of a listed page, such as /latest and /stable, are often temporary redirects.
        if is_catch_all(count, len(answered), temporary and target not in pages):
            failures[url] = f"it is one of {count} pages that redirect to {target.path}, as to a login page"
    return failures


def _lost_access(settings: SourceSettings, sidecars: Collection[str], old: str, new: str) -> str | None:
    """Returns advice if a rule or sidecar of the page's old path would not apply to its new one."""
    globs = [rule.glob for rule in access_rules(settings)]
    old_globs, new_globs = ({glob for glob in globs if matcher((glob,))(path)} for path in (old, new))
    if new_globs < old_globs:
        return f"the rule for {min(old_globs - new_globs)} would not apply; give the new path a rule"
    had, has = (any(key + SIDECAR_SUFFIX in sidecars for key in sidecar_keys(path)) for path in (old, new))
    return f"its sidecar would not apply; rename that to {new}{SIDECAR_SUFFIX}" if had and not has else None


def _name_of(url: URL, home: URL) -> _Name:
    """Derives a path that ends in an extension to parse by. Another host's pages lie under its name."""
    written = url.raw_path.decode().partition("?")[0]
    plain = unquote(written) if unquote(written).isprintable() else written
    stem = "/".join(filter(None, (plain + "index" * plain.endswith("/")).split("/")))
    suffix = PurePosixPath(stem).suffix
    if url.netloc != home.netloc:
        stem = f"{url.netloc.decode() or url.scheme}/{stem}"
    if url.query:
        stem += ".html" * plain.endswith("/") + "?" + url.query.decode().replace("/", "%2F")
    if _PAGE_SUFFIX.fullmatch(suffix):
        return _Name(f"{stem}.html", stem, guessed=True)
    return _Name(stem + suffix if url.query else stem, stem, guessed=False)
