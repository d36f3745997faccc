"""Decodes a document's bytes, in whatever encoding they were saved."""

import re
import unicodedata

from ragline.schemas.errors import DocumentError

_NULS_AND_COLOUR_CODES = re.compile(r"\0|\x1b\[[\d;]*m")


def decode(data: bytes) -> str:
    """Returns the text in NFC, with LF line ends, ordinary spaces and no BOM. Binary data fails."""
    import chardet

    # By default chardet reads only a sample, and considers DOS, Mac and mainframe code pages too.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, max_bytes=len(data) or 1, encoding_era=era, prefer_superset=True)
    if (encoding := found["encoding"]) is None:
        raise DocumentError("parse", "the file holds binary data, not text")
    text = data.decode(encoding, "replace").lstrip("\ufeff")
    # These are removed before parsing, not by the cleaner, because they would hide a heading or a key.
    text = _NULS_AND_COLOUR_CODES.sub("", text).replace("\xa0", " ")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
