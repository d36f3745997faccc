"""Identifies, reads and rewrites the ZIP and OLE containers of Office, OpenDocument and EPUB files."""

import io
import re
from collections.abc import Mapping
from zipfile import ZipFile

import olefile
from lxml import etree

from ragline.pipeline.parse.formats import OLE, Format
from ragline.pipeline.parse.limits import check_expanded
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

ENCRYPTED = "the file is encrypted: save a copy without its password"

_STREAMS: dict[str, Format] = {"WordDocument": "DOC", "PowerPoint Document": "PPT", "Workbook": "XLS"}
_STREAMS |= {"Book": "XLS", "__properties_version1.0": "MSG"}
_FOLDERS: dict[str, Format] = {
    "word/": "DOCX",
    "ppt/": "PPTX",
    "xl/": "XLSX",
    "META-INF/container.xml": "EPUB",
}
_MEDIA_TYPES: dict[bytes, Format] = {b".text": "ODT", b".presentation": "ODP", b".spreadsheet": "ODS"}
_BODY = re.compile(r"word/document\d*\.xml|ppt/slides/[^/]+\.xml|xl/worksheets/[^/]+\.xml|content\.xml")
_EMBEDDED = re.compile(r"/(media|embeddings|charts|diagrams|drawings)/.|^Pictures/.|^Object|chunk", re.I)
_STRICT = re.compile(rb"""((?:xmlns[\w:]*|Type|uri)=["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_TRANSITIONAL = rb"\1http://schemas.openxmlformats.org/\2/2006/"


def package_format(data: bytes, settings: ParsingSettings) -> Format | None:
    """Returns the format inside a container. Fails if it is encrypted or unpacks to more than the limit."""
    if data.startswith(OLE):
        storage = olefile.OleFileIO(io.BytesIO(data))
        if storage.exists("EncryptedPackage") or storage.exists("EncryptedSummary"):
            raise DocumentError("parse", ENCRYPTED)
        return next((kind for stream, kind in _STREAMS.items() if storage.exists(stream)), None)
    archive = open_zip(data)
    check_expanded(sum(part.file_size for part in archive.infolist()), settings)
    names, manifest = archive.namelist(), "META-INF/manifest.xml"
    locked = manifest in names and b"encryption-data" in archive.read(manifest)
    if locked or any(part.flag_bits & 1 for part in archive.infolist()):
        raise DocumentError("parse", ENCRYPTED)
    media_type = archive.read("mimetype") if "mimetype" in names else b""
    kinds = [kind for ending, kind in _MEDIA_TYPES.items() if ending in media_type]
    kinds += [kind for start, kind in _FOLDERS.items() if any(name.startswith(start) for name in names)]
    return kinds[0] if kinds else None


def open_zip(data: bytes) -> ZipFile:
    return ZipFile(io.BytesIO(data))


def read_part(archive: ZipFile, name: str) -> etree.Element:
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
    return etree.fromstring(archive.read(name), parser)


def with_parts(archive: ZipFile, parts: Mapping[str, etree.Element | bytes]) -> bytes:
    """Returns a copy of the archive with these parts replaced."""
    with ZipFile(copy := io.BytesIO(), "w") as target:
        for name in archive.namelist():
            part = parts[name] if name in parts else archive.read(name)
            target.writestr(name, part if isinstance(part, bytes) else etree.tostring(part, encoding="utf-8"))
    return copy.getvalue()


def transitional(data: bytes) -> bytes:
    """Converts a Strict Open XML file to the usual (Transitional) namespaces, which all readers know."""
    archive = open_zip(data)
    if "_rels/.rels" not in archive.namelist() or not _STRICT.search(archive.read("_rels/.rels")):
        return data
    names = [name for name in archive.namelist() if name.endswith((".xml", ".rels"))]
    return with_parts(archive, {name: _STRICT.sub(_TRANSITIONAL, archive.read(name)) for name in names})


def is_blank(data: bytes) -> bool:
    """Whether the file really is empty. If it is not, a parser that finds no text there has failed."""
    archive = open_zip(data)
    bodies = list(filter(_BODY.fullmatch, archive.namelist()))
    if not bodies or any(map(_EMBEDDED.search, archive.namelist())):
        return False
    return not any(read_part(archive, name).xpath("normalize-space()") for name in bodies)
