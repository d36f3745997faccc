"""Builds a document's points from its row and its cut."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import PurePosixPath

from pipeline.embed import bm25
from pipeline.index.prepare import Content
from pipeline.ledger.cache import unpack_vector
from pipeline.store import Point
from schemas.access import Metadata
from schemas.base import digest
from schemas.ledger import Generation, Row, point_ids
from schemas.payload import Payload, facets_of
from schemas.recipe import Recipe


@lru_cache(8)
def _name(recipe: Recipe) -> str:
    return digest(recipe)[:16]


def build_points(
    generation: Generation, source_type: str, row: Row, content: Content, vectors: Mapping[str, bytes]
) -> Iterator[Point]:
    assert row.labels
    cut, placement = content.cut, content.digest
    recipe, head, labels, path = generation.recipe, cut.head, row.labels, PurePosixPath(row.path)
    title = head.title or path.stem
    stated: Metadata = {"title": title, "language": head.language, "author": head.author}
    # A document's own metadata cannot make it pass for one from another place.
    place: Metadata = {
        "source": row.source,
        "path": row.path,
        "folder": [str(up) for up in path.parents[:-1]],
    }
    facets = [
        found
        for key, value in [*stated.items(), *({**labels.metadata, **place}).items()]
        for found in facets_of(key, value)
    ]
    shared = Payload(
        text="",
        parent_text="",
        parent_id="",
        position=0,
        section=(),
        page=None,
        source=row.source,
        source_type=source_type,
        path=row.path,
        document_id=row.id,
        version=row.version,
        content_hash=row.content_hash,
        title=title,
        language=head.language,
        author=head.author,
        created=head.created,
        modified=head.modified,
        tenant=labels.tenant,
        acl=labels.acl,
        document_acl=labels.document_acl,
        metadata=labels.metadata,
        facets=tuple(sorted(set(facets))),
        created_at=row.created_at,
        updated_at=row.updated_at,
        chunk_strategy=recipe.chunking.strategy,
        embedding_model=recipe.embedding.model,
        embedding_version=recipe.embedding.id,
        generation=generation.id,
        recipe=_name(recipe),
        placement=placement,
    ).model_dump(mode="json")
    children = cut.chunks.children
    for position, (id, child) in enumerate(zip(point_ids(placement, len(children)), children, strict=True)):
        payload = shared | {
            "text": child.text,
            "parent_text": cut.chunks.parents[child.parent],
            "parent_id": f"{placement[:-8]}/{child.parent}",
            "position": position,
            "section": list(child.section),
            "page": child.page,
        }
        dense = unpack_vector(vectors[content.text_hashes[position]])
        sparse = bm25.document_vector(f"{path.stem}\n{child.embedded_text}", recipe.average_length)
        yield Point(id, dense, bm25.fingerprint(child.text) | sparse, payload)
