"""Keeps tables and code blocks whole where they fit, or else repeats the header or fences in each piece."""

import math
import re
from collections.abc import Iterable, Iterator

from ragline.pipeline.chunk.spans import Gap, Part, Span, embedded_text
from ragline.pipeline.chunk.token_counts import Count, count_all, estimate

_BORDER = re.compile(r"(?<!\\)\|")
_LONGEST_KEY = 60
_SAMPLE = 4000
_LONGEST_TOKEN = 32  # A block with more characters than this for each token allowed is not counted whole.


def split_wide_table(table: str, limit: int, count: Count) -> Iterator[tuple[str, str]]:
    """Yields (kind, text) for the table, or if it is too wide, for its header and each piece of each row."""
    header, *rows = table.split("\n", 12)[:12]
    names, frame = _cells(header), estimate("\n".join([header, *rows[:1]]))
    if len(names) < 3 or len(rows) < 2 or frame < limit / 6:
        yield "table", table
        return
    # Tokenizers differ most on numbers, so count a sample. Rounding keeps the ratio stable under edits.
    sample = "\n".join(line[:_SAMPLE] for line in [header, *rows[:2]])
    room = limit / max(1, math.ceil(4 * count([sample])[0] / estimate(sample)) / 4)
    row_size = sum(map(estimate, rows[1:])) / len(rows[1:])
    if frame < room / 3 or (frame < room * 0.6 and frame + row_size < room * 0.9):
        yield "table", table
        return
    yield "paragraph", header
    sizes = [estimate(name) + 5 for name in names]
    for row in table.split("\n")[2:]:
        cells = _cells(row)
        if len(cells) > len(names):
            cells[len(names) - 1 :] = [r" \| ".join(cells[len(names) - 1 :])]
        for columns in _column_groups(cells, sizes, room * 0.85):
            lines = ([names[at] for at in columns], ["---"] * len(columns), [cells[at] for at in columns])
            yield "table", "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _column_groups(cells: list[str], sizes: list[int], room: float) -> list[list[int]]:
    """Returns the columns of each piece of a row. The first cell names the row, so every piece repeats it."""
    key = [0] if 0 < len(cells[0]) <= _LONGEST_KEY and sizes[0] < room / 6 else []
    room -= sum(sizes[at] + estimate(cells[at]) for at in key)
    groups: list[list[int]] = [[]]
    used = 0
    for at in range(len(key), len(cells)):
        if cells[at]:
            needed = sizes[at] + estimate(cells[at])
            if groups[-1] and used + needed > room:
                groups.append([])
                used = 0
            groups[-1].append(at)
            used += needed
    return [key + columns for columns in groups if key or columns]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _BORDER.split(line.strip().removeprefix("|").removesuffix("|"))]


def measure(parts: Iterable[Part], limit: int, parent_limit: int, count: Count) -> None:
    """Counts the tables and code among `parts` exactly, since none may be split on an estimate alone."""
    new = [part for part in dict.fromkeys(parts) if part.kind in ("table", "code") and not part.measured]
    for part in new:
        part.measured = True
    near = [part for part in new if len(part.text) <= parent_limit * _LONGEST_TOKEN]
    sizes = count_all((embedded_text(part.context, part.text) for part in near), count)
    for part, size in zip(near, sizes, strict=True):
        part.fits_child = size <= limit
        part.fits_parent = size - part.context_size <= parent_limit
    framed = [(part, *_frame(part)) for part in new if not part.fits_child]
    sizes = count_all((embedded_text(part.context, head + tail) for part, head, tail in framed), count)
    for (part, head, tail), size in zip(framed, sizes, strict=True):
        # A header that would leave no room for cells is not repeated.
        if size <= min(limit * 5 // 6, limit - 8):
            part.head, part.tail = head, tail
            part.frame_size = max(size - part.context_size, 0)


def _frame(part: Part) -> tuple[str, str]:
    if part.kind == "table":
        header = re.match(r".*\n.*\n", part.text)
        return header[0] if header else "", ""
    fence = re.match(r" *(`{3,}|~{3,}).*\n", part.text)
    return (fence[0], f"\n{fence[1]}") if fence else ("", "")


def keep_apart(run: list[Span], limit: int, parent_limit: int) -> Iterator[list[Span]]:
    """Splits a run wherever a shared child could keep a table or code block from fitting one parent."""
    start, previous = 0, None
    for at, whole in enumerate(run):
        if whole.part.fits_child or not whole.part.fits_parent:
            continue
        borders = [] if previous is None else [previous + 1]
        if whole.size > parent_limit - 2 * limit:
            borders += [at, at + 1]
        for border in borders:
            if start < border < len(run) and run[border].seam[0] != Gap.GLUE:
                yield run[start:border]
                start = border
        previous = at
    yield run[start:]
