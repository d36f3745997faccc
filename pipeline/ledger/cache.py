"""Stores the stages' results (blobs, such as parses and chunks) and vectors, so that no work is repeated."""

import hashlib
import math
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, select

from ragline.pipeline.ledger.engine.database import execute_in, select_in, upsert
from ragline.pipeline.ledger.tables import blobs, holdings, vectors
from ragline.schemas.ledger import Placement

CHUNKS_PREFIX = "cut-"  # Starts the key of every chunked document. Released ledgers store these keys.
M = TypeVar("M", bound=BaseModel)


def lineage(key: str) -> list[str]:
    """The keys of all that an entry was made from, and its own: "P/E" gives ["P", "P/E"].

    A stage stores its result under the key of its input, a slash, and a name without a slash.
    """
    return list(accumulate(key.split("/"), "{}/{}".format))


def plain_parse(key: str) -> str:
    """The first key of the lineage: what the parser gave, before any later stage."""
    return key.partition("/")[0]


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def pack(model: BaseModel) -> bytes:
    return zlib.compress(model.model_dump_json().encode(), 1)


def load_blobs(db: Connection, model: type[M], keys: Sequence[str]) -> dict[str, M]:
    """The stored blobs, by key. A damaged blob counts as missing, so it is made again."""
    return {key: model.model_validate_json(text) for key, text in _unpacked(db, keys)}


def readable(db: Connection, keys: Sequence[str]) -> set[str]:
    """The keys, among these, whose blobs are stored and undamaged."""
    return {key for key, _ in _unpacked(db, keys)}


def _unpacked(db: Connection, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for key, data in select_in(db, select(blobs.c.key, blobs.c.data), blobs.c.key, keys):
        with suppress(zlib.error, TypeError):  # zlib has a checksum. SQLite lets a column hold any type.
            yield key, zlib.decompress(data)


def save_blobs(db: Connection, packed: Mapping[str, bytes]) -> None:
    upsert(db, blobs, [{"key": key, "data": data} for key, data in packed.items()])


def stored(db: Connection, keys: Sequence[str]) -> set[str]:
    return {key for (key,) in select_in(db, select(blobs.c.key), blobs.c.key, keys)}


def hold(db: Connection, placed: Iterable[Placement]) -> None:
    """Records that these documents use their chunks, and the whole lineage of their parse, as of now."""
    now = time.time()
    pairs = {
        (placement.document_id, key)
        for placement in placed
        for last in filter(None, (placement.parse_key, placement.chunks_key))
        for key in lineage(last)
    }
    upsert(db, holdings, [{"document_id": id, "key": key, "at": now} for id, key in pairs])


def load_vectors(db: Connection, version: str, hashes: Sequence[str]) -> dict[str, bytes]:
    """The stored vectors by text hash, as little-endian float32. A damaged vector counts as missing."""
    query = select(vectors.c.text_hash, vectors.c.data).where(vectors.c.embedding_version == version)
    found = select_in(db, query, vectors.c.text_hash, hashes)
    return {key: data for key, data in found if _is_unit_vector(data)}


def _is_unit_vector(data: object) -> bool:
    """Detects damage: every embedder's vectors have length 1, and a damaged one almost never has."""
    if not isinstance(data, bytes) or len(data) % 4:
        return False
    return abs(math.hypot(*array("f", data)) - 1) < 1e-4


def unpack_vector(data: bytes) -> list[float]:
    return array("f", data).tolist()


def save_vectors(db: Connection, version: str, found: Mapping[str, bytes]) -> None:
    shared = {"embedding_version": version, "created_at": time.time()}
    # The rows are sorted, because two writers with the same texts could otherwise deadlock on PostgreSQL.
    rows = [shared | {"text_hash": key, "data": found[key]} for key in sorted(found)]
    upsert(db, vectors, rows)


def discard(db: Connection, keys: Sequence[str], version: str, hashes: Sequence[str]) -> None:
    """Removes damaged blobs, and damaged vectors of one embedding version."""
    execute_in(db, blobs.delete(), blobs.c.key, keys)
    of_version = vectors.delete().where(vectors.c.embedding_version == version)
    execute_in(db, of_version, vectors.c.text_hash, sorted(hashes))
