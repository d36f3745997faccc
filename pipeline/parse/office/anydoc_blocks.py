"""anydoc's document model to blocks."""

from collections.abc import Iterable, Iterator

import anydoc

from ragline.pipeline.parse.blocks import cell_text, code_block, list_block, list_item, one_line, table_block
from ragline.schemas.document import Block

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10}
_ROMAN |= {"ix": 9, "v": 5, "iv": 4, "i": 1}


def anydoc_blocks(source: Iterable[anydoc.Block]) -> Iterator[Block]:
    for block in source:
        if block.kind == "heading":
            yield Block(kind="heading", text=one_line(_text(block.content)), level=block.level or 1)
        elif block.kind == "code_block":
            yield code_block(block.text or "", block.lang or "")
        elif block.list is not None:
            yield _list(block.list)
        elif block.table is not None:
            yield from _table(block.table)
        elif block.blocks is not None:
            yield from anydoc_blocks(block.blocks)
        else:
            text = (block.text or _text(block.content)).strip()
            yield Block(
                kind="paragraph", text=text, bold=bool(text and block.content) and _bold(block.content)
            )


def _bold(content: Iterable[anydoc.Inline] | None) -> bool:
    """Whether every word is bold. Writers often leave the dots and spaces between bold runs plain."""
    return all(
        _bold(inline.content) and (inline.style is None or inline.style.bold)
        for inline in content or []
        if inline.content or any(map(str.isalnum, inline.text or ""))
    )


def _text(content: Iterable[anydoc.Inline] | None) -> str:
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
    text = inline.text or _text(inline.content)
    # Without its mark, a rule that was struck out would read as one in force.
    return f"~~{text}~~" if text.strip() and inline.style and inline.style.strike else text


def _list(source: anydoc.List) -> Block:
    return list_block(
        list_item(item.marker_label or _marker(source.marker, number), anydoc_blocks(item.blocks))
        for number, item in enumerate(source.items, source.start)
    )


def _marker(family: str, number: int) -> str:
    """The label that Word shows, since text refers to "point b" and "part IV"."""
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
    grid = [
        [list(anydoc_blocks(slot.cell.blocks)) if slot.cell else [] for slot in row] for row in table.grid
    ]
    if table.kind == "layout" or len(grid) == 1:
        yield from (block for row in grid for cell in row for block in cell)
        return
    rows = [[cell_text(cell) for cell in row] for row in grid]
    for cells, slots in zip(rows, table.grid, strict=True):
        for column, slot in enumerate(slots):
            if slot.origin_row is not None and slot.origin_col == column:  # Merged down: each row repeats it.
                cells[column] = rows[slot.origin_row][column]
    yield table_block(rows)
