"""The `Store` on Qdrant Edge, which is Qdrant's engine as a library. Each generation is one shard folder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from ragline.pipeline.store import Found, Point, Query, check_points, native_id, read_point
from ragline.pipeline.store.edge import background, shard_files, wire
from ragline.pipeline.store.edge.shard import PAGE, Shard, add_changes
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.payload import BM25, DENSE, INDEXED_FIELDS
from ragline.schemas.recipe import EmbeddingVersion

SEARCH_PATIENCE = 8.0  # Seconds that a search waits for the shard. A writer holds it for far less.


class EdgeStore:
    def __init__(self, folder: Path, embedding: EmbeddingVersion) -> None:
        self.location = str(folder)
        self._folder = folder
        self._embedding = embedding
        self._shard = Shard(folder)

    def exists(self) -> bool:
        return self._shard.exists()

    def create(self, mark: OwnerMark) -> None:
        with background.cancelled(self._shard):
            self._replace(())
        self.mark(mark)

    def upsert(self, points: Sequence[Point]) -> None:
        check_points(points, self._embedding.dimension)
        for start in range(0, len(points), PAGE):
            page = points[start : start + PAGE]
            operation = edge.UpdateOperation.upsert_points(list(map(wire.to_edge, page)))
            self._update(operation, [point.id for point in page], new_points=len(page))

    def delete(self, ids: Sequence[str]) -> None:
        if ids:
            self._update(edge.UpdateOperation.delete_points([native_id(id) for id in ids]), ids)

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        with self._shard.opened(SEARCH_PATIENCE) as shard:
            answers = [shard.query(wire.request(query)) for query in queries]
        return [[Found(str(hit.id), hit.score, hit.payload or {}) for hit in hits] for hits in answers]

    def count(self) -> int:
        with self._shard.opened(SEARCH_PATIENCE) as shard:
            return shard.info().points_count

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        records, after = self._records(start and native_id(start))
        return list(map(read_point, records)), None if after is None else str(after)

    def marks(self) -> list[OwnerMark]:
        mark = shard_files.read_mark(self._folder)
        return [mark] if mark else []

    def mark(self, mark: OwnerMark) -> None:
        with suppress(FileNotFoundError):  # The next write will report that the index is gone.
            shard_files.write_mark(self._folder, mark)

    def aliased(self) -> tuple[str, str] | None:
        return self.location, self._embedding.id

    def take_alias(self) -> None:
        """Does nothing: shards have no alias, and the ledger alone says which one is live."""

    def optimise(self) -> None:
        background.optimise(self._shard, self._embedding.dimension)

    def scrub(self) -> None:
        """Copies the remaining points to a new shard, since deleted ones stay in the segments and the log."""

        def pages() -> Iterator[list[edge.Point]]:
            start = None
            while True:
                records, start = self._records(start)
                yield wire.copies(records)
                if start is None:
                    return

        with background.cancelled(self._shard):
            try:
                self._replace(pages())
            finally:  # After a failure, such as a full disk, half a copy would only take up room.
                shard_files.remove(self._folder.with_suffix(".new"))

    def drop(self) -> None:
        with background.cancelled(self._shard), self._shard.closed():
            for folder in (self._folder.with_suffix(".new"), self._folder.with_suffix(".old"), self._folder):
                shard_files.remove(folder)

    def close(self) -> None:
        self._shard.close()

    def _records(self, start: Any) -> tuple[list[edge.Record], Any]:
        with self._shard.opened() as shard:
            return shard.scroll(edge.ScrollRequest(start, PAGE, with_payload=True, with_vector=True))

    def _replace(self, pages: Iterable[list[edge.Point]]) -> None:
        """Builds a new shard in another folder and swaps it in, so that a crash never leaves half a shard."""
        aside = self._folder.with_suffix(".new")
        shard_files.remove(aside)
        self._shard.check_room(0)
        aside.mkdir()
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(self._embedding.dimension, edge.Distance.Cosine)},
            sparse_vectors={BM25: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            on_disk_payload=True,
        )
        with self._shard.explained(), closing(edge.EdgeShard.create(str(aside), config)) as shard:
            for name, kind in INDEXED_FIELDS.items():
                schema = getattr(edge.PayloadSchemaType, kind.title())
                shard.update(edge.UpdateOperation.create_field_index(name, schema))
            for page in filter(None, pages):
                self._shard.check_room(len(page))
                shard.update(edge.UpdateOperation.upsert_points(page))
            shard.flush()
            add_changes(aside, shard, 0)
        shard_files.remove(old := self._folder.with_suffix(".old"))
        with self._shard.closed():
            if self._folder.exists():
                self._folder.rename(old)
            aside.rename(self._folder)
        shard_files.remove(old)

    def _update(self, operation: edge.UpdateOperation, ids: Sequence[str], new_points: int = 0) -> None:
        with self._shard.opened() as shard:
            self._shard.check_room(new_points)
            self._shard.upkeep.note(ids)
            shard.update(operation)
            shard.flush()
            add_changes(self._folder, shard, len(ids))
