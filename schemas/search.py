"""What a search is asked, and what it answers."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from schemas.access import Metadata
from schemas.base import Frozen

Mode = Literal["hybrid", "dense", "bm25"]
Question = Annotated[str, Field(max_length=20_000)]


class SearchRequest(Frozen):
    query: Question
    phrasings: tuple[Question, ...] = Field((), max_length=8, description="Other ways to ask the same.")
    top_k: int = Field(5, ge=1, le=1000)
    mode: Mode = "hybrid"
    filter: dict[str, tuple[str, ...]] = Field(
        default_factory=dict, description="A hit has one of the values of every key."
    )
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


def cite(source: str, path: str, page: int | None, section: Sequence[str]) -> str:
    return " > ".join([f"{source}/{path}, page {page}" if page else f"{source}/{path}", *section])


class Hit(Place):
    text: str = Field(description="What matched: a chunk, or a stretch of one parent.")
    parent_text: str = Field(description="The passage around it. No two hits have the same.")
    score: float
    metadata: Metadata
    also_in: tuple[Place, ...] = Field((), description="Other places with this text that the reader may see.")


class SearchResult(Frozen):
    query: str
    hits: list[Hit]
