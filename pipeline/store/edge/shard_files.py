"""A shard's folder as plain files, most of which are sparse."""

import errno
import mmap
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ragline.schemas.ledger import OwnerMark

CONFIG = "edge_config.json"
UPKEEP = ".upkeep"  # Added to a shard's name, the folder of its upkeep.
_BLOCK = 2**20
_MADV_POPULATE_READ = 22  # Linux 5.14 or later.


def shards(parent: Path) -> list[Path]:
    return [file.parent for file in parent.glob(f"*/{CONFIG}")]


def alias_of(shard: Path) -> str:
    """A shard's name is the alias and the number of its generation."""
    return shard.name.rsplit("-", 1)[0]


def read_mark(shard: Path) -> OwnerMark | None:
    """Which ledger last wrote to any generation of this alias. Older releases left no mark."""
    try:
        ledger, commit = mark_file(shard).read_text().split()
        return OwnerMark(ledger, int(commit))
    except (FileNotFoundError, ValueError):
        return None


def write_mark(shard: Path, mark: OwnerMark) -> None:
    """Call it under the ledger's write lock. The mark of one ledger never goes back."""
    old = read_mark(shard)
    if not old or old.ledger != mark.ledger or old.commit < mark.commit:
        draft = mark_file(shard).with_suffix(".draft")
        draft.write_text(f"{mark.ledger} {mark.commit}\n")
        draft.replace(mark_file(shard))


def mark_file(shard: Path) -> Path:
    return shard.with_name(f"{alias_of(shard)}.mark")


def remove(folder: Path) -> None:
    (folder / CONFIG).unlink(missing_ok=True)  # From here on, it does not exist.
    if folder.exists():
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
    """Edge reads its vectors and payload indexes whole when it opens a shard.

    On tmpfs, reading a hole takes room. If there is none, this reports what would kill Edge with SIGBUS.
    """
    patterns = ("segments/*/vector_storage*/vectors/*.mmap", "segments/*/payload_index/*/*.dat")
    for path in (it for pattern in patterns for it in folder.glob(pattern) if it.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            try:
                mapped.madvise(_MADV_POPULATE_READ)
            except OSError as error:
                return error.errno != errno.EFAULT  # Any other error comes from a system without this call.
    return True


def mirror(source: Path, target: Path, since: float = 0) -> None:
    """Copies the files that the target lacks or that changed since then. Exact only if nobody writes."""
    target.mkdir(exist_ok=True)
    names = set(os.listdir(source))
    for gone in [path for path in target.iterdir() if path.name not in names]:
        shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    for name in names:
        old, new = source / name, target / name
        with suppress(FileNotFoundError):
            if old.is_dir():
                mirror(old, new, since)
            # The log is mapped, so its times may lag, and a short one would repeat operation numbers.
            elif not new.exists() or name.startswith("open-") or old.stat().st_ctime >= since:
                _copy(old, new)


def make_durable(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _copy(source: Path, target: Path) -> None:
    """Leaves holes where the source has holes or blocks of zeros."""
    with source.open("rb", buffering=0) as old, target.open("wb") as new:
        size, at = os.fstat(old.fileno()).st_size, 0
        while at < size:
            try:
                at = old.seek(at, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:  # Which means that only a hole is left.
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
