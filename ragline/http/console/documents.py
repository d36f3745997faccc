"""The pages that list the documents, and show one document with its chunks."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Response
from starlette.exceptions import HTTPException

from ragline.http.console.generations import generation_of, kept_generations
from ragline.http.console.render import page
from ragline.http.console.visit import Visit, Visitor
from ragline.pipeline.views.browse import list_documents, stored_document
from ragline.schemas.browse import DocumentQuery, StoredDocument
from ragline.schemas.document import Chunk
from ragline.schemas.ledger import Generation

routes = APIRouter()

_ROWS = 50
_CHUNKS = 100
_MAX_SECTIONS = 300


@routes.get("/documents")
def documents(visit: Visitor, query: Annotated[DocumentQuery, Query()]) -> Response:
    return page("documents", visit, query=query, found=list_documents(visit.kb, query, visit.share, _ROWS))


@routes.get("/documents/{id}")
def document(visit: Visitor, id: UUID, generation: int | None = None, chunk: int = 1) -> Response:
    """Shows the page of chunks that holds `chunk`, which counts from 1."""
    shown = generation_of(visit, generation)
    found = find_document(visit, id, shown)
    chunks = list(enumerate(found.cut.chunks.children if found.cut else (), 1))
    start = max(min(chunk, len(chunks)) - 1, 0) // _CHUNKS * _CHUNKS
    on_page = chunks[start : start + _CHUNKS]
    sections = list(_outline(chunks))
    if len(sections) > _MAX_SECTIONS:  # A longer outline is limited to this page.
        sections = [section for section in sections if start < section[0] <= start + _CHUNKS]
    return page(
        "document",
        visit,
        found=found,
        generation=shown,
        generations=kept_generations(visit),
        parents=[(parent + 1, list(run)) for parent, run in groupby(on_page, lambda pair: pair[1].parent)],
        sections=sections,
        tokens=sum(child.tokens for _, child in chunks),
        last_page=max((child.page or 0 for _, child in chunks), default=0),
        start=start,
        size=_CHUNKS,
        total=len(chunks),
    )


def _outline(chunks: list[tuple[int, Chunk]]) -> Iterator[tuple[int, int, str]]:
    """Yields each section's first chunk, depth and name, also if all its text is in its subsections."""
    before: tuple[str, ...] = ()
    for number, child in chunks:
        for depth, name in enumerate(child.section, 1):
            if child.section[:depth] != before[:depth]:
                yield number, depth, name
        before = child.section


def find_document(visit: Visit, id: UUID, generation: Generation) -> StoredDocument:
    if found := stored_document(visit.kb, str(id), generation, visit.share):
        return found
    raise HTTPException(404, "There is no such document.")
