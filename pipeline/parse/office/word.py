"""Word processors' files and e-books."""

import io
import re
from collections.abc import Iterator
from typing import cast
from zipfile import ZipFile

import anydoc

from ragline.pipeline.parse.blocks import Parsed, cell_text, one_line
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.limits import too_deep
from ragline.pipeline.parse.office.anydoc_blocks import anydoc_blocks
from ragline.pipeline.parse.office.hidden_text import shown_docx, shown_odt, shown_rtf
from ragline.pipeline.parse.office.oxide_blocks import oxide_blocks, read_oxide
from ragline.pipeline.parse.office.package import ENCRYPTED, read_part
from ragline.pipeline.parse.office.properties import properties_of
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

_SHOWN = {"RTF": shown_rtf, "DOCX": shown_docx, "ODT": shown_odt}
_MARGIN_PART = re.compile(r"word/(header|footer)\d*\.xml")
_PAGE_NUMBER = re.compile(r"(?i)\W*(page|trang)?[\W\d]*(of[\W\d]*)?")


def parse_office(data: bytes, kind: Format, settings: ParsingSettings) -> Parsed:
    properties = properties_of(data)
    data = _SHOWN[kind](data) if kind in _SHOWN else data
    try:
        blocks = read_blocks(data, kind, settings)
    except anydoc.ResourceLimitError as error:
        if kind != "DOCX":
            raise DocumentError("parse", f"the file is too large for the {kind} parser ({error})") from error
        # anydoc stops at two million XML nodes, which a long and much edited document can pass.
        sections = read_oxide(data, kind)["sections"]
        blocks = [block for section in sections for block in oxide_blocks(section["elements"])]
    # Last and once each, where they can neither pass for the title nor part a section.
    seen = {one_line(block.text) for block in blocks}
    lines = dict.fromkeys(map(one_line, _margins(data, kind)))
    margins = [line for line in lines if line not in seen and not _PAGE_NUMBER.fullmatch(line)]
    blocks += [Block(kind="paragraph", text=line) for line in margins]
    return Parsed(blocks, properties=properties)


def read_blocks(data: bytes, kind: Format, settings: ParsingSettings) -> list[Block]:
    try:
        document = anydoc.to_document(data, cast("anydoc.Format", kind.lower()))
    except anydoc.EncryptedError as error:
        raise DocumentError("parse", ENCRYPTED) from error
    except anydoc.ResourceLimitError as error:
        if "depth" in error.limit:
            raise too_deep(settings) from error
        raise
    blocks = list(anydoc_blocks(document.blocks))
    for note in document.notes:
        if text := cell_text(anydoc_blocks(note.blocks)).strip():
            blocks.append(Block(kind="paragraph", text=f"[^{note.id}]: {text}"))
    return blocks


def _margins(data: bytes, kind: Format) -> Iterator[str]:
    """The paragraphs of the headers and footers, which anydoc leaves out."""
    if kind == "DOC":
        for section in read_oxide(data, kind)["sections"]:
            parts = (part for key, part in section.items() if key.endswith(("header", "footer")) and part)
            yield from (cell_text([block]) for block in oxide_blocks(parts))
    elif kind in ("DOCX", "ODT"):
        archive = ZipFile(io.BytesIO(data))
        for name in sorted(filter(_MARGIN_PART.fullmatch, archive.namelist()), key=lambda it: "footer" in it):
            for paragraph in read_part(archive, name).iter("{*}p"):
                runs = paragraph.iter("{*}t", "{*}tab", "{*}ptab", "{*}br")
                own = (run for run in runs if next(run.iterancestors("{*}p")) is paragraph)
                yield "".join(run.text or " " for run in own)
        if kind == "ODT" and "styles.xml" in archive.namelist():
            for paragraph in read_part(archive, "styles.xml").iterfind(".//{*}master-page//{*}p"):
                for space in paragraph.iter("{*}tab", "{*}s", "{*}line-break"):
                    space.text = " "
                yield "".join(paragraph.itertext())
