"""Looks through the stored documents and their chunks. It reads the ledger alone."""

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, documents, listing, placements, records
from ragline.pipeline.ledger.engine.database import batched
from ragline.schemas.browse import ChunkSizes, DocumentPage, DocumentQuery, Share, StoredDocument
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import Generation
from ragline.schemas.reports import AuditEntry

_SAMPLE_DOCUMENTS = 300
_SAMPLE_CHUNKS = 3000


def list_documents(kb: KnowledgeBase, query: DocumentQuery, share: Share | None, size: int) -> DocumentPage:
    """Of one tenant's share, or of all. A page past the end is the last one."""
    with kb.ledger.begin() as db:
        total = listing.count(db, query, share)
        pages = max(1, -(-total // size))
        page = min(query.page, pages)
        ids = listing.ids(db, query, share, range(total)[(page - 1) * size : page * size], total)
        rows, live = documents.by_id(db, ids), records.live_generation(db)
        placed = placements.by_document(db, live.id, ids) if live else {}
    chunks = {id: placement.points for id, placement in placed.items()}
    shown = [placed[id].shown_on(rows[id]) if live else rows[id] for id in ids if id in rows]
    return DocumentPage(shown, chunks, total, page, pages)


def stored_document(
    kb: KnowledgeBase, id: str, generation: Generation, share: Share | None
) -> StoredDocument | None:
    with kb.ledger.begin() as db:
        if not (row := documents.by_id(db, [id]).get(id)) or (share and not listing.is_within(db, id, share)):
            return None
        placement = placements.by_document(db, generation.id, [id])[id]
        # As in search, a deletion holds at once, and a row's labels open no version but its own.
        keys = (
            [placement.chunks_key]
            if placement.chunks_key and row.labels and placement.version == row.version
            else []
        )
        cut = next(iter(cache.load_blobs(db, ChunkedDocument, keys).values()), None)
        row, trail = placement.shown_on(row), documents.audit_trail(db, id)
    return StoredDocument(row, _since_it_was_theirs(trail, share.tenant) if share else trail, placement, cut)


def _since_it_was_theirs(trail: list[AuditEntry], tenant: str) -> list[AuditEntry]:
    def foreign(entry: AuditEntry) -> bool:
        return entry.detail.startswith("tenant ") and not entry.detail.startswith(
            documents.audited_tenant(tenant)
        )

    return trail[max((at + 1 for at, entry in enumerate(trail) if foreign(entry)), default=0) :]


def chunk_sizes(kb: KnowledgeBase, generation: int) -> ChunkSizes:
    tokens: list[int] = []
    sampled = 0
    with kb.ledger.begin() as db:
        for some in batched(placements.sample(db, generation, _SAMPLE_DOCUMENTS), 10):
            keys = [it.chunks_key for it in some if it.chunks_key]
            cuts = cache.load_blobs(db, ChunkedDocument, keys)
            tokens += [child.tokens for key in keys if key in cuts for child in cuts[key].chunks.children]
            sampled += len(some)
            if len(tokens) >= _SAMPLE_CHUNKS:
                break
    return ChunkSizes(tokens, sampled)
