"""A sheet's cells to tables, each under its own header row, and the titles above them to paragraphs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from ragline.pipeline.parse.blocks import table_block
from ragline.schemas.document import Block

Row = Sequence[str]

_NEARBY = 20  # Rows in which to look for a header, and by which to judge one.
_FIGURE = re.compile(r"\W*\d[\W\d]*")
_NO_VALUE = re.compile(r"(?i)\W*(n/?a|none|null|nan|tb[acd]|unknown)?\W*")


def grid_blocks(cells: Iterable[Row]) -> Iterator[Block]:
    rows = [[cell.strip() for cell in row] for row in cells]
    for side in _side_by_side(rows):
        for table in _stacked(side):
            start = _header(table)
            yield from (table_block([row]) for row in table[:start])
            yield table_block(table[start:])


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_labels(row: Row) -> bool:
    return _filled(row) > 1 and not any(map(_FIGURE.fullmatch, row))


def _side_by_side(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """An empty column parts two tables if they start on different rows. Otherwise it is only spacing."""
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    start = 0
    for cut in (right for left, right in pairwise(used) if right - left > 1):
        firsts = [
            next((n for n, row in enumerate(rows) if _filled(row[side]) > 1), None)
            for side in (slice(start, cut), slice(cut, None))
        ]
        if None not in firsts and firsts[0] != firsts[1]:
            yield [row[start:cut] for row in rows]
            start = cut
    yield [row[start:] for row in rows] if start else rows


def _stacked(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """An empty row ends a table only if a header follows: labels, where the table has figures or nothing."""
    start = 0
    body: list[Row] = []
    for index, row in enumerate(rows):
        if len(body) > 1 and any(row) and not any(rows[index - 1]):
            following = next((it for it in rows[index : index + 4] if _filled(it) > 1), [])
            if _is_labels(following) and _breaks_with(following, body[max(1, len(body) - _NEARBY) :]):
                yield rows[start:index]
                start, body = index, []
        if _filled(row) > 1:
            body.append(row)
    yield rows[start:]


def _breaks_with(labels: Row, above: Sequence[Row]) -> bool:
    columns = [[row[n] for row in above if n < len(row) and row[n]] for n in range(len(labels))]
    figures = [n for n, column in enumerate(columns) if column and all(map(_FIGURE.fullmatch, column))]
    if figures:
        return not any(_NO_VALUE.fullmatch(labels[n]) for n in figures)
    return not any(label and column for label, column in zip(labels, columns, strict=True))


def _names_figures(labels: Row, below: Sequence[Row]) -> bool:
    """Whether a label stands over a column of figures, as only a header's does."""
    return len(below) > 1 and any(
        not _NO_VALUE.fullmatch(label) and all(map(_FIGURE.fullmatch, column))
        for label, *column in zip(labels, *below, strict=False)
    )


def _header(rows: Sequence[Row]) -> int:
    """The first row that spans most of the table, unless it stands apart from, or groups, wider labels."""
    top = [(index, row) for index, row in enumerate(rows[: 10 * _NEARBY]) if any(row)][:_NEARBY]
    width = max((_filled(row) for _, row in top), default=0)
    for at, ((index, row), (below, following)) in enumerate(pairwise(top)):
        wider = _filled(following) > _filled(row) and _is_labels(following)
        if 2 * _filled(row) > width and not (
            wider and (below > index + 1 or _names_figures(following, [it for _, it in top[at + 2 :]]))
        ):
            return index
    return 0
