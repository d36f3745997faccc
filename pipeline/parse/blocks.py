"""`Parsed`, which every parser returns, and helpers that write code, tables and lists as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap

from ragline.schemas.document import Block

_PIPES = re.compile(r"(?<!\\)\|( --- (?=\|))?")


@dataclass(frozen=True)
class Parsed:
    """A parser's result, before cleaning and enrichment.

    `stated` is the metadata that the author wrote, such as front matter or a <title>. `properties` is the
    metadata that a program recorded, which is trusted less than the content.
    """

    blocks: Sequence[Block]
    stated: Mapping[str, object] = field(default_factory=dict)
    properties: Mapping[str, object] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    ocr: str | None = None  # See `Document.ocr`.


def one_line(text: str) -> str:
    return " ".join(text.split())


def code_block(code: str, language: str = "") -> Block:
    """Returns a code block whose fence is longer than any run of backticks in the code."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    code = code.strip("\n").rstrip()
    return Block(kind="code", text=f"{fence}{language}\n{code}\n{fence}" if code else "")


def table_block(rows: Iterable[Sequence[str]]) -> Block:
    """Returns a pipe table without its empty rows and columns, or a paragraph if one row is left."""
    grid = [[one_line(cell).replace("|", r"\|") for cell in row] for row in rows]
    grid = [row for row in grid if any(row)]
    columns = sorted({index for row in grid for index, cell in enumerate(row) if cell})
    grid = [[row[index] if index < len(row) else "" for index in columns] for row in grid]
    if len(grid) < 2:
        return Block(kind="paragraph", text=" | ".join(grid[0]) if grid else "")
    grid.insert(1, ["---"] * len(columns))
    return Block(kind="table", text="\n".join(f"| {' | '.join(row)} |" for row in grid))


def unmerged(rows: Sequence[Iterable[tuple[str, int, int]]]) -> list[list[str]]:
    """Expands cells given as (text, rowspan, colspan) into a grid. Each row repeats a tall cell's text."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for index, row in enumerate(rows):
        column = 0
        for text, height, width in row:
            while column in grid[index]:
                column += 1
            for cells in grid[index : index + max(height, 1)]:
                cells.update(dict.fromkeys(range(column, column + width), "") | {column: text})
    return [[cells.get(n, "") for n in range(max(cells, default=-1) + 1)] for cells in grid]


def list_item(marker: str, content: Iterable[Block]) -> str:
    """Returns one item's Markdown, with further lines and nested lists indented under the marker."""
    text = "\n".join(block.text for block in content if block.text)
    return f"{marker} {text}".replace("\n", "\n" + " " * (len(marker) + 1)) if text else ""


def list_block(items: Iterable[tuple[str, Iterable[Block]]]) -> Block:
    """Returns a list, given each item's marker and content."""
    return Block(kind="list", text="\n".join(filter(None, starmap(list_item, items))))


def cell_text(content: Iterable[Block]) -> str:
    """Joins blocks into the text of one cell. A nested table keeps its words and loses its grid."""
    return " ".join(_PIPES.sub(" ", block.text) if block.kind == "table" else block.text for block in content)
