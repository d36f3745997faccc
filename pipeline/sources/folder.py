"""A folder on this machine."""

import os
import stat
import time
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.rules import is_sidecar, misnamed_sidecar_of, skip_reason
from ragline.schemas.config import SourceSettings

# The times of a file that changed this recently are not trusted: it can change again within one tick of the
# file system's clock, and some tick every two seconds.
_SETTLED_NS = 2_000_000_000


class Folder(SourceReader):
    """`own` has Ragline's config and state, which are never listed."""

    def __init__(self, settings: SourceSettings, own: Sequence[Path]) -> None:
        self._settings = settings
        self._root = settings.url
        self._own = {str(path.resolve()) for path in own}

    def list(self, paths: Collection[str] = ()) -> Listing:
        listing, now, folders = Listing(partial=bool(paths)), time.time_ns(), [""]
        wanted = {*paths, *(str(folder) for path in paths for folder in PurePosixPath(path).parents)}
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(os.path.join(self._root, folder)) as found:
                    items = sorted(found, key=lambda item: item.name)
            except OSError as error:
                if not folder and isinstance(error, FileNotFoundError):
                    listing.missing = True
                else:
                    listing.unlisted[folder] = error.strerror or str(error)
                continue
            listing.folders.append(folder)
            for item in items:
                path = f"{folder}/{item.name}" if folder else item.name
                if paths and path not in wanted and not (is_sidecar(path) or misnamed_sidecar_of(path)):
                    continue
                if item.path not in self._own and self._visit(listing, item, path, now):
                    folders.append(path)
        return listing

    def has(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self._root, path))

    def read(self, path: str, limit: int) -> bytes:
        file = os.path.join(self._root, path)
        if not is_sidecar(path) and os.path.realpath(file) != file:
            raise OSError("it has become a link")
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            return stream.read(min(limit, os.fstat(stream.fileno()).st_size + 2**16))

    def _visit(self, listing: Listing, item: os.DirEntry[str], path: str, now: int) -> bool:
        """Adds one item to the listing. Returns whether it is a folder to go into."""
        shown = path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
        sidecar = is_sidecar(path) and not item.name.startswith(".")
        try:
            folder = item.is_dir(follow_symlinks=False)
            if not sidecar and (reason := skip_reason(self._settings, path, folder)):
                listing.skipped[shown] = reason
                return False
            if shown != path:
                listing.unlisted[shown] = "its name is not UTF-8; rename it"
                return False
            if folder and not sidecar:
                return True
            status = item.stat(follow_symlinks=sidecar)
        except OSError as error:
            if sidecar:  # Listed all the same: reading it will fail too, which hides its document.
                listing.sidecars[path] = Entry(0, None)
            elif not isinstance(error, FileNotFoundError):
                listing.unlisted[path] = error.strerror or str(error)
            return False
        if sidecar or stat.S_ISREG(status.st_mode):
            fresh = now - status.st_ctime_ns < _SETTLED_NS or abs(now - status.st_mtime_ns) < _SETTLED_NS
            listing_key = None if fresh else f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            (listing.sidecars if sidecar else listing.files)[path] = Entry(status.st_size, listing_key)
            if not sidecar and not status.st_mode & (stat.S_IRGRP | stat.S_IROTH):
                listing.private.append(path)
        elif not stat.S_ISLNK(status.st_mode):
            listing.skipped[path] = "not a regular file"
        elif Path(os.path.realpath(item.path)).is_relative_to(self._root):
            # Under the link's name, the file would escape its own rules and sidecar.
            listing.skipped[path] = "link to a place that is in the source under its own name"
        else:
            listing.skipped[path] = "link out of the source"
        return False
