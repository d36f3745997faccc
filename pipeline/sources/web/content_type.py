"""What a page's Content-Type says about how to read it."""

import codecs
from contextlib import suppress
from email.message import Message

import webencodings

from ragline.pipeline.parse.formats import format_of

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


def corrected_suffix(suffix: str, guessed: bool, content_type: str, body: bytes) -> str | None:
    """Returns the extension that the page needs, if `suffix` would have it skipped or misread.

    `guessed` means that the address did not end in `suffix`. If it did, that is mostly trusted over
    the header, because servers send text/plain or text/html for any file whose type they do not know.
    """
    declared = SUFFIXES.get(content_type.partition(";")[0].strip().lower())
    if declared in (None, suffix):
        return None
    read_as = format_of(suffix, body)
    if read_as is None:
        return declared
    if is_binary(body):
        return None
    if guessed:
        return None if format_of("", body) == "HTML" else declared
    is_markup = declared == ".html" and body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
    return declared if is_markup and read_as not in ("HTML", "Markdown", "XML") else None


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
