"""What a generation must pass before it goes live."""

from collections.abc import Sequence

from ragline.pipeline.converge.drift import Drift
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.embed.embedder import wait_for_quota
from ragline.pipeline.evaluate import score
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, placements
from ragline.pipeline.store import Query, Where
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.errors import RaglineError
from ragline.schemas.evaluation import GoldenQuery
from ragline.schemas.ledger import Generation
from ragline.schemas.upkeep import Check

_SAMPLE = 20
_TOP = 10
_MUST_FIND = 0.9


def documents_present(held: int, missing: int) -> Check:
    detail = f"{missing} are missing or behind" if missing else f"all {held} are there"
    return Check(name="documents", passed=not missing, detail=detail)


def points_match(drift: Drift) -> Check:
    wrong = drift.missing + drift.altered + len(drift.orphans)
    detail = f"{drift.missing} missing, {drift.altered} altered, {len(drift.orphans)} orphaned"
    return Check(name="points", passed=not wrong, detail=detail if wrong else f"all {drift.checked} match")


def chunks_find_themselves(kb: KnowledgeBase, generation: Generation, live: Generation) -> Check:
    """Searches for a sample of chunks by their own text. Only a new model has to embed them as queries."""
    version = generation.recipe.embedding
    with kb.ledger.begin() as db:
        sample = placements.sample(db, generation.id, _SAMPLE)
        keys = [placement.chunks_key for placement in sample if placement.chunks_key]
        blobs = cache.load_blobs(db, ChunkedDocument, keys).values()
        chunks = [blob.chunks.children[len(blob.chunks.children) // 2] for blob in blobs]
        hashes = [cache.text_hash(chunk.embedded_text) for chunk in chunks]
        stored = cache.load_vectors(db, version.id, hashes) if version.id == live.recipe.embedding.id else {}
    found = 0
    for chunk, key in zip(chunks, hashes, strict=True):
        text = chunk.embedded_text
        if packed := stored.get(key):
            vector = cache.unpack_vector(packed)
        else:
            vector = wait_for_quota(embedder.load(version, kb.config.embedding).embed_query, text).tolist()
        vectors = vector, bm25.query_vector(text)
        rankings = kb.store(generation).search([Query(one, Where(), Where(), _TOP) for one in vectors if one])
        own = [any(hit.payload.get("text") == chunk.text for hit in hits) for hits in rankings]
        # Rows of one table can be too alike for either index alone, but none may come back empty.
        found += own[0] and all(rankings)
    detail = f"{found} of {len(chunks)} sampled chunks are among their own top {_TOP}"
    return Check(name="self-retrieval", passed=found >= _MUST_FIND * len(chunks), detail=detail)


def quality_holds(
    kb: KnowledgeBase, generation: Generation, live: Generation, golden: Sequence[GoldenQuery]
) -> Check:
    try:
        before = score(kb, golden, live)
    except RaglineError as error:
        return Check(name="quality", passed=False, detail=f"the live generation cannot be scored: {error}")
    after = dict(score(kb, golden, generation))
    pairs = {name: (old, after[name]) for name, old in before if old is not None}
    margin = kb.config.rebuild.margin
    detail = ", ".join(f"{name} {old:.3f} -> {new:.3f}" for name, (old, new) in pairs.items())
    if not any(any(pair) for pair in pairs.values()):
        return Check(name="quality", passed=False, detail="no generation finds anything of the golden set")
    passed = all(old - new <= margin + 1e-9 for old, new in pairs.values())
    return Check(name="quality", passed=passed, detail=f"{detail} (margin {margin:g})")
