"""The `Store` on Qdrant Edge, which is Qdrant's engine as a library. Each generation is one shard folder."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from ragline.pipeline.store import Condition, Found, Point, Query, Where, check_points, native_id, read_point
from ragline.pipeline.store.edge import shard_files
from ragline.pipeline.store.edge.shard import PAGE, Shard, commit, copy_records
from ragline.pipeline.store.edge.upkeep import Upkeep
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.payload import BM25, DENSE, INDEXED_FIELDS
from ragline.schemas.recipe import EmbeddingVersion

SEARCH_PATIENCE = 8.0  # Seconds that a search waits for the shard. A writer holds it for far less.
_EF = 256


class EdgeStore:
    def __init__(self, folder: Path, embedding: EmbeddingVersion) -> None:
        self.location = str(folder)
        self._folder = folder
        self._embedding = embedding
        self._shard = Shard(folder)
        self._upkeep = Upkeep(self._shard)
        self._new, self._old = folder.with_suffix(".new"), folder.with_suffix(".old")

    def exists(self) -> bool:
        return self._shard.exists()

    def create(self, mark: OwnerMark) -> None:
        self._replace(keep_points=False)
        self.mark(mark)

    def upsert(self, points: Sequence[Point]) -> None:
        check_points(points, self._embedding.dimension)
        for start in range(0, len(points), PAGE):
            page = points[start : start + PAGE]
            native = [edge.Point(p.id, {DENSE: p.dense, BM25: _sparse(p.bm25)}, p.payload) for p in page]
            self._update(edge.UpdateOperation.upsert_points(native), [p.id for p in page], len(page))

    def delete(self, ids: Sequence[str]) -> None:
        if ids:
            self._update(edge.UpdateOperation.delete_points([native_id(id) for id in ids]), ids)

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        with self._shard.opened(SEARCH_PATIENCE) as shard:
            answers = [shard.query(_request(query)) for query in queries]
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
        """Saves the mark, unless that ledger has a later one. Call it under the ledger's write lock."""
        file, old = shard_files.mark_file(self._folder), shard_files.read_mark(self._folder)
        if not old or old.ledger != mark.ledger or old.commit < mark.commit:
            with suppress(FileNotFoundError):  # The next write will report that the index is gone.
                file.with_suffix(".draft").write_text(f"{mark.ledger} {mark.commit}\n")
                file.with_suffix(".draft").replace(file)

    def aliased(self) -> tuple[str, str] | None:
        return self.location, self._embedding.id

    def take_alias(self) -> None:
        """Does nothing: shards have no alias, and the ledger alone says which one is live."""

    def optimise(self) -> None:
        self._upkeep.run(self._embedding.dimension)

    def scrub(self) -> None:
        """Copies the remaining points to a new shard, since deleted ones stay in the segments and the log."""
        self._replace(keep_points=True)

    def drop(self) -> None:
        with self._upkeep.cancelled(), self._shard.held():
            self._shard.close()
            for folder in (self._new, self._old, self._folder):
                shard_files.remove(folder)

    def close(self) -> None:
        self._shard.close()

    def _records(self, start: Any) -> tuple[list[edge.Record], Any]:
        with self._shard.opened() as shard:
            return shard.scroll(edge.ScrollRequest(start, PAGE, with_payload=True, with_vector=True))

    def _replace(self, keep_points: bool) -> None:
        """Builds a new shard in another folder and swaps it in, so that a crash never leaves half a shard."""
        with self._upkeep.cancelled():
            try:
                self._build(keep_points)
                shard_files.remove(self._old)
                with self._shard.held():
                    self._shard.close()
                    if self._folder.exists():
                        self._folder.rename(self._old)
                    self._new.rename(self._folder)
                shard_files.remove(self._old)
            finally:  # After a failure, such as a full disk, half a copy would only take up room.
                shard_files.remove(self._new)

    def _build(self, keep_points: bool) -> None:
        shard_files.remove(self._new)
        self._shard.check_room(0)
        self._new.mkdir()
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(self._embedding.dimension, edge.Distance.Cosine)},
            sparse_vectors={BM25: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            on_disk_payload=True,
        )
        with self._shard.explained(), closing(edge.EdgeShard.create(str(self._new), config)) as shard:
            for name, kind in INDEXED_FIELDS.items():
                schema = getattr(edge.PayloadSchemaType, kind.title())
                shard.update(edge.UpdateOperation.create_field_index(name, schema))
            start, more = None, keep_points
            while more:
                records, start = self._records(start)
                self._shard.check_room(len(records))
                copy_records(records, shard)
                more = start is not None
            commit(self._new, shard, 0)

    def _update(self, operation: edge.UpdateOperation, ids: Sequence[str], new_points: int = 0) -> None:
        with self._shard.opened() as shard:
            self._shard.check_room(new_points)
            self._upkeep.note(ids)
            shard.update(operation)
            commit(self._folder, shard, len(ids))


def _request(query: Query) -> edge.QueryRequest:
    params, nearest = None, None
    if isinstance(query.vector, dict):
        # Without a corpus, the IDF still counts deleted points.
        params = edge.SearchParams(idf=edge.IdfParams(_filter(query.corpus)))
        nearest = edge.Query.Nearest(_sparse(query.vector), using=BM25)
    elif query.vector:
        # ACORN steps over the points that the filter hides, which would otherwise cut the graph apart.
        acorn = edge.AcornSearchParams(enable=True, max_selectivity=0.7)
        params = edge.SearchParams(hnsw_ef=max(_EF, query.limit), acorn=acorn)
        nearest = edge.Query.Nearest(query.vector, using=DENSE)
    options: dict[str, Any] = {"filter": _filter(query.where), "with_payload": query.with_payload}
    return edge.QueryRequest(query.limit, query=nearest, params=params, **options)


def _sparse(vector: dict[int, float]) -> edge.SparseVector:
    return edge.SparseVector(list(vector), list(vector.values()))


def _filter(where: Where) -> edge.Filter:
    def conditions(some: Sequence[Condition]) -> list[Any]:
        return [edge.FieldCondition(key, match=edge.MatchAny(list(values))) for key, values in some]

    periods = [edge.FieldCondition(key, range=edge.RangeDateTime(gte=a, lt=b)) for key, a, b in where.periods]
    ids = [] if where.ids is None else [edge.HasIdCondition(set(where.ids))]
    return edge.Filter(must=[*conditions(where.must), *periods, *ids], must_not=conditions(where.must_not))
