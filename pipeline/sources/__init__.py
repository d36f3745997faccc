"""Lists and reads the documents of a source.

Each built-in kind of source is a SourceReader, named in registry.py. A user's plugin is a Connector
(connector.py), a smaller interface that an adapter turns into a SourceReader.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ragline.pipeline.sources.rules import LeftOut, is_sidecar, why_left_out
from ragline.schemas.config import SourceSettings


class Entry(NamedTuple):
    """One listed file."""

    size: int
    listing_key: str | None  # Changes when the bytes do. If None, the file is read and hashed at every sync.


@dataclass
class Listing:
    """What a source holds now, by path."""

    files: dict[str, Entry] = field(default_factory=dict)
    sidecars: dict[str, Entry] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason for each path that is left out.
    # The cause for each path that could not be listed; "" is the whole source. Nothing under it is deleted.
    unlisted: dict[str, str] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)  # Other paths that an unlisted file may be indexed under.
    folders: list[str] = field(default_factory=list)  # Only of sources in which a folder can be empty.
    private: list[str] = field(default_factory=list)  # The files that only their owner can read.
    missing: bool = False  # The source's own folder, prefix or pages do not exist.
    partial: bool = False  # Only the files that were asked for, and their sidecars, are sure to be listed.
    certain: bool = False  # A file that is not listed was removed on purpose, so the brake does not apply.

    @property
    def excluded(self) -> list[str]:
        """The files and folders that the source's `include` and `exclude` leave out."""
        return [path for path, reason in self.skipped.items() if reason is LeftOut.EXCLUDED]

    def add(self, settings: SourceSettings, path: str, entry: Entry) -> None:
        """Adds a file as a document, a sidecar or a skipped path, according to the source's rules."""
        if left_out := why_left_out(settings, path):
            self.skipped.update([left_out])
        else:
            (self.sidecars if is_sidecar(path) else self.files)[path] = entry


class SourceReader(Protocol):
    """Reads one source. A process has one object for each source, which several threads share."""

    def list(self, paths: Collection[str] = ()) -> Listing:
        """Lists the source, or with `paths` at least those. It reports a failure in `unlisted`."""

    def read(self, path: str, limit: int) -> bytes:
        """Returns at most `limit` bytes of a file. Raises OSError, with no secret in its text."""

    def has(self, path: str) -> bool:
        """Whether a sidecar that was not in the listing has appeared since."""
        return False

    def listing_key_of(self, path: str, data: bytes) -> str:
        """Returns the listing key of bytes just read, to show whether the file changed after it was listed.

        It may be empty if a file never gets an earlier key back, even when an edit is reverted.
        """
        return ""
