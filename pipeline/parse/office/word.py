"""Parses word processors' files and e-books with anydoc, and converts its document model to blocks."""

import re
from collections.abc import Iterable, Iterator
from typing import cast

import anydoc

from ragline.pipeline.parse.blocks import Parsed, cell_text, code_block, list_block, one_line, table_block
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.limits import too_deep
from ragline.pipeline.parse.office.hidden_text import only_visible
from ragline.pipeline.parse.office.oxide_blocks import oxide_blocks, read_oxide
from ragline.pipeline.parse.office.package import ENCRYPTED, open_zip, properties_of, read_part
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

_MARGIN_PART = re.compile(r"word/(header|footer)\d*\.xml")
_PAGE_NUMBER = re.compile(r"(?i)\W*(page|trang)?[\W\d]*(of[\W\d]*)?")
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10}
_ROMAN |= {"ix": 9, "v": 5, "iv": 4, "i": 1}


def parse_office(data: bytes, kind: Format, settings: ParsingSettings) -> Parsed:
    properties, data = properties_of(data), only_visible(data, kind)
    try:
        blocks = read_blocks(data, kind, settings)
    except anydoc.ResourceLimitError as error:
        if kind != "DOCX":
            raise DocumentError("parse", f"the file is too large for the {kind} parser ({error})") from error
        # anydoc stops at two million XML nodes, which a long and much edited document can pass.
        sections = read_oxide(data, kind)["sections"]
        blocks = [block for section in sections for block in oxide_blocks(section["elements"])]
    # Headers and footers go last, once each, where they cannot be taken for the title or split a section.
    seen = {one_line(block.text) for block in blocks}
    lines = dict.fromkeys(map(one_line, _headers_and_footers(data, kind)))
    margins = [line for line in lines if line not in seen and not _PAGE_NUMBER.fullmatch(line)]
    blocks += [Block(kind="paragraph", text=line) for line in margins]
    return Parsed(blocks, properties=properties)


def read_blocks(data: bytes, kind: Format, settings: ParsingSettings) -> list[Block]:
    """Returns a file's blocks as anydoc reads them, followed by its footnotes and endnotes."""
    try:
        document = anydoc.to_document(data, cast("anydoc.Format", kind.lower()))
    except anydoc.EncryptedError as error:
        raise DocumentError("parse", ENCRYPTED) from error
    except anydoc.ResourceLimitError as error:
        if "depth" in error.limit:
            raise too_deep(settings) from error
        raise
    blocks = list(_blocks(document.blocks))
    for note in document.notes:
        if text := cell_text(_blocks(note.blocks)).strip():
            blocks.append(Block(kind="paragraph", text=f"[^{note.id}]: {text}"))
    return blocks


def _headers_and_footers(data: bytes, kind: Format) -> Iterator[str]:
    """Yields the paragraphs of the page headers and footers, which anydoc leaves out."""
    if kind == "DOC":
        for section in read_oxide(data, kind)["sections"]:
            parts = (part for key, part in section.items() if key.endswith(("header", "footer")) and part)
            yield from (cell_text([block]) for block in oxide_blocks(parts))
    elif kind in ("DOCX", "ODT"):
        archive = open_zip(data)
        names = filter(_MARGIN_PART.fullmatch, archive.namelist())
        for name in sorted(names, key=lambda name: "footer" in name):
            for paragraph in read_part(archive, name).iter("{*}p"):
                runs = paragraph.iter("{*}t", "{*}tab", "{*}ptab", "{*}br")
                own = (run for run in runs if next(run.iterancestors("{*}p")) is paragraph)
                yield "".join(run.text or " " for run in own)
        if kind == "ODT" and "styles.xml" in archive.namelist():
            for paragraph in read_part(archive, "styles.xml").iterfind(".//{*}master-page//{*}p"):
                for space in paragraph.iter("{*}tab", "{*}s", "{*}line-break"):
                    space.text = " "
                yield "".join(paragraph.itertext())


def _blocks(source: Iterable[anydoc.Block]) -> Iterator[Block]:
    for block in source:
        if block.kind == "heading":
            yield Block(kind="heading", text=one_line(_inline_text(block.content)), level=block.level or 1)
        elif block.kind == "code_block":
            yield code_block(block.text or "", block.lang or "")
        elif block.list is not None:
            family, items = block.list.marker, enumerate(block.list.items, block.list.start)
            labelled = ((item.marker_label or _marker(family, number), item) for number, item in items)
            yield list_block((label, _blocks(item.blocks)) for label, item in labelled)
        elif block.table is not None:
            yield from _table(block.table)
        elif block.blocks is not None:
            yield from _blocks(block.blocks)
        else:
            text = (block.text or _inline_text(block.content)).strip()
            bold = bool(text and block.content) and _is_bold(block.content)
            yield Block(kind="paragraph", text=text, bold=bold)


def _is_bold(content: Iterable[anydoc.Inline] | None) -> bool:
    """Whether every word is bold. Writers often leave the dots and spaces between bold runs plain."""
    return all(
        _is_bold(inline.content) and (inline.style is None or inline.style.bold)
        for inline in content or []
        if inline.content or any(map(str.isalnum, inline.text or ""))
    )


def _inline_text(content: Iterable[anydoc.Inline] | None) -> str:
    return "".join(map(_inline, content or []))


def _inline(inline: anydoc.Inline) -> str:
    match inline.kind:
        case "line_break":
            return "\n"
        case "note_ref":
            return f"[^{inline.note_id}]"
        case "checkbox":
            return "[x] " if inline.checked else "[ ] "
        case "image":
            return f" {inline.alt} " if inline.alt else ""
    text = inline.text or _inline_text(inline.content)
    # Without the ~~ marks, a rule that was struck out would read as still in force.
    return f"~~{text}~~" if text.strip() and inline.style and inline.style.strike else text


def _marker(family: str, number: int) -> str:
    """Returns the item's label as Word shows it, since the text may refer to "point b" or "part IV" by it."""
    if family == "bullet":
        return "-"
    label = str(number)
    if family.endswith("alpha") and 0 < number < 4000:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif family.endswith("roman") and 0 < number < 4000:
        label = ""
        for letters, value in _ROMAN.items():
            count, number = divmod(number, value)
            label += letters * count
    return f"{label.upper() if family.startswith('upper') else label}."


def _table(table: anydoc.Table) -> Iterator[Block]:
    grid = [[list(_blocks(slot.cell.blocks)) if slot.cell else [] for slot in row] for row in table.grid]
    if table.kind == "layout" or len(grid) == 1:
        yield from (block for row in grid for cell in row for block in cell)
        return
    rows = [[cell_text(cell) for cell in row] for row in grid]
    for cells, slots in zip(rows, table.grid, strict=True):
        for column, slot in enumerate(slots):
            if slot.origin_row is not None and slot.origin_col == column:  # Repeat a tall cell in each row.
                cells[column] = rows[slot.origin_row][column]
    yield table_block(rows)
