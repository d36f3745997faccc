"""Lists, copies and removes shard folders without opening them in Edge. Most of their files are sparse."""

import errno
import mmap
import os
import shutil
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ragline.schemas.ledger import OwnerMark

CONFIG = "edge_config.json"
UPKEEP = ".upkeep"  # The suffix of the folder in which a shard's copy is optimised.
_TALLY = struct.Struct("<QQ")
_BLOCK = 2**20
_MADV_POPULATE_READ = 22  # Linux 5.14 or later.


def shards(parent: Path) -> list[Path]:
    return [file.parent for file in parent.glob(f"*/{CONFIG}")]


def alias_of(shard: Path) -> str:
    """The alias in a shard's name, which is `ALIAS-GENERATION`."""
    return shard.name.rsplit("-", 1)[0]


def read_mark(shard: Path) -> OwnerMark | None:
    """The mark of the ledger that last wrote to any generation of this alias, if there is one."""
    try:
        ledger, commit = mark_file(shard).read_text().split()
        return OwnerMark(ledger, int(commit))
    except (FileNotFoundError, ValueError):
        return None


def mark_file(shard: Path) -> Path:
    return shard.with_name(f"{alias_of(shard)}.mark")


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


def upkeep_folder(shard: Path) -> Path:
    return shard.with_name(shard.name + UPKEEP)


def recover(shard: Path) -> None:
    """Puts the shard back if a crash interrupted an upkeep's swap. Call it under the shard's lock."""
    old, copy = upkeep_folder(shard) / "old", upkeep_folder(shard) / "copy"
    if old.exists() and copy.exists() and not shard.exists():
        old.rename(shard)


def remove(folder: Path) -> None:
    if folder.exists():
        (folder / CONFIG).unlink(missing_ok=True)  # First, so that a half-removed shard counts as gone.
        shutil.rmtree(folder)


def remove_others(parent: Path, names: Collection[str]) -> None:
    """Removes all shards but these, and the copies that their upkeep has left."""
    for folder in [*shards(parent), *parent.glob(f"*{UPKEEP}")]:
        if folder.name.removesuffix(UPKEEP) not in names:
            shutil.rmtree(folder)


def used_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def can_be_mapped(folder: Path) -> bool:
    """Whether Edge can open the shard on a full disk without being killed by SIGBUS.

    Edge reads all vectors and payload indexes when it opens a shard, and on tmpfs reading a hole takes room.
    """
    patterns = ("segments/*/vector_storage*/vectors/*.mmap", "segments/*/payload_index/*/*.dat")
    for path in (found for pattern in patterns for found in folder.glob(pattern) if found.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            try:
                mapped.madvise(_MADV_POPULATE_READ)
            except OSError as error:
                return error.errno != errno.EFAULT  # Any other error comes from a system without this call.
    return True


def mirror(source: Path, target: Path, since: float = 0) -> None:
    """Copies the files that are new or changed after `since`. The copy is exact only if nobody writes."""
    target.mkdir(exist_ok=True)
    names = set(os.listdir(source))
    for gone in [path for path in target.iterdir() if path.name not in names]:
        shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    for name in names:
        old, new = source / name, target / name
        with suppress(FileNotFoundError):
            if old.is_dir():
                mirror(old, new, since)
            # The write-ahead log (open-*) is always copied: it is memory-mapped, so its times may lag, and
            # an outdated copy would repeat operation numbers.
            elif not new.exists() or name.startswith("open-") or old.stat().st_ctime >= since:
                _copy(old, new)


def sync(*paths: Path) -> None:
    """Makes these files and folders durable."""
    for path in paths:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _copy(source: Path, target: Path) -> None:
    """Copies a file, and leaves holes where it has holes or blocks of zeros."""
    with source.open("rb", buffering=0) as old, target.open("wb") as new:
        size, at = os.fstat(old.fileno()).st_size, 0
        while at < size:
            try:
                at = old.seek(at, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:  # ENXIO means that only a hole is left.
                    raise
                break
            end = old.seek(at, os.SEEK_HOLE)
            if not (block := os.pread(old.fileno(), min(end - at, _BLOCK), at)):
                break
            if block != bytes(len(block)):
                new.seek(at)
                new.write(block)
            at += len(block)
        new.truncate(size)
