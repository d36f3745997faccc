"""Parses workbooks. Each sheet's name becomes a heading above its tables."""

import io
from collections.abc import Iterator
from contextlib import suppress

import office_oxide
import python_calamine

from ragline.pipeline.enrich import sane_title
from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.grid import grid_blocks
from ragline.pipeline.parse.office.hidden_text import only_visible
from ragline.pipeline.parse.office.oxide_blocks import Node, oxide_blocks, oxide_grid, read_oxide
from ragline.pipeline.parse.office.package import ENCRYPTED, open_zip, properties_of
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError

# office-oxide formats numbers as Excel shows them, but builds kilobytes of objects for each cell.
_MAX_FORMATTED_BYTES = 2 * 2**20

Sheet = tuple[str, list[Block] | None]  # Its name and its blocks, which are None if it is hidden.


def parse_sheets(data: bytes, kind: Format) -> Parsed:
    blocks: list[Block] = []
    hidden = 0
    data = only_visible(data, kind)
    for name, content in _sheets(data, kind):
        if content is None:
            hidden += 1
        elif any(block.text for block in content):
            blocks += [Block(kind="heading", text=name, level=2), *content]
    properties = properties_of(data)
    warnings = [f"hidden sheets were left out: {hidden}"] if hidden else []
    # The title is passed as stated, because the heading of a single sheet would outrank a mere property.
    return Parsed(blocks, {"title": sane_title(str(properties.get("title") or ""))}, properties, warnings)


def _sheets(data: bytes, kind: Format) -> Iterator[Sheet]:
    """Reads cells as Excel shows them (15%), or as stored (0.15) if office-oxide cannot read them all."""
    size = 2 * len(data)  # An XLS file gets half the limit.
    if kind == "XLSX":
        size = sum(part.file_size for part in open_zip(data).infolist() if "xl/worksheets/" in part.filename)
    with suppress(office_oxide.OfficeOxideError):  # Older and binary workbooks, which calamine reads.
        if kind != "ODS" and size < _MAX_FORMATTED_BYTES:
            workbook = read_oxide(data, kind)
            # office-oxide stops at 10,000 rows, and says so in brackets after the table.
            nodes = (node for sheet in workbook["sections"] for node in sheet["elements"])
            notes = oxide_blocks(node for node in nodes if node["type"] == "paragraph")
            truncated = any(note.text.startswith("[") for note in notes)
            if not (truncated or workbook["metadata"].get("text_truncated")):
                return map(_oxide_sheet, workbook["sections"])
    return _raw_sheets(data)


def _oxide_sheet(sheet: Node) -> Sheet:
    blocks: list[Block] = []
    for node in sheet["elements"]:
        blocks += grid_blocks(oxide_grid(node)) if node["type"] == "table" else oxide_blocks([node])
    return sheet.get("title") or "", None if sheet.get("hidden") else blocks


def _raw_sheets(data: bytes) -> Iterator[Sheet]:
    try:
        workbook = python_calamine.load_workbook(io.BytesIO(data))
    except python_calamine.PasswordError as error:
        raise DocumentError("parse", ENCRYPTED) from error
    for sheet in workbook.sheets_metadata:
        if sheet.visible != python_calamine.SheetVisibleEnum.Visible:
            yield sheet.name, None
        elif sheet.typ == python_calamine.SheetTypeEnum.WorkSheet:
            rows = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
            yield sheet.name, list(grid_blocks(list(map(_text, row)) for row in rows))


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel keeps 15 digits.
