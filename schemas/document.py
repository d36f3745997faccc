"""The document model that every parser writes and every step and chunker reads."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, JsonValue
from pydantic_core import to_jsonable_python

from ragline.schemas.access import Metadata
from ragline.schemas.base import Frozen


class Block(Frozen):
    """A run of text with one role.

    `text` is Markdown: a list keeps its markers, code its fences, and a table is a pipe table with a
    header line, a rule line and one line a row. A heading is its bare words, with `level` from 1.

    A plugin may return a block of the kind "markdown", which Ragline splits into blocks of the other kinds.
    """

    kind: Literal["heading", "paragraph", "list", "table", "code", "markdown"]
    text: str
    level: int = 0
    page: int | None = None
    bold: bool = False  # A paragraph that is bold throughout, and so may be a heading.

    @property
    def markdown(self) -> str:
        return f"{'#' * min(self.level, 6)} {self.text}" if self.kind == "heading" else self.text


class Document(Frozen):
    """The content of a file. Nothing here comes from the file's name, so a rename changes none of it."""

    blocks: tuple[Block, ...] = ()
    title: str = ""
    language: str | None = None
    author: str | None = None
    created: datetime | None = None
    modified: datetime | None = None
    warnings: tuple[str, ...] = ()
    # Set if any part needed OCR: the languages that it was read with, as "eng+vie", or "" if it could not be.
    ocr: str | None = None
    # Tags that search can filter on. Left out of the dump when empty, so that stored digests stay the same.
    metadata: Metadata = Field(default_factory=dict, exclude_if=lambda metadata: not metadata)

    @classmethod
    def from_markdown(cls, text: str, **fields: Any) -> Self:
        """Builds a document for a plugin to return. `fields` may give its `title` and so on."""
        return cls(blocks=(Block(kind="markdown", text=text),), **fields)

    @property
    def markdown(self) -> str:
        """The whole text, without the title."""
        return "\n\n".join(block.markdown for block in self.blocks)

    def with_metadata(self, tags: dict[str, Any] | None = None, /, **more: Any) -> Self:
        """Returns a copy with these tags added, as in `document.with_metadata(team="hr")`."""
        return self.model_copy(update={"metadata": self.metadata | to_jsonable_python((tags or {}) | more)})

    def map_text(self, function: Callable[[str], str]) -> Self:
        """Returns a copy with `function` applied to each block, the title, author, warnings and tags."""
        fields = {
            "blocks": tuple(block.model_copy(update={"text": function(block.text)}) for block in self.blocks),
            "title": self.title and function(self.title),
            "author": self.author and function(self.author),
            "warnings": tuple(map(function, self.warnings)),
            "metadata": _map_value(self.metadata, function),
        }
        return self.model_copy(update=fields)


def _map_value(value: JsonValue, function: Callable[[str], str]) -> JsonValue:
    if isinstance(value, dict):
        return {function(key): _map_value(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_value(item, function) for item in value]
    if type(value) is int:  # YAML reads a phone number as a number. It stays one unless it is removed.
        return value if str(value) in (text := function(str(value))) else text
    return function(value) if isinstance(value, str) else value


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
    """What is needed to build a document's points. `head` is the document without its blocks."""

    head: Document
    chunks: Chunks
