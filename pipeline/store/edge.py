"""Qdrant Edge: Qdrant's engine in our process, with a folder for each generation."""

import logging
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from pipeline.locks import FairLock
from pipeline.store import Found, Point, Query, check_points, edge_files, edge_wire, native_id
from pipeline.store.edge_upkeep import Upkeep, due, read_tally, write_tally
from schemas.errors import RaglineError, Unopenable
from schemas.ledger import Mark
from schemas.payload import BM25, DENSE, INDEXED_FIELDS
from schemas.recipe import EmbeddingVersion

_PAGE = 500
_SPARE_BYTES = 64 * 2**20
_BYTES_A_POINT = 50_000
_ROUNDS = 3


class EdgeStore:
    """A shard admits one process. We keep it open between calls, and close it when another one waits."""

    def __init__(self, folder: Path, embedding: EmbeddingVersion) -> None:
        self._folder = folder
        self._embedding = embedding
        self._lock = FairLock(folder)
        self._mutex = threading.RLock()
        self._shard: edge.EdgeShard | None = None
        self._holds = 0
        self._upkeep = Upkeep(folder)

    @property
    def location(self) -> str:
        return str(self._folder)

    def exists(self) -> bool:
        config = self._folder / edge_files.CONFIG
        if config.exists():
            return True
        if not self._folder.parent.exists():
            return False
        with self._held():  # An upkeep may be between its two renames, or have died there.
            self._upkeep.recover()
            return config.exists()

    def create(self, mark: Mark) -> None:
        with self._without_upkeep():
            self._replace(())

    def upsert(self, points: Sequence[Point]) -> None:
        check_points(points, self._embedding.dimension)
        for start in range(0, len(points), _PAGE):
            page = points[start : start + _PAGE]
            self._check_room(len(page))
            operation = edge.UpdateOperation.upsert_points(list(map(edge_wire.to_edge, page)))
            self._update(operation, [point.id for point in page])

    def delete(self, ids: Sequence[str]) -> None:
        if ids:
            self._check_room(0)
            self._update(edge.UpdateOperation.delete_points([native_id(id) for id in ids]), ids)

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        with self._open() as shard:
            answers = [shard.query(edge_wire.request(query)) for query in queries]
        return [[Found(str(hit.id), hit.score, hit.payload or {}) for hit in hits] for hits in answers]

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        records, after = self._records(start and native_id(start))
        return list(map(edge_wire.from_edge, records)), None if after is None else str(after)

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
        """Optimises a copy and swaps it in, if enough has changed. Otherwise the shard stays closed."""
        if not self.exists():
            return
        if not read_tally(self._folder):
            with self._open():  # Which counts its points.
                pass
        if not due(self._folder) and not self._upkeep.folder.exists():
            return
        with self._upkeep.claim() as claim:
            if claim is None:
                return
            self._clear_upkeep()
            try:
                if due(self._folder) and self._room_for_copies():
                    self._optimise_aside(claim)
            except (OSError, RaglineError) as error:
                if self._upkeep.journal.exists():  # Else it was called off.
                    logging.getLogger("ragline").warning(
                        "%s was not optimised, and serves as it is: %s", self._folder, error
                    )
                    with self._held():  # So that not every sync pays for the same failure.
                        if tally := read_tally(self._folder):
                            write_tally(self._folder, tally[0], 0)
            finally:
                self._clear_upkeep()

    def scrub(self) -> None:
        """Deleted points stay in a shard's segments and log, so the others move to a new one."""

        def pages() -> Iterator[list[edge.Point]]:
            start = None
            while True:
                records, start = self._records(start)
                yield edge_wire.copies(records)
                if start is None:
                    return

        with self._without_upkeep():
            self._replace(pages())

    def drop(self) -> None:
        with self._without_upkeep(), self._alone():
            for folder in (self._folder.with_suffix(".new"), self._folder.with_suffix(".old"), self._folder):
                edge_files.remove(folder)

    def close(self) -> None:
        with self._mutex:
            shard, self._shard = self._shard, None
            if shard:
                try:
                    with self._explained():
                        shard.close()
                finally:
                    if not self._holds:
                        self._lock.release()

    def _room_for_copies(self) -> bool:
        """For the copy, and for the segments that the optimiser builds before it deletes the old ones."""
        needed = 3 * edge_files.used_bytes(self._folder) + 2 * _SPARE_BYTES
        if not (enough := shutil.disk_usage(self._folder.parent).free >= needed):
            logging.getLogger("ragline").warning(
                "Optimising the index waits for %d MB of free disk.", needed >> 20
            )
        return enough

    def _optimise_aside(self, claim: int) -> None:
        upkeep = self._upkeep
        logging.getLogger("ragline").info("Optimising the index. Searches go on meanwhile.")
        with self._held():
            since = upkeep.begin()
        edge_files.mirror(self._folder, upkeep.copy)
        with self._held():  # Every write was flushed, so the files of an open shard are whole too.
            edge_files.mirror(self._folder, upkeep.copy, since)
        upkeep.optimise_copy(self._embedding.dimension, claim)
        offset = 0
        for _ in range(_ROUNDS):  # Each leaves less for the last, which keeps everyone waiting.
            offset = self._carry_over(offset)
        with self._held():
            self._carry_over(offset)
            if _points(upkeep.copy) != _points(self._folder):
                raise RaglineError("its copy has another number of points")
            self.close()
            upkeep.swap()

    def _carry_over(self, offset: int) -> int:
        """Brings the journal's points up to date in the copy, from an offset to the one returned."""
        with self._held():
            ids, offset = self._upkeep.noted(offset)
        if ids:
            with self._explained(), closing(edge.EdgeShard.load(str(self._upkeep.copy))) as copy:
                for start in range(0, len(ids), _PAGE):
                    page = ids[start : start + _PAGE]
                    self._check_room(len(page))
                    with self._open() as shard:
                        records = shard.retrieve(list(map(native_id, page)), True, True)
                    copy.update(edge.UpdateOperation.delete_points(list(map(native_id, page))))
                    if records:
                        copy.update(edge.UpdateOperation.upsert_points(edge_wire.copies(records)))
                copy.flush()
                _count(self._upkeep.copy, copy, len(ids))
        return offset

    def _clear_upkeep(self) -> None:
        if self._upkeep.folder.exists():
            with self._held():
                self._upkeep.recover()
                self._upkeep.journal.unlink(missing_ok=True)
            shutil.rmtree(self._upkeep.folder)

    @contextmanager
    def _without_upkeep(self) -> Iterator[None]:
        """Calls off one that is under way, removes its copy, and lets no other begin."""
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self._upkeep.claim(insist=True):
            self._clear_upkeep()
            yield

    def _records(self, start: Any) -> tuple[list[edge.Record], Any]:
        with self._open() as shard:
            return shard.scroll(edge.ScrollRequest(start, _PAGE, with_payload=True, with_vector=True))

    def _replace(self, pages: Iterable[list[edge.Point]]) -> None:
        """Builds the shard aside, so that a crash leaves none or a whole one."""
        aside = self._folder.with_suffix(".new")
        edge_files.remove(aside)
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
            _count(aside, shard, 0)
        edge_files.remove(old := self._folder.with_suffix(".old"))
        with self._alone():
            if self._folder.exists():
                self._folder.rename(old)
            aside.rename(self._folder)
        edge_files.remove(old)

    def _update(self, operation: edge.UpdateOperation, ids: Sequence[str]) -> None:
        with self._open() as shard:
            self._upkeep.note(ids)
            shard.update(operation)
            shard.flush()
            _count(self._folder, shard, len(ids))

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Keeps others out. The lock is ours while we are in here or the shard is open."""
        with self._mutex:
            if not self._holds:
                if self._shard and self._lock.wanted():
                    self.close()
                if not self._shard:
                    self._lock.acquire()
            self._holds += 1
            try:
                yield
            finally:
                self._holds -= 1
                if not self._holds and not self._shard:
                    self._lock.release()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._held():
            self.close()
            yield

    @contextmanager
    def _open(self) -> Iterator[edge.EdgeShard]:
        with self._held(), self._explained():
            if not self._shard:
                if not self.exists():
                    raise Unopenable(
                        f"The index {self._folder} is gone. To restore it from the ledger: ragline sync"
                    )
                self._check_room(0)
                self._shard = edge.EdgeShard.load(str(self._folder))
                threading.Thread(target=self._give_way, args=[self._shard], daemon=True).start()
                if not read_tally(self._folder):
                    _count(self._folder, self._shard, 0)
            yield self._shard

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


def _points(folder: Path) -> int:
    return (read_tally(folder) or (0, 0))[0]


def _count(folder: Path, shard: edge.EdgeShard, changes: int) -> None:
    """In a shard that has no tally, every point counts as a change."""
    points, tally = shard.info().points_count, read_tally(folder)
    write_tally(folder, points, tally[1] + changes if tally else points)
