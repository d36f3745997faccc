"""What a shard's upkeep keeps on disk: when it is due, who does it, and what is written meanwhile."""

import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ragline.pipeline.store.edge import shard_files
from ragline.pipeline.system import children
from ragline.pipeline.system.locks import try_lock
from ragline.schemas.errors import TransientError

LEAST_CHANGES = 10_000
_SHARE = 0.1  # Of the points. A share keeps the upkeep of a growing shard linear.
_TALLY = struct.Struct("<QQ")
_POLL = 0.02
_PATIENCE = 600


def read_tally(shard: Path) -> tuple[int, int] | None:
    """The shard's points, and how many were written or deleted since its last upkeep."""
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
    """A folder beside the shard, with the copy and a journal of the ids written since it was begun.

    Removing the journal calls the upkeep off.
    """

    def __init__(self, shard: Path) -> None:
        self._shard = shard
        self.folder = shard.with_name(shard.name + shard_files.UPKEEP)
        self.copy, self.journal, self._old = (self.folder / name for name in ("copy", "journal", "old"))

    @contextmanager
    def claim(self, insist: bool = False) -> Iterator[int | None]:
        """A lock's handle, which a child can inherit, or None if it is taken. Insisting stops its holder."""
        deadline = time.monotonic() + _PATIENCE
        with open(f"{self.folder}.lock", "ab") as file:
            while not (won := try_lock(file.fileno())) and insist:
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"Another Ragline process has held {file.name} for {_PATIENCE} s. "
                        "Check that it is not suspended, then try again."
                    )
                self.journal.unlink(missing_ok=True)
                time.sleep(_POLL)
            yield file.fileno() if won else None

    def begin(self) -> float:
        """Returns a time before any later change, by the file system's own coarse clock."""
        self.folder.mkdir()
        self.journal.touch()
        return self.journal.stat().st_ctime

    def note(self, ids: Sequence[str]) -> None:
        """Call it under the shard's lock, before the write. A line that a kill cut short has no full stop."""
        with suppress(FileNotFoundError), open(os.open(self.journal, os.O_WRONLY | os.O_APPEND), "w") as file:
            file.write("".join(f"\n{id}." for id in ids))

    def noted(self, start: int) -> tuple[list[str], int]:
        """The ids from an offset on, and the next offset. Call it under the shard's lock."""
        with self.journal.open("rb") as file:
            file.seek(start)
            lines = file.read().decode().split()
            return list({line[:-1] for line in lines if line.endswith(".")}), file.tell()

    def optimise_copy(self, dimension: int, claim: int) -> None:
        """The child shares the claim, so nobody clears the folder while it may still write there."""
        log, program = (
            self.folder / "log",
            ("ragline.pipeline.store.edge.optimiser", str(self.copy), str(dimension)),
        )
        with (
            log.open("wb") as output,
            children.start(*program, stdout=output, stderr=output, pass_fds=[claim]) as child,
        ):
            while child.poll() is None:
                self.journal.stat()  # Raises once it is called off. Leaving closes the child's input.
                time.sleep(_POLL)
        if child.returncode:
            raise ChildProcessError(log.read_text(errors="replace").strip()[-300:] or "it was killed")

    def swap(self) -> None:
        """Call it under the shard's lock, as `recover`."""
        self._shard.rename(self._old)
        self.copy.rename(self._shard)
        shard_files.sync(self._shard.parent)

    def recover(self) -> None:
        """Undoes half a swap."""
        if self._old.exists() and self.copy.exists() and not self._shard.exists():
            self._old.rename(self._shard)
