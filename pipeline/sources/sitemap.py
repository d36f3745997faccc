"""The pages that sitemaps and their indexes name."""

import gzip
import io
import re

from httpx import URL, InvalidURL
from lxml import etree

from pipeline.sources import Listing
from pipeline.sources.fetch import Fetcher
from pipeline.sources.remote import as_os_error
from schemas.config import SourceSettings

_SITEMAP = re.compile(r"(\.xml|\.xml\.gz|/sitemap)$", re.IGNORECASE)
_MAX_SITEMAP = 50 * 2**20  # The protocol's own limit.
_MAX_SITEMAPS = 1000


def expand_sitemaps(
    named: list[URL], fetcher: Fetcher, settings: SourceSettings, listing: Listing
) -> list[URL]:
    """The addresses, with each sitemap's pages in its place. A failure goes into `unlisted`."""
    sitemaps = [url for url in named if _SITEMAP.search(url.path)]
    pages = [url for url in named if url not in sitemaps]
    for sitemap in sitemaps:  # An index makes the list longer.
        try:
            with as_os_error(settings):
                is_index, found = _read(sitemap, fetcher)
            if not is_index:
                pages += found
            elif len(sitemaps) + len(found) > _MAX_SITEMAPS:
                raise OSError(f"there are over {_MAX_SITEMAPS} sitemaps")
            else:
                sitemaps += [url for url in found if url not in sitemaps]
        except OSError as error:
            listing.unlisted[""] = f"the sitemap {sitemap.path}: {error}"
    return pages


def _read(url: URL, fetcher: Fetcher) -> tuple[bool, list[URL]]:
    reply = fetcher.get(url, _MAX_SITEMAP, {})
    if reply.status != 200:
        raise OSError(f"HTTP {reply.status}")
    data = reply.body
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MAX_SITEMAP + 1)
    if len(data) > _MAX_SITEMAP:
        raise OSError("it unpacks to over 50 MB")
    root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    kind = etree.QName(root).localname
    if kind not in ("urlset", "sitemapindex"):
        raise OSError("it is no sitemap")
    try:
        found = [url.join(text) for loc in root.iterfind("*/{*}loc") if (text := (loc.text or "").strip())]
    except InvalidURL as error:
        raise OSError(f"it holds a bad address: {error}") from error
    return kind == "sitemapindex", found
