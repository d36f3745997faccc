"""The files of a shard's upkeep, which builds its HNSW graphs and drops deleted points (see background.py).

A tally of changes says when upkeep is due, a lock says who does it, and a journal lists concurrent writes.
"""

import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ragline.pipeline.store.edge import shard_files
from ragline.pipeline.system import children
from ragline.pipeline.system.locks import try_lock
from ragline.pipeline.system.retries import Backoff, every
from ragline.schemas.errors import TransientError

LEAST_CHANGES = 10_000
_SHARE = 0.1  # This share of the points must change too, which keeps the total work linear as a shard grows.
_TALLY = struct.Struct("<QQ")
_POLL = 0.02
_PATIENCE = 600


def read_tally(shard: Path) -> tuple[int, int] | None:
    """The number of points in the shard, and how many were written or deleted since its last upkeep."""
    try:
        return _TALLY.unpack((shard / "ragline_tally").read_bytes())
    except (FileNotFoundError, struct.error):
        return None


def write_tally(shard: Path, points: int, changes: int) -> None:
    with open(os.open(shard / "ragline_tally", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(_TALLY.pack(points, changes))
        file.truncate()


def due(shard: Path) -> bool:
    points, changes = read_tally(shard) or (0, 0)
    return changes >= max(LEAST_CHANGES, points * _SHARE)


class Upkeep:
    """A folder beside the shard, with its copy and a journal of the ids written since the copying began.

    Removing the journal cancels the upkeep.
    """

    def __init__(self, shard: Path) -> None:
        self._shard = shard
        self.folder = shard.with_name(shard.name + shard_files.UPKEEP)
        self.copy, self.journal, self._old = (self.folder / name for name in ("copy", "journal", "old"))

    @contextmanager
    def claim(self, insist: bool = False) -> Iterator[int | None]:
        """Takes the upkeep's lock and yields its descriptor, which a child can inherit.

        If the lock is taken, this yields None, or with `insist` cancels that upkeep and waits.
        """
        backoff = Backoff(every(_POLL, _PATIENCE))
        with open(f"{self.folder}.lock", "ab") as file:
            while not (won := try_lock(file.fileno())) and insist:
                self.journal.unlink(missing_ok=True)
                if not backoff.wait():
                    raise TransientError(
                        f"Another Ragline process has held {file.name} for {_PATIENCE} s. "
                        "Check that it is not suspended, then try again."
                    )
            yield file.fileno() if won else None

    def begin(self) -> float:
        """Starts the journal. Returns the time by the file system's coarse clock, to compare files with."""
        self.folder.mkdir()
        self.journal.touch()
        return self.journal.stat().st_ctime

    def note(self, ids: Sequence[str]) -> None:
        """Adds ids to the journal, if there is one. Call it under the shard's lock, before the write."""
        with suppress(FileNotFoundError), open(os.open(self.journal, os.O_WRONLY | os.O_APPEND), "w") as file:
            file.write("".join(f"\n{id}." for id in ids))  # The full stop shows that the id is complete.

    def noted(self, start: int) -> tuple[list[str], int]:
        """The journal's ids from an offset on, and the next offset. Call it under the shard's lock."""
        with self.journal.open("rb") as file:
            file.seek(start)
            lines = file.read().decode().split()
            return list({line[:-1] for line in lines if line.endswith(".")}), file.tell()

    def optimise_copy(self, dimension: int, claim: int) -> None:
        """Runs the optimiser. The child inherits the lock, so nobody clears the folder while it writes."""
        log = self.folder / "log"
        program = ("ragline.pipeline.store.edge.optimiser", str(self.copy), str(dimension))
        with (
            log.open("wb") as output,
            children.start(*program, stdout=output, stderr=output, pass_fds=[claim]) as child,
        ):
            while child.poll() is None:
                self.journal.stat()  # Raises if the upkeep was cancelled. Leaving the block ends the child.
                time.sleep(_POLL)
        if child.returncode:
            raise ChildProcessError(log.read_text(errors="replace").strip()[-300:] or "it was killed")

    def swap(self) -> None:
        """Replaces the shard with its copy. Call it under the shard's lock."""
        self._shard.rename(self._old)
        self.copy.rename(self._shard)
        shard_files.sync(self._shard.parent)

    def recover(self) -> None:
        """Puts the shard back if a crash interrupted `swap`. Call it under the shard's lock."""
        if self._old.exists() and self.copy.exists() and not self._shard.exists():
            self._old.rename(self._shard)
