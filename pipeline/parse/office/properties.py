"""Reads the title, author and dates that Office, OpenDocument, EPUB and RTF files record."""

import io
import re

import olefile
from lxml import etree

from ragline.pipeline.parse.formats import OLE, ZIP
from ragline.pipeline.parse.office.package import open_zip, read_part

_PROPERTIES = re.compile(r"docProps/core\.xml|meta\.xml|.*\.opf")


def properties_of(data: bytes) -> dict[str, object]:
    try:
        if data.startswith(ZIP):
            return _zip_properties(data)
        return _ole_properties(data) if data.startswith(OLE) else _rtf_properties(data)
    except Exception:  # A malformed property must not fail a file whose text can be read.
        return {}


def _zip_properties(data: bytes) -> dict[str, object]:
    archive = open_zip(data)
    name = next(filter(_PROPERTIES.fullmatch, archive.namelist()))
    found: dict[str, object] = {}
    for element in read_part(archive, name).iter("{*}*"):
        key = element.get("property", "").removeprefix("dcterms:") or etree.QName(element).localname
        found.setdefault(key, element.text)
    found["author"] = found.get("initial-creator") or found.get("creator")
    if name == "meta.xml":  # `date` is the last change in OpenDocument, but the creation in EPUB.
        return found | {"created": found.get("creation-date"), "modified": found.get("date")}
    return {"created": found.get("date")} | found


def _ole_properties(data: bytes) -> dict[str, object]:
    storage = olefile.OleFileIO(io.BytesIO(data))
    summary = storage.getproperties("\x05SummaryInformation", convert_time=True)
    encoding = {1200: "utf-16-le", 10000: "mac-roman"}.get(page := summary.get(1, 1252) % 2**16, f"cp{page}")
    property_ids = {"title": 2, "author": 4, "created": 12, "modified": 13}
    found = {key: summary.get(number) for key, number in property_ids.items()}
    return {
        key: value.decode(encoding, "replace") if isinstance(value, bytes) else value
        for key, value in found.items()
        if getattr(value, "year", None) != 1601  # A date that was never set.
    }


def _rtf_properties(data: bytes) -> dict[str, object]:
    import anydoc

    found: dict[str, object] = {}
    page = re.search(rb"\\ansicpg\d+|$", data[:1024])
    for key, source in re.findall(rb"\{\\(title|author)\b ?([^{}]*)\}", data):
        # The value is parsed as a small RTF document, so that its escapes are decoded as the body's are.
        blocks = anydoc.to_document(rb"{\rtf1\ansi%b %b}" % (page[0] if page else b"", source), "rtf").blocks
        found[key.decode()] = "".join(run.text or "" for block in blocks for run in block.content or [])
    for word, *parts in re.findall(rb"\\(creatim|revtim)\\yr(\d+)\\mo(\d+)\\dy(\d+)", data):
        found["created" if word == b"creatim" else "modified"] = "{:04}-{:02}-{:02}".format(*map(int, parts))
    return found
