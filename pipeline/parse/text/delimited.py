"""Parses CSV and TSV, and detects their separator."""

import csv
import io
import re
from collections import Counter

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.grid import grid_blocks
from ragline.schemas.errors import Skipped

_SEPARATORS = "\t;|,"  # A tie goes to the first, so the rarest in prose come first.
_SAMPLE = 100_000


def parse_delimited(text: str) -> Parsed:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    if stated := re.match(r'"?sep=(.)"?\n', text):  # Excel's own hint.
        separator, text = stated[1], text[stated.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _even_rows(text[:_SAMPLE], candidate))
        separator = separator if _even_rows(text[:_SAMPLE], separator) else "\0"  # One column.
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # A stray quotation mark would swallow the rows after it, so read line by line.
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in text.split("\n")
        ]
    if not any(cell.strip() for row in rows for cell in row):
        raise Skipped("empty")
    return Parsed(list(grid_blocks(rows)))


def _even_rows(sample: str, separator: str) -> int:
    """Returns how many rows this separator splits into equally many cells, or 0 if it splits few."""
    rows = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in rows if row)
    split = [count for width, count in widths.items() if width > 1]
    return max(split) if split and 3 * sum(split) >= widths[1] else 0
