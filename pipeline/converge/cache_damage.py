"""Finds the parses, chunks and vectors of a generation that are damaged or missing in the ledger."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from ragline.pipeline.converge.points import was_written
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, documents, placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import Generation, Placement

_BATCH = 50
_MOST_NAMED = 30


@dataclass
class CacheDamage:
    documents: dict[str, str] = field(default_factory=dict)  # By id, a sentence that names the damage.
    blobs: set[str] = field(default_factory=set)
    vectors: set[str] = field(default_factory=set)  # Text hashes.

    def notices(self) -> list[str]:
        named, more = sorted(self.documents.values())[:_MOST_NAMED], len(self.documents) - _MOST_NAMED
        return named + [f"The ledger has such damage in {more:,} more documents."] * (more > 0)


def find_cache_damage(kb: KnowledgeBase, generation: Generation) -> CacheDamage:
    _look(kb, generation, damage := CacheDamage())
    if damage.vectors:  # Every document that shares one must be written with its replacement.
        _look(kb, generation, damage)
    return damage


def _look(kb: KnowledgeBase, generation: Generation, damage: CacheDamage) -> None:
    ids = kb.ledger.query(placements.holders, generation.id)
    for some in batched(ids, _BATCH):
        with kb.ledger.writing(), kb.ledger.begin() as db:  # So that gc erases nothing in between.
            placed = [
                found for found in placements.by_document(db, generation.id, some).values() if found.points
            ]
            parts = _check(db, generation, placed, damage)
            for id, row in documents.by_id(db, list(parts)).items():
                damage.documents[id] = f"{row.name}: the ledger's copy of its {parts[id]} is damaged."


def discard_damaged(kb: KnowledgeBase, generation: Generation, damage: CacheDamage) -> None:
    """Removes the damaged entries, so that the next `catch_up` parses or embeds again."""
    if damage.documents:
        with kb.ledger.writing(), kb.ledger.begin() as db:
            cache.discard(db, list(damage.blobs), generation.recipe.embedding.id, list(damage.vectors))
            placements.reopen(db, generation.id, list(damage.documents))


def _check(
    db: Connection, generation: Generation, placed: list[Placement], damage: CacheDamage
) -> dict[str, str]:
    """Adds the damaged blobs and vectors to `damage`. Returns, by document id, the part that is damaged."""
    version, parts = generation.recipe.embedding, {}
    parses = cache.readable(db, [placement.parse_key for placement in placed if placement.parse_key])
    keys = [placement.chunks_key for placement in placed if placement.chunks_key]
    hashes = {
        key: [cache.text_hash(child.embedded_text) for child in chunked.chunks.children]
        for key, chunked in cache.load_blobs(db, ChunkedDocument, keys).items()
    }
    vectors = cache.load_vectors(db, version.id, [key for some in hashes.values() for key in some])
    for placement in placed:
        for position, key in enumerate(hashes.get(placement.chunks_key or "", [])):
            vector = cache.unpack_vector(vectors.get(key, b""))
            changed = placement.checksums and not was_written(vector, placement.checksums, position)
            if changed or key in damage.vectors or len(vector) != version.dimension:
                damage.vectors.add(key)
                parts[placement.document_id] = "vectors"
        for part, blob, found in (
            ("chunks", placement.chunks_key, hashes),
            ("parse", placement.parse_key, parses),
        ):
            if blob and blob not in found:
                damage.blobs.add(blob)
                parts[placement.document_id] = part
    return parts
