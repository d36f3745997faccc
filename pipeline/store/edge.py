"""Qdrant Edge: Qdrant's engine in our process, with a folder for each generation."""

import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from pipeline.locks import FairLock, locked
from pipeline.store import Condition, Found, Point, Query, Where, check_points, native_id
from schemas.errors import RaglineError, Unopenable
from schemas.ledger import Mark
from schemas.payload import BM25, DENSE, INDEXED_FIELDS
from schemas.recipe import EmbeddingVersion

_PAGE = 500
_SPARE_BYTES = 64 * 2**20
_BYTES_A_POINT = 50_000


class EdgeStore:
    """A shard admits one process. We keep it open between calls, and close it when another one waits."""

    def __init__(self, folder: Path, embedding: EmbeddingVersion) -> None:
        self._folder = folder
        self._embedding = embedding
        self._lock = FairLock(folder)
        self._mutex = threading.RLock()
        self._shard: edge.EdgeShard | None = None

    @property
    def location(self) -> str:
        return str(self._folder)

    def exists(self) -> bool:
        return (self._folder / "edge_config.json").exists()

    def create(self, mark: Mark) -> None:
        self._replace(())

    def upsert(self, points: Sequence[Point]) -> None:
        check_points(points, self._embedding.dimension)
        for start in range(0, len(points), _PAGE):
            page = [
                edge.Point(point.id, {DENSE: point.dense, BM25: _sparse(point.bm25)}, point.payload)
                for point in points[start : start + _PAGE]
            ]
            self._check_room(len(page))
            self._update(edge.UpdateOperation.upsert_points(page))

    def delete(self, ids: Sequence[str]) -> None:
        if ids:
            self._check_room(0)
            self._update(edge.UpdateOperation.delete_points([native_id(id) for id in ids]))

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        with self._open() as shard:
            answers = [shard.query(_request(query)) for query in queries]
        return [[Found(str(hit.id), hit.score, hit.payload or {}) for hit in hits] for hits in answers]

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        records, after = self._records(start and native_id(start))
        return [_point(record) for record in records], None if after is None else str(after)

    # A shard lives beside its ledger, and the ledger's live row is its alias.

    def marks(self) -> list[Mark]:
        return []

    def mark(self, mark: Mark) -> None:
        pass

    def aliased(self) -> tuple[str, str] | None:
        return self.location, self._embedding.id

    def take_alias(self) -> None:
        pass

    def optimise(self) -> None:
        pass

    def scrub(self) -> None:
        """Deleted points stay in a shard's segments and log, so the others move to a new one."""

        def pages() -> Iterator[list[edge.Point]]:
            start = None
            while True:
                records, start = self._records(start)
                yield [edge.Point(record.id, record.vector or {}, record.payload) for record in records]
                if start is None:
                    return

        self._replace(pages())

    def drop(self) -> None:
        with self._alone():
            self._remove(self._folder.with_suffix(".new"))
            self._remove(self._folder)

    def close(self) -> None:
        with self._mutex:
            shard, self._shard = self._shard, None
            if shard:
                try:
                    with self._explained():
                        shard.close()
                finally:
                    self._lock.release()

    def _records(self, start: Any) -> tuple[list[edge.Record], Any]:
        with self._open() as shard:
            return shard.scroll(edge.ScrollRequest(start, _PAGE, with_payload=True, with_vector=True))

    def _replace(self, pages: Iterable[list[edge.Point]]) -> None:
        """Builds the shard aside, so that a crash leaves none or a whole one."""
        aside = self._folder.with_suffix(".new")
        self._remove(aside)
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._check_room(0)
        aside.mkdir()
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(self._embedding.dimension, edge.Distance.Cosine)},
            sparse_vectors={BM25: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            on_disk_payload=True,
        )
        with self._explained(), closing(edge.EdgeShard.create(str(aside), config)) as shard:
            for name, kind in INDEXED_FIELDS.items():
                schema = getattr(edge.PayloadSchemaType, kind.title())
                shard.update(edge.UpdateOperation.create_field_index(name, schema))
            for page in filter(None, pages):
                self._check_room(len(page))
                shard.update(edge.UpdateOperation.upsert_points(page))
            shard.flush()
        self._remove(old := self._folder.with_suffix(".old"))
        with self._alone():
            if self._folder.exists():
                self._folder.rename(old)
            aside.rename(self._folder)
        self._remove(old)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._mutex:
            self.close()
            with locked(self._folder):
                yield

    @staticmethod
    def _remove(folder: Path) -> None:
        (folder / "edge_config.json").unlink(missing_ok=True)  # From here on, it does not exist.
        if folder.exists():
            shutil.rmtree(folder)

    def _update(self, operation: edge.UpdateOperation) -> None:
        with self._open() as shard:
            shard.update(operation)
            shard.flush()

    @contextmanager
    def _open(self) -> Iterator[edge.EdgeShard]:
        with self._mutex:
            if self._shard and self._lock.wanted():
                self.close()
            if not self._shard:
                self._shard = self._load()
                threading.Thread(target=self._give_way, args=[self._shard], daemon=True).start()
            with self._explained():
                yield self._shard

    def _load(self) -> edge.EdgeShard:
        self._lock.acquire()
        try:
            if not self.exists():
                raise Unopenable(
                    f"The index {self._folder} is gone. To restore it from the ledger: ragline sync"
                )
            self._check_room(0)
            with self._explained():
                return edge.EdgeShard.load(str(self._folder))
        except BaseException:
            self._lock.release()
            raise

    def _give_way(self, shard: edge.EdgeShard) -> None:
        while self._shard is shard:
            time.sleep(0.02)
            with self._mutex:
                if self._shard is shard and self._lock.wanted():
                    self.close()

    def _check_room(self, points: int) -> None:
        """Edge maps sparse files into memory, so a full disk would kill the process with SIGBUS."""
        free, needed = shutil.disk_usage(self._folder.parent).free, _SPARE_BYTES + points * _BYTES_A_POINT
        if free < needed:
            raise RaglineError(
                f"The disk of {self._folder.parent} is full: {free >> 20} MB free, {needed >> 20} MB needed. "
                "What was indexed stays. Make room and run the command again."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Edge raises bare Exception, and a panic is a BaseException that cannot be imported.
            if type(error) is not Exception and type(error).__name__ != "PanicException":
                raise
            raise Unopenable(
                f"Qdrant failed in {self._folder}: {error}. The ledger is whole. "
                "To restore the index from it, without embedding anything: ragline reconcile"
            ) from error


def _sparse(vector: dict[int, float]) -> edge.SparseVector:
    return edge.SparseVector(list(vector), list(vector.values()))


def _filter(where: Where) -> edge.Filter:
    def conditions(some: Sequence[Condition]) -> list[Any]:
        return [edge.FieldCondition(key, match=edge.MatchAny(list(values))) for key, values in some]

    periods = [edge.FieldCondition(key, range=edge.RangeDateTime(gte=a, lt=b)) for key, a, b in where.periods]
    ids = [] if where.ids is None else [edge.HasIdCondition(set(where.ids))]
    return edge.Filter(must=[*conditions(where.must), *periods, *ids], must_not=conditions(where.must_not))


def _request(query: Query) -> edge.QueryRequest:
    params, nearest = None, None
    if isinstance(query.vector, dict):
        # Without a corpus, the IDF still counts deleted points.
        params = edge.SearchParams(idf=edge.IdfParams(_filter(query.corpus)))
        nearest = edge.Query.Nearest(_sparse(query.vector), using=BM25)
    elif query.vector:
        nearest = edge.Query.Nearest(query.vector, using=DENSE)
    return edge.QueryRequest(
        query.limit, query=nearest, filter=_filter(query.where), params=params, with_payload=True
    )


def _point(record: edge.Record) -> Point:
    vectors: Any = record.vector or {}
    sparse = vectors.get(BM25)
    bm25 = dict(zip(sparse.indices, sparse.values, strict=True)) if sparse else {}
    return Point(str(record.id), vectors.get(DENSE, []), bm25, record.payload or {})
