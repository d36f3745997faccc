"""Builds a document's points, and the checksums by which reconcile tells that they are intact."""

import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import cycle
from operator import mul
from pathlib import PurePosixPath
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_json

from ragline.pipeline.converge.batch import Content
from ragline.pipeline.embed import bm25
from ragline.pipeline.ledger.cache import unpack_vector
from ragline.pipeline.store import Point
from ragline.schemas.access import Metadata
from ragline.schemas.base import digest
from ragline.schemas.ledger import DocumentRow, Generation, point_ids, shown_metadata
from ragline.schemas.payload import Payload, facets_of
from ragline.schemas.recipe import Recipe

# The fields that differ between a document's points, which are filled in last.
_NO_CHUNK: Any = {"text": "", "parent_text": "", "parent_id": "", "position": 0, "section": (), "page": None}
_CHECKSUM = struct.Struct("<2I3f")
_TOLERANCE = 1e-4
_WEIGHTS = [math.sin(n * n) for n in range(1, 1025)]  # Plain sums miss values that change places.


@lru_cache(8)
def _recipe_name(recipe: Recipe) -> str:
    return digest(recipe)[:16]


def build_points(
    generation: Generation, source_type: str, row: DocumentRow, content: Content, vectors: Mapping[str, bytes]
) -> Iterator[Point]:
    assert row.labels
    chunked, placement = content.chunked, content.digest
    recipe, head, labels, path = generation.recipe, chunked.head, row.labels, PurePosixPath(row.path)
    title, metadata = head.title or path.stem, shown_metadata(content.parse_key, labels, head)
    stated: Metadata = {"title": title, "language": head.language, "author": head.author}
    # A document's own metadata cannot make it pass for one from another place.
    folders: list[JsonValue] = [str(up) for up in path.parents[:-1]]
    own: Metadata = metadata | {"source": row.source, "path": row.path, "folder": folders}
    facets = {facet for key, value in [*stated.items(), *own.items()] for facet in facets_of(key, value)}
    shared = Payload(
        **_NO_CHUNK,
        **head.model_dump(include={"language", "author", "created", "modified"}),
        **labels.model_dump(include={"tenant", "acl", "document_acl"}),
        source=row.source,
        source_type=source_type,
        path=row.path,
        document_id=row.id,
        version=row.version,
        content_hash=row.content_hash,
        title=title,
        metadata=metadata,
        facets=tuple(sorted(facets)),
        created_at=row.created_at,
        updated_at=row.updated_at,
        chunk_strategy=recipe.chunking.strategy,
        embedding_model=recipe.embedding.model,
        embedding_version=recipe.embedding.id,
        generation=generation.id,
        recipe=_recipe_name(recipe),
        placement=placement,
    ).model_dump(mode="json")
    children = chunked.chunks.children
    for position, (id, child) in enumerate(zip(point_ids(placement, len(children)), children, strict=True)):
        payload = shared | {
            "text": child.text,
            "parent_text": chunked.chunks.parents[child.parent],
            "parent_id": f"{placement[:-8]}/{child.parent}",
            "position": position,
            "section": list(child.section),
            "page": child.page,
        }
        dense = unpack_vector(vectors[content.text_hashes[position]])
        sparse = bm25.document_vector(f"{path.stem}\n{child.embedded_text}", recipe.average_length)
        yield Point(id, dense, bm25.fingerprint(child.text) | sparse, payload)


def checksum(point: Point) -> bytes:
    """A CRC of the payload, a CRC of the BM25 vector, and three weighted sums of the dense vector.

    A hash would not do for the last, because Qdrant normalises the vector again, which moves its last bits.
    """
    terms = sorted(point.bm25)
    weights = list(map(point.bm25.__getitem__, terms))
    sparse = struct.pack(f"<{len(terms)}I{len(terms)}f", *terms, *weights)
    payload = sorted((point.payload | {"metadata": _ordered(point.payload.get("metadata"))}).items())
    return _CHECKSUM.pack(zlib.crc32(to_json(payload)), zlib.crc32(sparse), *_sums(point.dense))


def is_intact(point: Point, checksums: bytes, position: int) -> bool:
    found = _CHECKSUM.unpack(checksum(point))
    wanted = _CHECKSUM.unpack_from(checksums, position * _CHECKSUM.size)
    return bool(point.dense) and all(abs(a - b) < _TOLERANCE for a, b in zip(found, wanted, strict=True))


def was_written(dense: list[float], checksums: bytes, position: int) -> bool:
    """Whether this is the dense vector that the point was written with."""
    wanted = _CHECKSUM.unpack_from(checksums, position * _CHECKSUM.size)[2:]
    return all(abs(a - b) < _TOLERANCE for a, b in zip(_sums(dense), wanted, strict=True))


def _sums(dense: list[float]) -> list[float]:
    return [sum(map(mul, dense[start::3], cycle(_WEIGHTS))) for start in range(3)]


def _ordered(value: object) -> object:
    """Metadata in one canonical form, since a store may reorder keys and round numbers."""
    if isinstance(value, dict):
        return [(key, item if type(item) is str else _ordered(item)) for key, item in sorted(value.items())]
    if isinstance(value, list):
        return [item if type(item) is str else _ordered(item) for item in value]
    return f"{value:.12g}" if type(value) is float or (type(value) is int and abs(value) < 10**300) else value
