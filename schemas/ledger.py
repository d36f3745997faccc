"""The ledger's rows. They are dataclasses, which are faster than models when a sync handles a great many."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ragline.schemas.access import Hold, Labels, Metadata, OwnList
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError, storable
from ragline.schemas.recipe import Recipe
from ragline.schemas.settings import Parser

PURGED = "purged"  # The audit trail's action for a purge.
GenerationState = Literal["building", "live", "retained", "dropped"]
State = Literal["indexed", "skipped", "failed", "deleted"]
SkipKind = Literal["purged", "unsupported", "other"]  # Code decides by this, and never by a skip's reason.


def document_id(source: str, path: str) -> str:
    return str(uuid.UUID(digest(source, path)))


def steps_key(steps: Sequence[tuple[str, str]]) -> str:
    """A hash of a list of enrichment steps, given as names and versions. Empty if there are none."""
    return digest(steps)[:16] if steps else ""


def steps_name(steps: Sequence[tuple[str, str]], metadata: Metadata) -> str:
    """The part of a parse key that says which steps made the text, and what metadata they saw."""
    return f"steps-{steps_key(steps)}-{digest(metadata)[:16]}" if steps else ""


def steps_key_of(parse_key: str) -> str:
    return parse_key.partition("/steps-")[2][:16]


def same_steps(placed: str | None, current: str) -> bool:
    """Compares a placement's parse key with its row's. If other steps made it, its text may not be shown."""
    return steps_key_of(placed or current) == steps_key_of(current)


def shown_metadata(parse_key: str, labels: Labels, document: Document) -> Metadata:
    """The metadata that readers see. Steps have had all of it, so after them only the document's counts."""
    return document.metadata if steps_key_of(parse_key) else document.metadata | labels.metadata


def failure_key(reason: str | None, attempt: str | None) -> str:
    """Identifies a failure for its acknowledgement: by the bytes and the reason, whatever the settings."""
    return digest(reason, (attempt or "").partition("|")[0])


@dataclass(frozen=True, slots=True)
class DocumentRow:
    """A document in the ledger. `state` is how the last try ended; a failed one may still be searchable."""

    id: str
    source: str
    path: str
    revision: int = 0  # Rises with every commit of the row. 0 means that it is not in the ledger yet.
    state: State = "deleted"
    stage: str | None = None  # The stage in which it failed.
    reason: str | None = None  # Why it failed or was skipped, for a person to read.
    retryable: bool = False  # The next sync tries the failed document again.
    skip_kind: SkipKind | None = None
    listing_key: str | None = None  # A sync does not read the file while its listing and rules give this key.
    attempt: str | None = None  # Hashes of the bytes and settings with which it failed or was skipped.
    sidecar: str | None = None  # The path of its sidecar.
    size: int = 0
    content_hash: str = ""
    text_hash: str = ""  # The version rises when this changes.
    parse_key: str = ""  # The cache key of its text, after the last stage before chunking.
    parser: Parser = "auto"
    ocr: str | None = None  # As in Document.
    warnings: str | None = None
    version: int = 0
    labels: Labels | None = None  # None means that the document must not be in the index.
    own_list: OwnList | None = None  # The access list that the file stated when it was last read.
    hold: Hold | None = None  # It is already applied to `labels`.
    sketch: bytes | None = None  # A sample of its text's hashes, by which copies are found.
    acknowledged: str | None = None  # The `failure_key` of a failure that a person has accepted.
    created_at: float = 0.0
    updated_at: float = 0.0

    @classmethod
    def new(cls, source: str, path: str) -> "DocumentRow":
        return cls(document_id(source, path), source, path)

    @property
    def name(self) -> str:
        return f"{self.source}/{self.path}"

    @property
    def points_key(self) -> str | None:
        """A hash that changes whenever the document's points must be written again."""
        return digest(self.parse_key, self.version, self.labels) if self.labels else None

    def deleted(self) -> "DocumentRow":
        row = replace(self._withdrawn(), state="deleted", reason=None, skip_kind=None, acknowledged=None)
        return replace(row, listing_key=None, attempt=None, own_list=None, hold=None)

    def skipped(self, reason: str, kind: SkipKind = "other") -> "DocumentRow":
        reason = storable(reason) or "no reason was given"  # A user's plugin may have written it.
        return replace(self._withdrawn(), state="skipped", reason=reason, skip_kind=kind)

    def purged(self) -> "DocumentRow":
        """The row after a purge, which keeps only the paths of the file and its sidecar."""
        return DocumentRow(self.id, self.source, self.path, sidecar=self.sidecar).skipped("purged", "purged")

    def narrowed(self, labels: Labels) -> "DocumentRow":
        return replace(self, labels=self.labels.narrowed(labels)) if self.labels else self

    def failed(self, error: DocumentError, labels: Labels) -> "DocumentRow":
        """The row after a failed update. Its last version stays, for the readers whom `labels` admit too."""
        row = replace(self.narrowed(labels), state="failed", stage=error.stage, reason=error.reason)
        row = replace(row, retryable=error.retryable, skip_kind=None)
        return replace(row, listing_key=None, attempt=None) if error.retryable else row

    def retagged(self, labels: Labels) -> "DocumentRow":
        row = replace(self, state="indexed", stage=None, reason=None, attempt=None, acknowledged=None)
        return replace(row, labels=labels, skip_kind=None)

    def indexed(self, labels: Labels, text_hash: str) -> "DocumentRow":
        now = time.time()
        new_text = text_hash != self.text_hash
        created = self.created_at or now
        updated = now if new_text or not self.labels else self.updated_at
        row, version = self.retagged(labels), self.version + new_text
        return replace(row, text_hash=text_hash, version=version, created_at=created, updated_at=updated)

    def _withdrawn(self) -> "DocumentRow":
        updated_at = time.time() if self.labels else self.updated_at
        return replace(self, labels=None, stage=None, updated_at=updated_at)


Action = Literal["added", "updated", "retagged", "deleted", "failed", "skipped"]


def action_between(before: DocumentRow, after: DocumentRow) -> Action | None:
    """The action that reports and the audit trail show for this change, or None if they show nothing."""
    if before.labels and not after.labels:
        return "deleted"
    if after.state in ("failed", "skipped") and (before.state, before.reason) != (after.state, after.reason):
        return "failed" if after.state == "failed" else "skipped"
    if after.labels and not before.labels:
        return "added"
    if after.version != before.version:
        return "updated"
    return "retagged" if after.labels != before.labels else None


def placement_digest(row: DocumentRow, chunks_hash: str) -> str:
    """Identifies these chunks at this path. It is also the id of the document's first point."""
    return first_point(str(uuid.UUID(digest(row.source, row.path, chunks_hash))))


def first_point(id: str) -> str:
    return f"{id[:-8]}00000000"


def position_of(id: str) -> int:
    return int(id[-8:], 16)


def point_ids(placement: str, count: int) -> list[str]:
    """The ids of a placement's points. Each is the digest, with the point's position in the last 32 bits."""
    return [f"{placement[:-8]}{position:08x}" for position in range(count)]


@dataclass(frozen=True, slots=True)
class Placement:
    """The record of which points a generation holds for one document."""

    document_id: str
    points_key: str | None = None  # The row's `points_key` when the points were written.
    version: int = 0
    parse_key: str | None = None
    chunks_key: str | None = None
    digest: str | None = None  # See `placement_digest`.
    points: int = 0
    checksums: bytes = b""  # A checksum of each point, which reconcile compares with the store.
    # While a write is unfinished: all points that may be in the store, as a count for each digest.
    intended: dict[str, int] = field(default_factory=dict)
    finished: bool = True
    lost: bool = False  # Its points were lost with the collection, and have not been written again.
    # These are set if the generation could not index the document, which is then "left out".
    stage: str | None = None
    reason: str | None = None
    retryable: bool = False
    acknowledged: bool = False

    def shown_on(self, row: DocumentRow) -> DocumentRow:
        """The row for display, in which a left-out document appears as failed. Do not commit it."""
        if self.reason is None or row.state != "indexed" or row.version != self.version:
            return row
        return replace(row, state="failed", stage=self.stage, reason=self.reason, retryable=self.retryable)


@dataclass(frozen=True, slots=True)
class Generation:
    """One collection of points, all made by the same recipe. Search uses the live one."""

    id: int
    state: GenerationState
    recipe: Recipe
    wanted: str  # The digest of the settings and code versions that the recipe was made from.
    location: str
    backend: str  # The digest of the Qdrant server's URL, or "embedded".
    created_at: float
    changed_at: float  # When its state last changed, or it was last checked.


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    settings: SourceSettings
    configured: bool  # False for a source that was given on the command line.


class RuleState(NamedTuple):
    """Whether an access rule matched any file when its source was last listed."""

    example: str  # A path that it matches, or last matched. Empty if it never has.
    dead: bool = False  # It matches nothing now.
    acknowledged: bool = False  # A person has accepted that.


class OwnerMark(NamedTuple):
    """A ledger's id, and how many times it has written to Qdrant."""

    ledger: str
    commit: int
