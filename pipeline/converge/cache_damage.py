"""Finds the parses, cuts and vectors of a generation that are damaged or missing in the ledger."""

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
    with kb.ledger.begin() as db:
        ids = placements.holders(db, generation.id)
    for some in batched(ids, _BATCH):
        with kb.ledger.writing(), kb.ledger.begin() as db:  # So that gc erases nothing in between.
            placed = [it for it in placements.by_document(db, generation.id, some).values() if it.points]
            parts = _check(db, generation, placed, damage)
            for id, row in documents.by_id(db, list(parts)).items():
                damage.documents[id] = (
                    f"{row.source}/{row.path}: the ledger's copy of its {parts[id]} is damaged."
                )


def discard_damaged(kb: KnowledgeBase, generation: Generation, damage: CacheDamage) -> None:
    """The next `catch_up` then parses or embeds again."""
    if damage.documents:
        with kb.ledger.writing(), kb.ledger.begin() as db:
            cache.discard(db, list(damage.blobs), generation.recipe.embedding.id, list(damage.vectors))
            placements.reopen(db, generation.id, list(damage.documents))


def _check(
    db: Connection, generation: Generation, placed: list[Placement], damage: CacheDamage
) -> dict[str, str]:
    """Adds the damaged blobs and vectors to `spoilt`. Returns, by document id, the part that is damaged."""
    version, parts = generation.recipe.embedding, {}
    parses = cache.readable(db, [it.parse_key for it in placed if it.parse_key])
    cuts = cache.load_blobs(db, ChunkedDocument, [it.chunks_key for it in placed if it.chunks_key])
    hashes = {key: [cache.text_hash(it.embedded_text) for it in cuts[key].chunks.children] for key in cuts}
    vectors = cache.load_vectors(db, version.id, [it for some in hashes.values() for it in some])
    for placement in placed:
        for position, key in enumerate(hashes.get(placement.chunks_key or "", [])):
            vector = cache.unpack_vector(vectors.get(key, b""))
            changed = placement.checksums and not was_written(vector, placement.checksums, position)
            if changed or key in damage.vectors or len(vector) != version.dimension:
                damage.vectors.add(key)
                parts[placement.document_id] = "vectors"
        for part, blob, found in (
            ("chunks", placement.chunks_key, cuts),
            ("parse", placement.parse_key, parses),
        ):
            if blob and blob not in found:
                damage.blobs.add(blob)
                parts[placement.document_id] = part
    return parts
