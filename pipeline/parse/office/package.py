"""The containers of Office, OpenDocument, EPUB and RTF files: their format, parts and properties."""

import io
import re
from collections.abc import Mapping
from zipfile import ZipFile

import olefile
from lxml import etree

from ragline.pipeline.parse.formats import OLE, ZIP, Format
from ragline.pipeline.parse.limits import check_expanded
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

ENCRYPTED = "the file is encrypted: save a copy without its password"

_STREAMS: dict[str, Format] = {"WordDocument": "DOC", "PowerPoint Document": "PPT", "Workbook": "XLS"}
_STREAMS |= {"Book": "XLS", "__properties_version1.0": "MSG"}
_FOLDERS: dict[str, Format] = {"word/": "DOCX", "ppt/": "PPTX", "xl/": "XLSX"}
_FOLDERS |= {"META-INF/container.xml": "EPUB"}
_MEDIA_TYPES: dict[bytes, Format] = {b".text": "ODT", b".presentation": "ODP", b".spreadsheet": "ODS"}
_BODY = re.compile(r"word/document\d*\.xml|ppt/slides/[^/]+\.xml|xl/worksheets/[^/]+\.xml|content\.xml")
_EMBEDDED = re.compile(r"/(media|embeddings|charts|diagrams|drawings)/.|^Pictures/.|^Object|chunk", re.I)
_STRICT = re.compile(rb"""((?:xmlns[\w:]*|Type|uri)=["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_TRANSITIONAL = rb"\1http://schemas.openxmlformats.org/\2/2006/"

_PROPERTIES = re.compile(r"docProps/core\.xml|meta\.xml|.*\.opf")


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
    found: dict[str, object] = {}
    for key, number in {"title": 2, "author": 4, "created": 12, "modified": 13}.items():
        if getattr(value := summary.get(number), "year", None) != 1601:  # That is a date that was never set.
            found[key] = value.decode(encoding, "replace") if isinstance(value, bytes) else value
    return found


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
