"""Shares one shard between threads and processes, although Edge admits only one at a time."""

import errno
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import qdrant_edge as edge

from ragline.pipeline.store.edge import shard_files
from ragline.pipeline.system.locks import FairLock, held_too_long
from ragline.schemas.errors import CollectionLost, TransientError

PAGE = 500
SPARE_BYTES = 64 * 2**20
_BYTES_A_POINT = 50_000


class Shard:
    """A shard's lock and Edge handle. It stays open between calls, until another process waits for it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._config_path = folder / shard_files.CONFIG
        self._lock = FairLock(folder)
        self._mutex = threading.RLock()
        self._open: edge.EdgeShard | None = None
        self._config: BinaryIO | None = None  # Kept open, so that `_deleted` can trust its inode number.
        self._holds = 0  # The depth of nested `held` blocks.

    def exists(self) -> bool:
        if self._config_path.exists():
            return True
        if not self.folder.parent.exists():
            return False
        with self.held():  # An upkeep may be between its two renames, or have died there.
            shard_files.recover(self.folder)
            return self._config_path.exists()

    @contextmanager
    def held(self, patience: float | None = None) -> Iterator[None]:
        """Excludes other threads and processes. The file lock is kept afterwards if the shard is open."""
        deadline = None if patience is None else time.monotonic() + patience
        if not self._mutex.acquire(timeout=-1 if patience is None else patience):
            raise held_too_long(self._lock.path)  # Another of our threads is waiting for the file lock.
        try:
            if not self._holds:
                if self._open and (self._lock.wanted() or self._deleted()):
                    self.close()
                if not self._open:
                    self._lock.acquire(deadline)
            self._holds += 1
            try:
                yield
            finally:
                self._holds -= 1
                if not self._holds and not self._open:
                    self._lock.release()
        finally:
            self._mutex.release()

    @contextmanager
    def opened(self, patience: float | None = None) -> Iterator[edge.EdgeShard]:
        """Holds the shard and yields Edge's handle. `patience` is the most seconds to wait for it."""
        with self.held(patience), self.explained():
            if not self._open:
                if not self.exists():
                    raise CollectionLost(
                        f"The index {self.folder} is gone. To restore it from the ledger: ragline sync"
                    )
                if self._free() < SPARE_BYTES and not shard_files.can_be_mapped(self.folder):
                    raise self._full(SPARE_BYTES)
                self._open = edge.EdgeShard.load(str(self.folder))
                self._config = self._config_path.open("rb")
                threading.Thread(target=self._give_way, args=[self._open], daemon=True).start()
            yield self._open

    def close(self) -> None:
        with self._mutex:
            shard, self._open = self._open, None
            if shard:
                try:
                    # Edge fails to flush a shard that was deleted, which no longer matters.
                    with suppress(CollectionLost) if self._deleted() else nullcontext(), self.explained():
                        shard.close()
                finally:
                    if self._config:
                        self._config.close()
                    self._config = None
                    if not self._holds:
                        self._lock.release()

    def check_room(self, points: int) -> None:
        """Raises if the disk is nearly full: a write to Edge's memory-mapped files would cause SIGBUS."""
        if self._free() < (needed := SPARE_BYTES + points * _BYTES_A_POINT):
            raise self._full(needed)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns Edge's errors into Ragline's."""
        try:
            yield
        except BaseException as error:
            # Edge raises bare Exception, and a panic is a BaseException that cannot be imported.
            if type(error) is not Exception and type(error).__name__ != "PanicException":
                raise
            if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
                raise self._full(SPARE_BYTES) from error
            raise CollectionLost(
                f"Qdrant failed in {self.folder}: {error}. The ledger is whole. "
                "To restore the index from it, without embedding anything: ragline reconcile"
            ) from error

    def _free(self) -> int:
        return shutil.disk_usage(self.folder.parent).free

    def _full(self, needed: int) -> TransientError:
        return TransientError(
            f"The disk of {self.folder.parent} is full: {self._free() >> 20} MB free, {needed >> 20} MB "
            "needed. What was indexed stays. Make room and run the command again."
        )

    def _deleted(self) -> bool:
        """Whether the open shard was deleted or replaced on disk. Edge would go on serving from memory."""
        try:
            found = self._config_path.stat()
        except FileNotFoundError:
            return True
        return not (self._config and os.path.samestat(found, os.fstat(self._config.fileno())))

    def _give_way(self, shard: edge.EdgeShard) -> None:
        """A background thread that closes the idle shard when another process waits for it."""
        while self._open is shard:
            time.sleep(0.02)
            with self._mutex:
                if self._open is shard and self._lock.wanted():
                    self.close()


def copy_records(records: list[edge.Record], target: edge.EdgeShard) -> None:
    if points := [edge.Point(record.id, record.vector or {}, record.payload) for record in records]:
        target.update(edge.UpdateOperation.upsert_points(points))


def commit(folder: Path, shard: edge.EdgeShard, changes: int) -> None:
    """Flushes the shard and adds to its tally. If a crash has lost that, every point counts as a change."""
    shard.flush()
    points, tally = shard.info().points_count, shard_files.read_tally(folder)
    shard_files.write_tally(folder, points, tally[1] + changes if tally else points)
