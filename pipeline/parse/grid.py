"""Finds the tables and headers in a sheet, or in a CSV or TSV file. Rows above a header are paragraphs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from ragline.pipeline.parse.blocks import Parsed, table_block
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped

Row = Sequence[str]

_NEARBY = 20  # How many rows are searched for a header, and how many a header is compared with.
_NUMBER = re.compile(r"\W*\d[\W\d]*")
_NO_VALUE = re.compile(r"(?i)\W*(n/?a|none|null|nan|tb[acd]|unknown)?\W*")

_SEPARATORS = "\t;|,"  # A tie goes to the first, so the rarest in prose come first.
_reader = partial(csv.reader, skipinitialspace=True)


def grid_blocks(cells: Iterable[Row]) -> Iterator[Block]:
    rows = [[cell.strip() for cell in row] for row in cells]
    for side in _split_at_empty_columns(rows):
        for table in _split_at_empty_rows(side):
            start = _header_index(table)
            yield from (table_block([row]) for row in table[:start])
            yield table_block(table[start:])


def _count_filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_labels(row: Row) -> bool:
    return _count_filled(row) > 1 and not any(map(_NUMBER.fullmatch, row))


def _split_at_empty_columns(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Splits tables that stand side by side. An empty column is only spacing if both start on one row."""
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    start = 0
    for edge in (right for left, right in pairwise(used) if right - left > 1):
        first_left = next((n for n, row in enumerate(rows) if _count_filled(row[start:edge]) > 1), None)
        first_right = next((n for n, row in enumerate(rows) if _count_filled(row[edge:]) > 1), None)
        if None not in (first_left, first_right) and first_left != first_right:
            yield [row[start:edge] for row in rows]
            start = edge
    yield [row[start:] for row in rows] if start else rows


def _split_at_empty_rows(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Splits tables that stand one above another. An empty row ends a table only if a header follows."""
    start = 0
    body: list[Row] = []
    for index, row in enumerate(rows):
        if len(body) > 1 and any(row) and not any(rows[index - 1]):
            following = next((below for below in rows[index : index + 4] if _count_filled(below) > 1), [])
            if _is_labels(following) and _starts_new_table(following, body[max(1, len(body) - _NEARBY) :]):
                yield rows[start:index]
                start, body = index, []
        if _count_filled(row) > 1:
            body.append(row)
    yield rows[start:]


def _starts_new_table(labels: Row, above: Sequence[Row]) -> bool:
    """Whether these labels stand where the table above has only numbers, or only empty columns."""
    columns = [[row[n] for row in above if n < len(row) and row[n]] for n in range(len(labels))]
    numeric = [n for n, column in enumerate(columns) if column and all(map(_NUMBER.fullmatch, column))]
    if numeric:
        return not any(_NO_VALUE.fullmatch(labels[n]) for n in numeric)
    return not any(label and column for label, column in zip(labels, columns, strict=True))


def _heads_numbers(labels: Row, below: Sequence[Row]) -> bool:
    """Whether a label stands over a column of numbers, which shows that its row is a header."""
    return len(below) > 1 and any(
        not _NO_VALUE.fullmatch(label) and all(map(_NUMBER.fullmatch, column))
        for label, *column in zip(labels, *below, strict=False)
    )


def _header_index(rows: Sequence[Row]) -> int:
    """Returns the index of the first row that fills over half of the table's width.

    A row is passed over if a wider row of labels follows it, after a gap or above numbers.
    """
    top = [(index, row) for index, row in enumerate(rows[: 10 * _NEARBY]) if any(row)][:_NEARBY]
    width = max((_count_filled(row) for _, row in top), default=0)
    for at, ((index, row), (below, following)) in enumerate(pairwise(top)):
        wider = _count_filled(following) > _count_filled(row) and _is_labels(following)
        passed = wider and (below > index + 1 or _heads_numbers(following, [own for _, own in top[at + 2 :]]))
        if 2 * _count_filled(row) > width and not passed:
            return index
    return 0


def parse_delimited(text: str) -> Parsed:
    """Parses CSV or TSV, and detects its separator."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    if stated := re.match(r'"?sep=(.)"?\n', text):  # Excel's own hint.
        separator, text = stated[1], text[stated.end() :]
    else:
        scores = {candidate: _even_rows(text[:100_000], candidate) for candidate in _SEPARATORS}
        separator = max(scores, key=scores.__getitem__) if any(scores.values()) else "\0"  # Else one column.
    try:
        rows = list(_reader(io.StringIO(text), delimiter=separator, strict=True))
    except csv.Error:  # A stray quotation mark would swallow the rows after it, so read line by line.
        rows = [next(_reader([line], delimiter=separator)) for line in text.split("\n")]
    if not any(cell.strip() for row in rows for cell in row):
        raise Skipped("empty")
    return Parsed(list(grid_blocks(rows)))


def _even_rows(sample: str, separator: str) -> int:
    """Returns how many rows this separator splits into equally many cells, or 0 if it splits few."""
    rows = _reader(io.StringIO(sample), delimiter=separator)
    widths = Counter(len(row) for row in rows if row)
    split = [count for width, count in widths.items() if width > 1]
    return max(split) if split and 3 * sum(split) >= widths[1] else 0
