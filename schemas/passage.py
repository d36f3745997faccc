"""What a read around a hit is asked, and what it answers."""

from typing import Literal

from pydantic import Field

from schemas.base import Frozen
from schemas.search import Place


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
