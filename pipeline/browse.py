"""Looks through the stored documents and their chunks. It reads the ledger alone."""

from collections.abc import Collection

from pipeline.base import KnowledgeBase
from pipeline.ledger import cache, documents, listing, placements, records
from pipeline.ledger.database import batched
from pipeline.status import history
from schemas.browse import ChunkSizes, DocumentPage, DocumentQuery, StoredDocument
from schemas.chunk import Cut
from schemas.ledger import Generation

_SAMPLE_DOCUMENTS = 300
_SAMPLE_CHUNKS = 3000


def list_documents(
    base: KnowledgeBase, query: DocumentQuery, sources: Collection[str] | None, size: int
) -> DocumentPage:
    """Of these sources, or of all. A page past the end is the last one."""
    with base.ledger.begin() as db:
        total = listing.count(db, query, sources)
        pages = max(1, -(-total // size))
        page = min(query.page, pages)
        ids = listing.ids(db, query, sources, range(total)[(page - 1) * size : page * size], total)
        rows, live = documents.by_id(db, ids), records.live_generation(db)
        placed = placements.by_document(db, live.id, ids) if live else {}
    chunks = {id: placement.points for id, placement in placed.items()}
    return DocumentPage([rows[id] for id in ids if id in rows], chunks, total, page, pages)


def stored_document(base: KnowledgeBase, id: str, generation: Generation) -> StoredDocument | None:
    with base.ledger.begin() as db:
        if not (row := documents.by_id(db, [id]).get(id)):
            return None
        placement = placements.by_document(db, generation.id, [id])[id]
        # As in search, a deletion holds at once, and a row's labels open no version but its own.
        keys = (
            [placement.cut_key]
            if placement.cut_key and row.labels and placement.version == row.version
            else []
        )
        cut = next(iter(cache.load_blobs(db, Cut, keys).values()), None)
    return StoredDocument(row, history(base, row.source, row.path), placement, cut)


def chunk_sizes(base: KnowledgeBase, generation: int) -> ChunkSizes:
    tokens: list[int] = []
    sampled = 0
    with base.ledger.begin() as db:
        for some in batched(placements.sample(db, generation, _SAMPLE_DOCUMENTS), 10):
            keys = [it.cut_key for it in some if it.cut_key]
            cuts = cache.load_blobs(db, Cut, keys)
            tokens += [child.tokens for key in keys if key in cuts for child in cuts[key].chunks.children]
            sampled += len(some)
            if len(tokens) >= _SAMPLE_CHUNKS:
                break
    return ChunkSizes(tokens, sampled)
