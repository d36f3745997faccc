"""Optimises a copy of a shard and swaps it in, so that searches and writes go on meanwhile."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from ragline.pipeline.store import native_id
from ragline.pipeline.store.edge import shard_files, wire
from ragline.pipeline.store.edge.shard import PAGE, SPARE_BYTES, Shard, add_changes
from ragline.pipeline.store.edge.upkeep import due, read_tally, write_tally
from ragline.schemas.errors import RaglineError

_ROUNDS = 3
_log = logging.getLogger("ragline")


def optimise(shard: Shard, dimension: int) -> None:
    """Does the shard's upkeep if it is due. Otherwise the shard is not even opened."""
    if not shard.exists() or not (due(shard.folder) or shard.upkeep.folder.exists()):
        return
    with shard.upkeep.claim() as claim:
        if claim is None:
            return
        _clear(shard)
        try:
            if due(shard.folder) and _room_for_copies(shard.folder):
                _optimise(shard, dimension, claim)
        except (OSError, RaglineError) as error:
            if shard.upkeep.journal.exists():  # Without a journal, it was cancelled.
                _log.warning("%s was not optimised, and serves as it is: %s", shard.folder, error)
                with shard.held():  # Resets the tally, so that the next sync does not repeat the failure.
                    if tally := read_tally(shard.folder):
                        write_tally(shard.folder, tally[0], 0)
        finally:
            _clear(shard)


@contextmanager
def cancelled(shard: Shard) -> Iterator[None]:
    """Stops an upkeep that is under way, removes its copy, and lets no other begin."""
    shard.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    with shard.upkeep.claim(insist=True):
        _clear(shard)
        yield


def _room_for_copies(folder: Path) -> bool:
    """Whether the disk has room for the copy, and for new segments beside the copy's old ones."""
    needed = 3 * shard_files.used_bytes(folder) + 2 * SPARE_BYTES
    if not (enough := shutil.disk_usage(folder.parent).free >= needed):
        _log.warning("Optimising the index waits for %d MB of free disk.", needed >> 20)
    return enough


def _optimise(shard: Shard, dimension: int, claim: int) -> None:
    upkeep = shard.upkeep
    _log.info("Optimising the index. Searches go on meanwhile.")
    with shard.held():
        since = upkeep.begin()
    shard_files.mirror(shard.folder, upkeep.copy)
    with shard.held():  # Every write was flushed, so the files of an open shard are whole too.
        shard_files.mirror(shard.folder, upkeep.copy, since)
    upkeep.optimise_copy(dimension, claim)
    offset = 0
    for _ in range(_ROUNDS):  # Each round leaves less for the last one, which blocks other users.
        offset = _carry_over(shard, offset)
    with shard.held():
        _carry_over(shard, offset)
        if _points(upkeep.copy) != _points(shard.folder):
            raise RaglineError("its copy has another number of points")
        shard.close()
        upkeep.swap()


def _carry_over(shard: Shard, offset: int) -> int:
    """Repeats in the copy the writes that the journal lists from `offset` on. Returns the next offset."""
    with shard.held():
        ids, offset = shard.upkeep.noted(offset)
    if ids:
        with shard.explained(), closing(edge.EdgeShard.load(str(shard.upkeep.copy))) as copy:
            for start in range(0, len(ids), PAGE):
                page: list[Any] = list(map(native_id, ids[start : start + PAGE]))
                shard.check_room(len(page))
                with shard.opened() as original:
                    records = original.retrieve(page, True, True)
                copy.update(edge.UpdateOperation.delete_points(page))
                if records:
                    copy.update(edge.UpdateOperation.upsert_points(wire.copies(records)))
            copy.flush()
            add_changes(shard.upkeep.copy, copy, len(ids))
    return offset


def _clear(shard: Shard) -> None:
    """Removes the upkeep's folder, after undoing any interrupted swap."""
    if shard.upkeep.folder.exists():
        with shard.held():
            shard.upkeep.recover()
            shard.upkeep.journal.unlink(missing_ok=True)
        shutil.rmtree(shard.upkeep.folder)


def _points(folder: Path) -> int:
    return (read_tally(folder) or (0, 0))[0]
