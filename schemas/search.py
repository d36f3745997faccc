"""The requests and results of searching, and of reading the text around a hit."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ragline.schemas.access import Metadata
from ragline.schemas.base import Frozen, ValidText

_Value = str | int | float | bool
_Values = _Value | Annotated[list[_Value], Field(min_length=1)]
Mode = Literal["hybrid", "dense", "bm25"]
Question = Annotated[str, Field(max_length=20_000)]


def _as_texts(given: object) -> dict[str, tuple[str, ...]]:
    """Turns each value of a filter into a tuple of strings, as facets spell them."""
    if not isinstance(given, dict):
        raise ValueError("it is an object of keys and values")
    wanted = {}
    for key, value in given.items():
        values = value if isinstance(value, list | tuple) else [value]
        if not values or not all(isinstance(item, _Value) for item in values):
            raise ValueError("a value is a string, a number, a boolean, or a list of one or more")
        wanted[key] = tuple(item if isinstance(item, str) else json.dumps(item) for item in values)
    return wanted


_AsTexts = BeforeValidator(_as_texts, json_schema_input_type=dict[str, _Values])
Filter = Annotated[dict[ValidText, tuple[ValidText, ...]], _AsTexts]
ShortFilter = Annotated[dict[ValidText, tuple[ValidText, ...]], Field(max_length=20), _AsTexts]


class SearchRequest(Frozen):
    query: Question
    phrasings: tuple[Question, ...] = Field((), max_length=8, description="Other wordings of the query.")
    top_k: int = Field(5, ge=1, le=1000)
    mode: Mode = "hybrid"
    filter: Filter = Field(default_factory=dict, description="A hit must have one of the values of each key.")
    exclude: tuple[Annotated[str, Field(max_length=64)], ...] = Field(
        (), max_length=1000, description="The `chunk_id` of earlier hits, whose passages are left out."
    )
    max_tokens: int | None = Field(None, ge=1, description="The most tokens in all `parent_text` together.")
    rerank: bool = Field(False, description="Whether a cross-encoder reorders the best candidates.")


class Place(Frozen):
    """Where a chunk is: its document, section and page."""

    chunk_id: str
    source: str
    path: str
    version: int
    title: str
    section: tuple[str, ...]
    page: int | None
    citation: str


def cite(source: str, path: str, pages: Iterable[int | None], section: Sequence[str]) -> str:
    known = sorted(set(filter(None, pages)))
    where = ""
    if known:
        where = f", page {known[0]}" if len(known) == 1 else f", pages {known[0]}-{known[-1]}"
    return " > ".join([f"{source}/{path}{where}", *section])


class Hit(Place):
    text: str = Field(description="The text that matched: a chunk, or a longer part of its passage.")
    parent_text: str = Field(description="The passage that contains `text`. No two hits share one.")
    score: float
    metadata: Metadata
    also_in: tuple[Place, ...] = Field((), description="Other places with this text that the reader may see.")


class SearchResult(Frozen):
    query: str
    hits: list[Hit]


class PassageRequest(Frozen):
    chunk_id: str = Field(max_length=64, description="The `chunk_id` of a hit.")
    scope: Literal["section", "document"] = Field(
        "section", description="The hit's section with its subsections, or its whole document."
    )
    offset: int | None = Field(
        None,
        ge=0,
        description="An earlier answer's `next_offset`, with the same chunk_id and scope; 0 is the start. "
        "Without it, a section that is too long for one answer starts near the hit.",
    )
    max_tokens: int = Field(3000, ge=100, le=10_000, description="The most tokens of text in the answer.")


class Passage(Place):
    """Part of a section or document, and where that part starts. Offsets count characters of the whole."""

    text: str
    last_page: int | None
    offset: int
    next_offset: int | None
    length: int
