"""A shard's upkeep, which builds its HNSW graphs and drops deleted points.

It optimises a copy and swaps that in, so that searches and writes go on meanwhile. A tally of changes says
when upkeep is due, a lock says who does it, and a journal lists the ids written since the copying began.
"""

import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from ragline.pipeline.store import native_id
from ragline.pipeline.store.edge import shard_files
from ragline.pipeline.store.edge.shard import PAGE, SPARE_BYTES, Shard, commit, copy_records
from ragline.pipeline.system import children, locks
from ragline.schemas.errors import RaglineError
from ragline.schemas.payload import DENSE

LEAST_CHANGES = 10_000
_SHARE = 0.1  # This share of the points must change too, which keeps the total work linear as a shard grows.
_EXACT_POINTS = 20_000  # Where a filter leaves no more points in a segment, Qdrant compares them all.
_ROUNDS = 3
_POLL = 0.02
_PATIENCE = 600
_log = logging.getLogger("ragline")


def due(shard: Path) -> bool:
    points, changes = shard_files.read_tally(shard) or (0, 0)
    return changes >= max(LEAST_CHANGES, points * _SHARE)


class Upkeep:
    """The copy and the journal are in a folder beside the shard. Removing the journal cancels the upkeep."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.folder = shard_files.upkeep_folder(shard.folder)
        self.copy, self._journal = self.folder / "copy", self.folder / "journal"

    def run(self, dimension: int) -> None:
        """Does the upkeep if it is due. Otherwise the shard is not even opened."""
        shard = self._shard
        if not shard.exists() or not (due(shard.folder) or self.folder.exists()):
            return
        with self.claim() as claim:
            if claim is None:
                return
            self._clear()
            try:
                if due(shard.folder) and _room_for_copies(shard.folder):
                    self._optimise(dimension, claim)
            except (OSError, RaglineError) as error:
                if self._journal.exists():  # Without a journal, it was cancelled.
                    _log.warning("%s was not optimised, and serves as it is: %s", shard.folder, error)
                    with shard.held():  # Resets the tally, so that the next sync does not repeat the failure.
                        if tally := shard_files.read_tally(shard.folder):
                            shard_files.write_tally(shard.folder, tally[0], 0)
            finally:
                self._clear()

    @contextmanager
    def cancelled(self) -> Iterator[None]:
        """Stops an upkeep that is under way, removes its copy, and lets no other begin."""
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with self.claim() as claim:
                if claim is not None:
                    self._clear()
                    yield
                    return
            self._journal.unlink(missing_ok=True)
            time.sleep(_POLL)
        raise locks.held_too_long(f"{self.folder}.lock")

    @contextmanager
    def claim(self) -> Iterator[int | None]:
        """Takes the upkeep's lock and yields its descriptor, or None if another holder has it."""
        with open(f"{self.folder}.lock", "ab") as file:
            yield file.fileno() if locks.try_lock(file.fileno()) else None

    def note(self, ids: Sequence[str]) -> None:
        """Adds ids to the journal, if there is one. Call it under the shard's lock, before the write."""
        flags = os.O_WRONLY | os.O_APPEND
        with suppress(FileNotFoundError), open(os.open(self._journal, flags), "w") as file:
            file.write("".join(f"\n{id}." for id in ids))  # The full stop shows that the id is complete.

    def _optimise(self, dimension: int, claim: int) -> None:
        shard = self._shard
        _log.info("Optimising the index. Searches go on meanwhile.")
        with shard.held():
            self.folder.mkdir()
            self._journal.touch()
            since = self._journal.stat().st_ctime  # By the file system's coarse clock, as the shard's files.
        shard_files.mirror(shard.folder, self.copy)
        with shard.held():  # Every write was flushed, so the files of an open shard are whole too.
            shard_files.mirror(shard.folder, self.copy, since)
        self._optimise_copy(dimension, claim)
        offset = 0
        for _ in range(_ROUNDS):  # Each round leaves less for the last one, which blocks other users.
            offset = self._carry_over(offset)
        with shard.held():
            self._carry_over(offset)
            copied, kept = (shard_files.read_tally(folder) or (0, 0) for folder in (self.copy, shard.folder))
            if copied[0] != kept[0]:
                raise RaglineError("its copy has another number of points")
            shard.close()
            shard.folder.rename(self.folder / "old")
            self.copy.rename(shard.folder)
            shard_files.sync(shard.folder.parent)

    def _optimise_copy(self, dimension: int, claim: int) -> None:
        """Runs `_child`. It inherits the lock, so that nobody clears the folder while it writes."""
        log, program = self.folder / "log", (__name__, str(self.copy), str(dimension))
        with (
            log.open("wb") as output,
            children.start(*program, stdout=output, stderr=output, pass_fds=[claim]) as child,
        ):
            while child.poll() is None:
                self._journal.stat()  # Raises if the upkeep was cancelled. Leaving the block ends the child.
                time.sleep(_POLL)
        if child.returncode:
            raise ChildProcessError(log.read_text(errors="replace").strip()[-300:] or "it was killed")

    def _carry_over(self, offset: int) -> int:
        """Repeats in the copy the writes that the journal lists from `offset` on. Returns the next offset."""
        with self._shard.held(), self._journal.open("rb") as file:
            file.seek(offset)
            noted = file.read()
        ids: list[Any] = list({native_id(line[:-1]) for line in noted.decode().split() if line[-1] == "."})
        if ids:
            with self._shard.explained(), closing(edge.EdgeShard.load(str(self.copy))) as copy:
                for page in (ids[start : start + PAGE] for start in range(0, len(ids), PAGE)):
                    self._shard.check_room(len(page))
                    with self._shard.opened() as original:
                        records = original.retrieve(page, True, True)
                    copy.update(edge.UpdateOperation.delete_points(page))
                    copy_records(records, copy)
                commit(self.copy, copy, len(ids))
        return offset + len(noted)

    def _clear(self) -> None:
        """Removes the upkeep's folder, after undoing any interrupted swap."""
        if self.folder.exists():
            with self._shard.held():
                shard_files.recover(self._shard.folder)
                self._journal.unlink(missing_ok=True)
            shutil.rmtree(self.folder)


def _room_for_copies(folder: Path) -> bool:
    """Whether the disk has room for the copy, and for new segments beside the copy's old ones."""
    needed = 3 * shard_files.used_bytes(folder) + 2 * SPARE_BYTES
    if not (enough := shutil.disk_usage(folder.parent).free >= needed):
        _log.warning("Optimising the index waits for %d MB of free disk.", needed >> 20)
    return enough


def optimise_in_place(folder: Path, dimension: int) -> None:
    exact_kilobytes = _EXACT_POINTS * dimension * 4 // 1024
    graph = edge.HnswIndexConfig(m=16, ef_construct=32, full_scan_threshold=exact_kilobytes, payload_m=0)
    # The caller has decided that upkeep is due, so a segment of any size is indexed.
    optimisers = edge.EdgeOptimizersConfig(
        deleted_threshold=0.1, vacuum_min_vector_number=100, default_segment_number=4, indexing_threshold=1
    )
    vectors = {DENSE: edge.EdgeVectorParams(dimension, edge.Distance.Cosine)}
    config = edge.EdgeConfig(vectors=vectors, hnsw_config=graph, optimizers=optimisers)
    with closing(edge.EdgeShard.load(str(folder), config)) as shard:
        shard.optimize()
        shard.flush()
        shard_files.write_tally(folder, shard.info().points_count, 0)
    shard_files.sync(*folder.rglob("*"), folder)


def _child(folder: str, dimension: str) -> None:
    """Edge holds the GIL while it optimises, so a forked worker does that while this follows the parent."""
    if not (worker := os.fork()):
        optimise_in_place(Path(folder), int(dimension))
        return

    def stop_worker() -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children.follow_parent(stop_worker)
    os._exit(bool(os.waitpid(worker, 0)[1]))


if __name__ == "__main__":
    _child(*sys.argv[1:])
