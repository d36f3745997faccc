"""Parses CSV and TSV, and detects their separator."""

import csv
import io
import re
from collections import Counter
from functools import partial

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.grid import grid_blocks
from ragline.schemas.errors import Skipped

_SEPARATORS = "\t;|,"  # A tie goes to the first, so the rarest in prose come first.
_reader = partial(csv.reader, skipinitialspace=True)


def parse_delimited(text: str) -> Parsed:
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
