"""Gives a web page its path, from its address and its Content-Type."""

import codecs
import re
from collections.abc import Collection
from contextlib import suppress
from email.message import Message
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import webencodings
from httpx import URL

from ragline.pipeline.parse.formats import format_of
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, access_rules, matcher, sidecar_keys
from ragline.schemas.config import SourceSettings

_PAGE_SUFFIX = re.compile(r"|\.(php|aspx?|jsp|cgi|cfm|do|shtml|[^a-z].*)", re.IGNORECASE)
# The extension for each Content-Type. PDF and Office files need none, since their first bytes identify them.
SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/plain": ".txt",
    "text/markdown": ".md",
    "text/x-markdown": ".md",
    "text/x-rst": ".rst",
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/json": ".json",
    "application/xml": ".xml",
    "text/xml": ".xml",
    "application/yaml": ".yaml",
    "text/yaml": ".yaml",
    "message/rfc822": ".eml",
    "application/rtf": ".rtf",
    "image/png": ".png",
    "image/jpeg": ".jpg",
    "image/tiff": ".tif",
    "image/gif": ".gif",
    "image/bmp": ".bmp",
    "image/webp": ".webp",
}


def is_binary(body: bytes) -> bool:
    """Whether the first bytes are those of a PDF, an Office file or an image."""
    return format_of(".html", body) != "HTML"


class Name(NamedTuple):
    """The path that a page gets from its address alone."""

    path: str
    stem: str  # If the page's Content-Type needs another extension, it is added to this.
    guessed: bool  # Whether the address lacks the extension of `path`.


def name_of(url: URL, home: URL) -> Name:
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
        return Name(f"{stem}.html", stem, guessed=True)
    return Name(stem + suffix if url.query else stem, stem, guessed=False)


def corrected_path(name: Name, content_type: str, body: bytes) -> str:
    """Returns the page's path, with the header's extension if its own would have it skipped or misread.

    An extension in the address is mostly trusted over the header, because servers send text/plain or
    text/html for any file whose type they do not know.
    """
    suffix = PurePosixPath(name.path).suffix
    declared = SUFFIXES.get(content_type.partition(";")[0].strip().lower())
    if not declared or declared == suffix:
        return name.path
    if (read_as := format_of(suffix, body)) is None or is_binary(body):
        misread = read_as is None
    elif name.guessed:
        misread = format_of("", body) != "HTML"
    else:
        is_markup = declared == ".html" and body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
        misread = is_markup and read_as not in ("HTML", "Markdown", "XML")
    return name.stem + declared if misread else name.path


def lost_access(settings: SourceSettings, sidecars: Collection[str], old: str, new: str) -> str | None:
    """Returns advice if a rule or sidecar of the page's old path would not apply to its new one."""
    globs = [rule.glob for rule in access_rules(settings)]
    old_globs, new_globs = ({glob for glob in globs if matcher((glob,))(path)} for path in (old, new))
    if new_globs < old_globs:
        return f"the rule for {min(old_globs - new_globs)} would not apply; give the new path a rule"
    had, has = (any(key + SIDECAR_SUFFIX in sidecars for key in sidecar_keys(path)) for path in (old, new))
    return f"its sidecar would not apply; rename that to {new}{SIDECAR_SUFFIX}" if had and not has else None


def as_utf8(content_type: str, body: bytes) -> bytes:
    """Converts text from the charset that the header names to UTF-8. Anything else is returned as it is."""
    header = Message()
    header["content-type"] = content_type
    encoding = webencodings.lookup(header.get_content_charset(""))
    if encoding and encoding.name != "utf-8" and not is_binary(body):
        with suppress(UnicodeError):
            utf8 = webencodings.decode(body, encoding, errors="strict")[0].encode()
            # The byte order mark overrules the old charset, which the page's own markup may still name.
            return body if utf8 == body else codecs.BOM_UTF8 + utf8
    return body
