"""Parses workbooks. Each sheet's name becomes a heading above its tables."""

import io
from collections.abc import Iterator

import office_oxide
import python_calamine

from ragline.pipeline.enrich import sane_title
from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.grid import grid_blocks
from ragline.pipeline.parse.office.hidden_text import visible_ods
from ragline.pipeline.parse.office.oxide_blocks import Node, oxide_blocks, oxide_grid, read_oxide
from ragline.pipeline.parse.office.package import ENCRYPTED, open_zip
from ragline.pipeline.parse.office.properties import properties_of
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError

# office-oxide formats numbers as Excel shows them, but builds kilobytes of objects for each cell.
_MAX_FORMATTED_BYTES = 2 * 2**20

Sheet = tuple[str, list[Block] | None]  # Its name and its blocks, which are None if it is hidden.


def parse_sheets(data: bytes, kind: Format) -> Parsed:
    blocks: list[Block] = []
    hidden = 0
    data = visible_ods(data) if kind == "ODS" else data
    for name, content in _formatted_sheets(data, kind) if _is_small_excel(data, kind) else _raw_sheets(data):
        if content is None:
            hidden += 1
        elif any(block.text for block in content):
            blocks += [Block(kind="heading", text=name, level=2), *content]
    properties = properties_of(data)
    warnings = [f"hidden sheets were left out: {hidden}"] if hidden else []
    # The title is passed as stated, because the heading of a single sheet would outrank a mere property.
    return Parsed(blocks, {"title": sane_title(str(properties.get("title") or ""))}, properties, warnings)


def _is_small_excel(data: bytes, kind: Format) -> bool:
    if kind == "XLSX":
        sheets = (part for part in open_zip(data).infolist() if "xl/worksheets/" in part.filename)
        return sum(sheet.file_size for sheet in sheets) < _MAX_FORMATTED_BYTES
    return kind == "XLS" and len(data) < _MAX_FORMATTED_BYTES / 2


def _formatted_sheets(data: bytes, kind: Format) -> Iterator[Sheet]:
    """Reads cells as Excel shows them (15%), or as stored (0.15) if office-oxide cannot read them all."""
    try:
        workbook = read_oxide(data, kind)
    except office_oxide.OfficeOxideError:  # Older and binary workbooks, which calamine reads.
        return _raw_sheets(data)
    nodes = (node for sheet in workbook["sections"] for node in sheet["elements"])
    if workbook["metadata"].get("text_truncated") or any(map(_is_truncation_notice, nodes)):
        return _raw_sheets(data)
    return map(_oxide_sheet, workbook["sections"])


def _oxide_sheet(sheet: Node) -> Sheet:
    blocks: list[Block] = []
    for node in sheet["elements"]:
        blocks += grid_blocks(oxide_grid(node)) if node["type"] == "table" else oxide_blocks([node])
    return sheet.get("title") or "", None if sheet.get("hidden") else blocks


def _is_truncation_notice(node: Node) -> bool:
    """office-oxide stops at 10,000 rows, and says so in brackets after the table."""
    return node["type"] == "paragraph" and next(oxide_blocks([node])).text.startswith("[")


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
