"""Lists the stored documents and their chunks, from the ledger alone."""

from dataclasses import replace

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, documents, listing, placements, records
from ragline.pipeline.ledger.engine.database import batched
from ragline.schemas.browse import ChunkSizes, DocumentPage, DocumentQuery, Share, StoredDocument
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import DocumentRow, Generation, same_steps, steps_key_of

_SAMPLE_DOCUMENTS = 300
_SAMPLE_CHUNKS = 3000


def list_documents(kb: KnowledgeBase, query: DocumentQuery, share: Share | None, size: int) -> DocumentPage:
    """Returns a page of one tenant's documents, or of all. A page past the end is the last one."""
    with kb.ledger.begin() as db:
        total = listing.count(db, query, share)
        pages = max(1, -(-total // size))
        page = min(query.page, pages)
        ids = listing.ids(db, query, share, range(total)[(page - 1) * size : page * size], total)
        rows, live = documents.by_id(db, ids), records.live_generation(db)
        placed = placements.by_document(db, live.id, ids) if live else {}
    chunks = {id: placement.points for id, placement in placed.items()}
    shown = [placed[id].shown_on(rows[id]) if live else rows[id] for id in ids if id in rows]
    return DocumentPage(list(map(_without_raw_tags, shown)), chunks, total, page, pages)


def stored_document(
    kb: KnowledgeBase, id: str, generation: Generation, share: Share | None
) -> StoredDocument | None:
    """Returns a document with its chunks and audit trail, or None if it is unknown or outside `share`."""
    with kb.ledger.begin() as db:
        if not (row := documents.by_id(db, [id]).get(id)) or (share and not listing.is_within(db, id, share)):
            return None
        placement = placements.by_document(db, generation.id, [id])[id]
        # As in search, a deleted document shows no text, and its access applies only to its current version.
        current = placement.version == row.version and same_steps(placement.parse_key, row.parse_key)
        keys = [placement.chunks_key] if placement.chunks_key and row.labels and current else []
        chunked = next(iter(cache.load_blobs(db, ChunkedDocument, keys).values()), None)
        row, trail = placement.shown_on(row), documents.audit_trail(db, id)
    if share:  # Only the entries since the document last belonged to another tenant.
        foreign = (at for at, entry in enumerate(trail) if entry.tenant not in (None, share.tenant))
        trail = trail[max(foreign, default=-1) + 1 :]
    return StoredDocument(_without_raw_tags(row), trail, placement, chunked)


def _without_raw_tags(row: DocumentRow) -> DocumentRow:
    """A row's tags are as the steps got them. What those left is in the document's chunks."""
    if not (row.labels and steps_key_of(row.parse_key)):
        return row
    return replace(row, labels=row.labels.model_copy(update={"metadata": {}}))


def chunk_sizes(kb: KnowledgeBase, generation: int) -> ChunkSizes:
    """Returns the token counts of the chunks in a sample of documents."""
    tokens: list[int] = []
    sampled = 0
    with kb.ledger.begin() as db:
        for some in batched(placements.sample(db, generation, _SAMPLE_DOCUMENTS), 10):
            keys = [placement.chunks_key for placement in some if placement.chunks_key]
            chunked = cache.load_blobs(db, ChunkedDocument, keys)
            children = (child for key in keys if key in chunked for child in chunked[key].chunks.children)
            tokens += [child.tokens for child in children]
            sampled += len(some)
            if len(tokens) >= _SAMPLE_CHUNKS:
                break
    return ChunkSizes(tokens, sampled)
