"""Reads sitemaps and sitemap indexes."""

import codecs
import gzip
import io
import re

from httpx import URL, InvalidURL
from lxml import etree

from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.remote import as_os_error
from ragline.pipeline.sources.web.fetch import Fetcher, in_parallel
from ragline.schemas.config import SourceSettings

_SITEMAP = re.compile(r"(\.xml|\.xml\.gz|\.txt\.gz|/sitemap|/sitemap\.txt)$", re.IGNORECASE)
_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)
# The protocol's own limits: the bytes of one sitemap, and the sitemaps of one index.
_MAX_SITEMAP = 50 * 2**20
_MAX_SITEMAPS = 50_000
_Contents = tuple[list[URL], list[URL]]  # The pages that a sitemap names, and the further sitemaps.


def expand_sitemaps(
    named: list[URL], fetcher: Fetcher, settings: SourceSettings, listing: Listing
) -> list[URL]:
    """Returns the addresses, with each sitemap replaced by its pages. A failure goes into `unlisted`."""
    maybe = {url for url in named if url.path.lower().endswith(".txt") and not _SITEMAP.search(url.path)}
    waiting = [url for url in named if url in maybe or _SITEMAP.search(url.path)]
    seen = set(waiting)
    pages, limit = [url for url in named if url not in seen], len(seen) * (_MAX_SITEMAPS + 1)

    def read(url: URL) -> _Contents:
        try:
            with as_os_error(settings):
                return _read_text_file(url, fetcher) if url in maybe else _read(url, fetcher)
        except OSError as error:
            name = f"{url.path}, which may be a sitemap" if url in maybe else f"the sitemap {url.path}"
            listing.unlisted[""] = f"{name}: {error}"
            return [url] if url in maybe else [], []

    while waiting:
        found = in_parallel(read, waiting)
        pages += [url for urls, _ in found for url in urls]
        waiting = list({url for _, sitemaps in found for url in sitemaps} - seen)
        seen.update(waiting)
        if len(seen) > limit:
            listing.unlisted[""] = f"an index names over {_MAX_SITEMAPS} sitemaps"
            break
    return pages


def _read_text_file(url: URL, fetcher: Fetcher) -> _Contents:
    """A text file is a sitemap if it lists pages of this source. Otherwise it is a page itself."""
    reply = fetcher.get(url, _MAX_SITEMAP)
    if reply.status not in (200, 404, 410):
        raise OSError(f"HTTP {reply.status}")
    pages = _text_addresses(reply.body)
    return pages if any(map(fetcher.allows, pages)) else [url], []


def _read(url: URL, fetcher: Fetcher) -> _Contents:
    reply = fetcher.get(url, _MAX_SITEMAP)
    if reply.status != 200:
        raise OSError(f"HTTP {reply.status}")
    data = reply.body
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MAX_SITEMAP + 1)
    if len(data) > _MAX_SITEMAP:
        raise OSError("it unpacks to over 50 MB")
    if not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<") and (pages := _text_addresses(data)):
        return pages, []
    root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    kind = etree.QName(root).localname
    if kind not in ("urlset", "sitemapindex"):
        raise OSError("it is no sitemap")
    try:
        found = [url.join(text) for loc in root.iterfind("*/{*}loc") if (text := (loc.text or "").strip())]
    except InvalidURL as error:
        raise OSError(f"it holds a bad address: {error}") from error
    return ([], found) if kind == "sitemapindex" else (found, [])


def _text_addresses(data: bytes) -> list[URL]:
    """Returns the addresses of a text sitemap, one on each line, or none if most lines are not addresses."""
    lines = [line.strip() for line in data.decode("utf-8-sig", "replace").splitlines() if line.strip()]
    addresses = list(filter(_ADDRESS.fullmatch, lines))
    return list(map(URL, addresses)) if len(addresses) > len(lines) / 2 else []
