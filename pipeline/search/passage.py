"""Reads the section or the document around a hit, from the ledger, one page of text at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import embedder
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, placements
from ragline.pipeline.search.hits import locate_in_order
from ragline.schemas.access import Reader
from ragline.schemas.document import ChunkedDocument, Chunks
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import first_point, point_ids
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.search import Passage, PassageRequest, cite

_CHARACTERS_A_TOKEN = 8  # At most: a tokenizer may make one token of a long run that it does not know.
_JOINT = "\n\n"


class _Piece(NamedTuple):
    first: int  # The positions of its first and last child.
    last: int
    text: str


def read_passage(kb: KnowledgeBase, request: PassageRequest, reader: Reader) -> Passage:
    """Reads one page of text. A chunk id names one version of a document, so pages never mix versions."""
    live, digest = require_live(kb), first_point(request.chunk_id)
    kb.check_owner_for_search(live)
    with kb.ledger.begin() as db:
        document = placements.readable(db, live.id, digest, reader) if digest.isprintable() else None
        stored = cache.load_blobs(db, ChunkedDocument, [document.chunks_key]) if document else {}
    chunked = next(iter(stored.values()), None)
    ids = point_ids(digest, len(chunked.chunks.children)) if chunked else []
    if not document or not chunked or request.chunk_id not in ids:
        raise RaglineError("There is no such chunk. Its document may have changed or gone. Search again.")

    children, position = chunked.chunks.children, ids.index(request.chunk_id)
    scope = _section(chunked.chunks, position) if request.scope == "section" else range(len(children))
    pieces = list(_pieces(chunked.chunks, scope))
    text = _JOINT.join(piece.text for piece in pieces)
    starts = [0, *accumulate(len(piece.text) + len(_JOINT) for piece in pieces)]
    start = request.offset or 0
    if start >= len(text):
        raise RaglineError(f"The offset {start} is past the end of this {request.scope}, at {len(text)}.")
    end = _end(text, start, request.max_tokens, live.recipe.embedding)
    if request.offset is None and request.scope == "section":
        at = next(at for at, piece in enumerate(pieces) if piece.last >= position)
        if end < starts[at] + len(pieces[at].text):
            so_far = [child.text for child in children[pieces[at].first : position + 1]]
            start = starts[at] + locate_in_order(so_far, pieces[at].text)[-1].start
            end = _end(text, start, request.max_tokens, live.recipe.embedding)

    first, last = (pieces[bisect_right(starts, at) - 1] for at in (start, end - 1))
    section, page = children[first.first].section, children[first.first].page
    return Passage(
        chunk_id=request.chunk_id,
        source=document.source,
        path=document.path,
        version=document.version,
        title=chunked.head.title or PurePosixPath(document.path).stem,
        section=section,
        page=page,
        citation=cite(document.source, document.path, [page], section),
        text=text[start:end],
        last_page=children[last.last].page,
        offset=start,
        next_offset=end if end < len(text) else None,
        length=len(text),
    )


def _section(chunks: Chunks, position: int) -> range:
    """Returns the positions of the chunks around this one that are under its heading."""
    path = chunks.children[position].section
    outside = [at for at, child in enumerate(chunks.children) if child.section[: len(path)] != path]
    start = max((at + 1 for at in outside if at < position), default=0)
    return range(start, min((at for at in outside if at > position), default=len(chunks.children)))


def _pieces(chunks: Chunks, scope: range) -> Iterator[_Piece]:
    """Yields the scope's text, as whole parents where it can, since chunks repeat headers and fences."""
    for parent, group in groupby(enumerate(chunks.children), key=lambda pair: pair[1].parent):
        members = list(group)
        first, last = members[0][0], members[-1][0]
        if first in scope and last in scope:
            yield _Piece(first, last, chunks.parents[parent])
        else:
            yield from (_Piece(at, at, child.text) for at, child in members if at in scope)


def _end(text: str, start: int, max_tokens: int, embedding: EmbeddingVersion) -> int:
    """Returns where the page from `start` ends: within the budget, at a paragraph's end if one is near."""
    size = min(len(text) - start, max_tokens * _CHARACTERS_A_TOKEN)
    while True:
        end = start + size
        if end < len(text):
            gaps = ((text.rfind(gap, start + size // 2, end), gap) for gap in (_JOINT, "\n", " "))
            end = next((at + len(gap) for at, gap in gaps if at >= 0), end)
        [tokens] = embedder.count_tokens(embedding, [text[start:end]])
        if tokens <= max_tokens:
            return end
        size = max(1, (end - start) * max_tokens // tokens)
