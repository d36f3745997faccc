"""The one model between all parsers and all chunkers."""

from datetime import datetime
from typing import Literal

from ragline.schemas.base import Frozen


class Block(Frozen):
    """A run of text with one role.

    `text` is Markdown: a list keeps its markers, code its fences, and a table is a pipe table with a
    header line, a rule line and one line a row. A heading is its bare words, with `level` from 1.
    """

    kind: Literal["heading", "paragraph", "list", "table", "code"]
    text: str
    level: int = 0
    page: int | None = None
    bold: bool = False  # A paragraph that is bold throughout, and so may be a heading.

    @property
    def markdown(self) -> str:
        return f"{'#' * min(self.level, 6)} {self.text}" if self.kind == "heading" else self.text


class Document(Frozen):
    """All that a file's bytes say. Nothing here comes from its name, so a rename changes none of it."""

    blocks: tuple[Block, ...] = ()
    title: str = ""
    language: str | None = None
    author: str | None = None
    created: datetime | None = None
    modified: datetime | None = None
    warnings: tuple[str, ...] = ()
    # Set if any part needed OCR: the languages that it was read with, as "eng+vie", or "" if it could not be.
    ocr: str | None = None

    @property
    def markdown(self) -> str:
        return "\n\n".join(block.markdown for block in self.blocks)


class Chunk(Frozen):
    """A child chunk. `tokens` counts `embedded_text`; `parent` is a position in `Chunks.parents`."""

    text: str
    embedded_text: str
    tokens: int
    section: tuple[str, ...]
    page: int | None
    parent: int


class Chunks(Frozen):
    children: tuple[Chunk, ...] = ()
    parents: tuple[str, ...] = ()


class ChunkedDocument(Frozen):
    """All of a document that its points need. `head` is the document without its blocks."""

    head: Document
    chunks: Chunks
