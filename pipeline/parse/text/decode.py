"""Bytes to text."""

import re
import unicodedata

from ragline.schemas.errors import DocumentError

_NULS_AND_COLOUR_CODES = re.compile(r"\0|\x1b\[[\d;]*m")


def decode(data: bytes) -> str:
    """The same string however the text was saved: NFC, LF line ends, ordinary spaces and no BOM."""
    import chardet

    # Left to itself chardet reads only a sample, and weighs DOS, Mac and mainframe code pages too.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, max_bytes=len(data) or 1, encoding_era=era, prefer_superset=True)
    if (encoding := found["encoding"]) is None:
        raise DocumentError("parse", "the file holds binary data, not text")
    text = data.decode(encoding, "replace").lstrip("\ufeff")
    # Here and not in the cleaner, because these would hide a heading or a key from the parser.
    text = _NULS_AND_COLOUR_CODES.sub("", text).replace("\xa0", " ")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
