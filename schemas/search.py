"""What a search is asked, and what it answers."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ragline.schemas.access import Metadata
from ragline.schemas.base import Frozen

_Value = str | int | float | bool
Mode = Literal["hybrid", "dense", "bm25"]
Question = Annotated[str, Field(max_length=20_000)]


def _as_texts(given: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, dict):
        raise ValueError("it is an object of keys and values")
    wanted = {}
    for key, value in given.items():
        values = value if isinstance(value, list | tuple) else [value]
        if not values or not all(isinstance(it, _Value) for it in values):
            raise ValueError("a value is a string, a number, a boolean, or a list of one or more")
        wanted[key] = tuple(it if isinstance(it, str) else json.dumps(it) for it in values)
        "".join((key, *wanted[key])).encode()  # Refuses lone surrogates.
    return wanted


Filter = Annotated[
    dict[str, tuple[str, ...]],
    BeforeValidator(
        _as_texts, json_schema_input_type=dict[str, _Value | Annotated[list[_Value], Field(min_length=1)]]
    ),
]


class SearchRequest(Frozen):
    query: Question
    phrasings: tuple[Question, ...] = Field((), max_length=8, description="Other ways to ask the same.")
    top_k: int = Field(5, ge=1, le=1000)
    mode: Mode = "hybrid"
    filter: Filter = Field(default_factory=dict, description="A hit has one of the values of every key.")
    exclude: tuple[Annotated[str, Field(max_length=64)], ...] = Field(
        (), max_length=1000, description="The `chunk_id` of earlier hits, whose passages are left out."
    )
    max_tokens: int | None = Field(None, ge=1, description="The most tokens in all `parent_text` together.")
    rerank: bool = Field(False, description="Have a cross-encoder put the best candidates in order.")


class Place(Frozen):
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
    where = (
        "" if not known else f", page {known[0]}" if len(known) == 1 else f", pages {known[0]}-{known[-1]}"
    )
    return " > ".join([f"{source}/{path}{where}", *section])


class Hit(Place):
    text: str = Field(description="What matched: a chunk, or a stretch of one parent.")
    parent_text: str = Field(description="The passage around it. No two hits have the same.")
    score: float
    metadata: Metadata
    also_in: tuple[Place, ...] = Field((), description="Other readable places with its best chunk.")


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
    """One stretch of the scope, and the place where it starts. Offsets count characters of the scope."""

    text: str
    last_page: int | None
    offset: int
    next_offset: int | None
    length: int
