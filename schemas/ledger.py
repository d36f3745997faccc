"""The ledger's rows. Plain dataclasses, since a sync may handle a great many."""

import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ragline.schemas.access import Hold, Labels, OwnList
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.errors import DocumentError
from ragline.schemas.recipe import Recipe
from ragline.schemas.settings import Parser

PURGED = "purged"
GenerationState = Literal["building", "live", "retained", "dropped"]
State = Literal["indexed", "skipped", "failed", "deleted"]


def document_id(source: str, path: str) -> str:
    return str(uuid.UUID(digest(source, path)))


def failure_key(reason: str | None, attempt: str | None) -> str:
    """Stays the same while the same bytes fail for the same reason, whatever the settings are."""
    return digest(reason, (attempt or "").partition("|")[0])


@dataclass(frozen=True, slots=True)
class DocumentRow:
    """A document. `state` is how the last try ended; a failed one may still have a good version."""

    id: str
    source: str
    path: str
    revision: int = 0  # Rises with every commit of the row. 0: not in the ledger yet.
    state: State = "deleted"
    stage: str | None = None
    reason: str | None = None
    retryable: bool = False  # Of a failure.
    listing_key: str | None = None  # The listing and rules that need no new look. None: look again.
    attempt: str | None = None  # The bytes and settings that failed or were skipped.
    sidecar: str | None = None
    size: int = 0
    content_hash: str = ""
    text_hash: str = ""
    parse_key: str = ""
    parser: Parser = "auto"
    ocr: str | None = None  # As in Document.
    warnings: str | None = None
    version: int = 0
    labels: Labels | None = None  # None: the document is not to be in the index.
    own_list: OwnList | None = None  # As its file was last read.
    hold: Hold | None = None  # `labels` include it.
    sketch: bytes | None = None  # Of its text, to find copies by.
    acknowledged: str | None = None  # The `failure_key` of a failure that a person has accepted.
    created_at: float = 0.0
    updated_at: float = 0.0

    @classmethod
    def new(cls, source: str, path: str) -> "DocumentRow":
        return cls(document_id(source, path), source, path)

    @property
    def points_key(self) -> str | None:
        """Changes whenever the document's points must."""
        return digest(self.parse_key, self.version, self.labels) if self.labels else None

    def deleted(self) -> "DocumentRow":
        row = replace(self._withdrawn(), state="deleted", reason=None, listing_key=None, attempt=None)
        return replace(row, own_list=None, hold=None, acknowledged=None)

    def skipped(self, reason: str) -> "DocumentRow":
        return replace(self._withdrawn(), state="skipped", reason=reason)

    def purged(self) -> "DocumentRow":
        """Keeps nothing but the name."""
        return replace(DocumentRow(self.id, self.source, self.path), sidecar=self.sidecar).skipped(PURGED)

    def narrowed(self, labels: Labels) -> "DocumentRow":
        return replace(self, labels=self.labels.narrowed(labels)) if self.labels else self

    def failed(self, error: DocumentError, labels: Labels) -> "DocumentRow":
        row = replace(self.narrowed(labels), state="failed", stage=error.stage, reason=error.reason)
        return (
            replace(row, retryable=True, listing_key=None, attempt=None)
            if error.retryable
            else replace(row, retryable=False)
        )

    def retagged(self, labels: Labels) -> "DocumentRow":
        row = replace(self, state="indexed", stage=None, reason=None, attempt=None, acknowledged=None)
        return replace(row, labels=labels)

    def indexed(self, labels: Labels, text_hash: str) -> "DocumentRow":
        now = time.time()
        new_text = text_hash != self.text_hash
        return replace(
            self.retagged(labels),
            text_hash=text_hash,
            version=self.version + new_text,
            created_at=self.created_at or now,
            updated_at=now if new_text or not self.labels else self.updated_at,
        )

    def _withdrawn(self) -> "DocumentRow":
        return replace(
            self, labels=None, stage=None, updated_at=time.time() if self.labels else self.updated_at
        )


Action = Literal["added", "updated", "retagged", "deleted", "failed", "skipped"]


def action_between(before: DocumentRow, after: DocumentRow) -> Action | None:
    """What a commit means to a person, if anything."""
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
    """The id of the document's first point."""
    return first_point(str(uuid.UUID(digest(row.source, row.path, chunks_hash))))


def first_point(id: str) -> str:
    return f"{id[:-8]}00000000"


def position_of(id: str) -> int:
    return int(id[-8:], 16)


def point_ids(placement: str, count: int) -> list[str]:
    """A point's UUID is its placement's digest, with its position in the last 32 bits."""
    return [f"{placement[:-8]}{position:08x}" for position in range(count)]


@dataclass(frozen=True, slots=True)
class Placement:
    """What a generation holds of one document."""

    document_id: str
    points_key: str | None = None
    version: int = 0
    parse_key: str | None = None
    chunks_key: str | None = None
    digest: str | None = None  # Of source, path and chunks. The point ids derive from it.
    points: int = 0
    checksums: bytes = b""  # A short digest of each point, for reconcile.
    intended: dict[str, int] = field(
        default_factory=dict
    )  # Digest and count of all that may be in the store.
    finished: bool = True
    lost: bool = False  # Its points went with the collection, and have not been written again.
    # These are set if the generation could not take the document, which is then "left out".
    stage: str | None = None
    reason: str | None = None
    retryable: bool = False
    acknowledged: bool = False

    def shown_on(self, row: DocumentRow) -> DocumentRow:
        """The row as a person sees it, where a document that is left out has failed. Do not commit it."""
        if self.reason is None or row.state != "indexed" or row.version != self.version:
            return row
        return replace(row, state="failed", stage=self.stage, reason=self.reason, retryable=self.retryable)


@dataclass(frozen=True, slots=True)
class Generation:
    id: int
    state: GenerationState
    recipe: Recipe
    wanted: str  # The digest of the settings and code versions that the recipe was made from.
    location: str
    backend: str  # The digest of the Qdrant server's URL, or "embedded".
    created_at: float
    changed_at: float  # When it took its state, or was last checked.


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    settings: SourceSettings
    configured: bool  # Else remembered from the command line.


class RuleState(NamedTuple):
    """How an access rule stood at the last listing."""

    example: str  # A path that it matches, or last matched. Empty if it never has.
    dead: bool = False  # It matches nothing now.
    acknowledged: bool = False  # A person has accepted that.


class OwnerMark(NamedTuple):
    """A ledger's id, and how many times it has written to Qdrant."""

    ledger: str
    commit: int
