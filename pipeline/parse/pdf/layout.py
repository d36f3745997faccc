"""Converts liteparse's layout to a Page. liteparse finds the blocks, and their lines are rebuilt here."""

import re
from collections.abc import Sequence

from liteparse.types import LayoutBlock, ParsedPage, TextItem

from ragline.pipeline.clean import CONTENTS_TITLE, LEADER, entry_runs
from ragline.pipeline.parse.blocks import code_block, table_block
from ragline.pipeline.parse.pages import Line, Page, Piece, is_label

_NOT_WORD = re.compile(r"[\W_]+")
_MARKUP = re.compile(r"\\([\\*_])|\*+|</?(?:su[bp]|u)>")
_BOLD = re.compile(r"bold|black|heavy|demi|-medi(ital)?$|cmbx|sf[bs]x", re.I)
_ITEM = re.compile(r"[*†‡•▪◦\uf000-\uf8ff]|\([a-z]{1,3}\) [a-z]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def read_layout(page: ParsedPage, after_contents: bool) -> tuple[Page, bool]:
    """Returns the page, and whether it has a table of contents, which may continue on the next page."""
    items, height = page.text_items, page.height or 1
    contents = _contents_rows(page, after_contents)
    listed = {id(item) for row in contents for item in row}
    entries = [Piece("entry", [_line(row, height)]) for row in contents]
    pieces: list[Piece] = []
    for block in page.blocks or []:
        own = [items[index] for index in block.text_item_indices]
        if listed and not own and block.kind == "table" and (box := block.bbox):  # Some tables list no items.
            own = [item for item in items if box.y <= item.y + item.height / 2 <= box.y + box.height]
        rest = [item for item in own if id(item) not in listed]
        if len(rest) == len(own):
            pieces.append(_piece(block, own, height))
            continue
        lines = [_line(row, height) for row in _rows(rest)]
        above = [line for line in lines if entries and line.top < entries[0].lines[0].top]
        pieces += [Piece("paragraph", above), *entries, Piece("paragraph", lines[len(above) :])]
        entries = []
    result = Page(page.page_num, [*pieces, *entries], page.width, height)
    # liteparse leaves some text out of every block. Whatever of it the page lacks is added at the end.
    placed = {index for block in page.blocks or [] for index in block.text_item_indices}
    if others := [item for index, item in enumerate(items) if index not in placed]:
        letters = _NOT_WORD.sub("", result.text)
        lost = [item for item in others if any(word not in letters for word in _NOT_WORD.split(item.text))]
        result.pieces.append(Piece("paragraph", [_line(row, height) for row in _rows(lost)]))
    result.pieces = [piece for piece in result.pieces if any(line.text for line in piece.lines)]
    return result, bool(contents)


def _contents_rows(page: ParsedPage, expected: bool) -> list[list[TextItem]]:
    """Returns the rows of a likely table of contents, whose titles liteparse would part from their pages."""
    texts = (item.text for item in page.text_items)
    if not (expected or LEADER.search(page.text) or any(map(CONTENTS_TITLE.fullmatch, texts))):
        return []
    rows = _rows(page.text_items)
    run = next(entry_runs((_line(row, 1).text for row in rows), strict=False), None)
    return rows[min(run) : max(run) + 1] if run else []


def _piece(block: LayoutBlock, items: Sequence[TextItem], height: float) -> Piece:
    top, bottom = (block.bbox.y, block.bbox.y + block.bbox.height) if block.bbox else (height / 2, height / 2)
    whole = Line("", top / height, bottom / height, max((i.height for i in items), default=0), block.bold)
    if block.kind == "code":
        return Piece("code", [whole._replace(text=code_block("\n".join(block.lines or [])).text)])
    if block.kind == "table":
        table = table_block([cell.text for cell in row] for row in [block.header or [], *(block.rows or [])])
        return Piece("table" if table.kind == "table" else "paragraph", [whole._replace(text=table.text)])
    # The block's text has Markdown in it and lacks the hyphens at line ends, so its items are preferred.
    text = _MARKUP.sub(r"\1", block.text or "") or " ".join(block.lines or [])
    text = f"{block.marker} {text}" if block.ordered and block.marker else text
    lines = [_line(row, height) for row in _rows(items)] if text else []
    joined = "".join(line.text for line in lines)
    if not _NOT_WORD.sub("", joined).endswith(_NOT_WORD.sub("", text)) and not _RIGHT_TO_LEFT.search(joined):
        lines = [whole._replace(text=text.strip())]
    if block.kind == "heading" and not _is_prose(text.strip(), joined):
        return Piece("heading", lines, block.level or 1)
    return Piece("list", lines, block.level or 0) if block.kind == "list_item" else Piece("paragraph", lines)


def _is_prose(text: str, printed: str) -> bool:
    """Whether a supposed heading is a bullet, footnote or sentence, which must not open a section."""
    words = len(text.split())
    sentence = words > 30 or (words > 10 and text.endswith((".", ":", ";", ",")))
    return not is_label(text) and (sentence or (words > 3 and bool(_ITEM.match(printed or text))))


def _rows(items: Sequence[TextItem]) -> list[list[TextItem]]:
    """Groups text items into rows by their vertical position."""
    rows: list[list[TextItem]] = []
    for item in sorted(items, key=lambda item: item.y + item.height / 2):
        if rows and item.y + item.height * 0.4 < rows[-1][0].y + rows[-1][0].height:
            rows[-1].append(item)
        else:
            rows.append([item])
    return rows


def _line(row: Sequence[TextItem], height: float) -> Line:
    """Joins a row's items in reading order, with nothing, a space or a tab between them as the gap grows."""
    main = max(row, key=lambda item: len(item.text))
    first, *others = sorted(row, key=lambda item: item.x, reverse=bool(_RIGHT_TO_LEFT.search(main.text)))
    text, before = first.text, first
    for item in others:
        gap = max(item.x - before.x - before.width, before.x - item.x - item.width) / (main.height or 1)
        touches = abs(gap) < 0.08 and abs(item.y + item.height - before.y - before.height) < main.height / 5
        text += ("\t" if gap > 1.5 else "" if touches else " ") + item.text
        before = item
    bold = all(_BOLD.search(item.font_name or "") for item in row if len(item.text) > 2 or item is main)
    return Line(text.strip(), main.y / height, (main.y + main.height) / height, main.height, bold)
