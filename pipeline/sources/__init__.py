"""Lists and reads the documents of a source."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ragline.pipeline.sources.rules import is_sidecar, why_left_out
from ragline.schemas.config import SourceSettings


class Entry(NamedTuple):
    size: int
    listing_key: str | None  # Changes when the bytes do. None: not to be trusted, so the file is hashed.


@dataclass
class Listing:
    files: dict[str, Entry] = field(default_factory=dict)
    sidecars: dict[str, Entry] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # Path and reason.
    unlisted: dict[str, str] = field(default_factory=dict)  # Path ("" for all) and cause. Nothing there goes.
    kept: set[str] = field(default_factory=set)  # Other paths that an unlisted file may be indexed under.
    folders: list[str] = field(default_factory=list)  # Where a folder can be there with nothing in it.
    private: list[str] = field(default_factory=list)  # The files that only their owner can read.
    missing: bool = False
    partial: bool = False  # Only the files that were asked for, and their sidecars, are sure to be in it.
    certain: bool = False  # What is not in it was removed on purpose, so there is nothing to brake.

    @property
    def excluded(self) -> list[str]:
        """The files and folders that the source's `include` and `exclude` leave out."""
        return [path for path, reason in self.skipped.items() if reason == "excluded"]

    def add(self, settings: SourceSettings, path: str, entry: Entry) -> None:
        """Enters one file of a flat listing, as the rules say."""
        if left_out := why_left_out(settings, path):
            place, reason = left_out
            self.skipped[place] = reason
        else:
            (self.sidecars if is_sidecar(path) else self.files)[path] = entry


class Connector(Protocol):
    """The place behind a source. One object serves a process, from several threads."""

    def list(self, paths: Collection[str] = ()) -> Listing:
        """With `paths`, it may list only as much as they need. A failure goes into `unlisted`."""

    def has(self, path: str) -> bool:
        """Whether a sidecar that the listing lacked has appeared since."""

    def listing_key_of(self, path: str, data: bytes) -> str:
        """The stamp that goes with bytes just read. Empty where a stamp never comes back after a change."""

    def read(self, path: str, limit: int) -> bytes:
        """At most `limit` bytes. Raises OSError, with no secret in its text."""
