"""What commands are asked, and what they answer."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ragline.schemas.base import Frozen
from ragline.schemas.config import Glob
from ragline.schemas.document import Chunk
from ragline.schemas.jobs import Job


class Tally(BaseModel):
    """A report that is filled in as the work goes."""

    model_config = ConfigDict(defer_build=True)


class RulesRequest(Frozen):
    """A request for an operation that starts by recording the config's rules."""

    restore_rules: bool = Field(
        False, description="The config may bring back rules that newer ones replaced. Commands set this."
    )


class SyncRequest(RulesRequest):
    location: str | None = None
    name: str | None = None
    sources: tuple[str, ...] = ()
    dry_run: bool = False
    allow_mass_delete: bool = False
    allow_wider_access: bool = False
    only: tuple[Glob, ...] = Field((), description="With allow_wider_access: release only these paths.")
    retry: bool = False
    rehash: bool = False


class DocumentCounts(Tally):
    added: int = 0
    updated: int = 0
    retagged: int = 0
    unchanged: int = 0
    deleted: int = 0
    skipped: int = 0
    failed: int = 0


class ChunkCounts(Tally):
    embedded: int = 0
    reused: int = 0
    deleted: int = 0


class Failure(Frozen):
    source: str
    path: str
    stage: str
    reason: str
    retryable: bool = Field(False, description="The next sync tries it again.")
    acknowledged: bool = Field(False, description="A person has accepted it until the file changes.")


class Remark(Frozen):
    source: str
    path: str
    reason: str


class Planned(Frozen):
    source: str
    path: str
    action: str


class Listed(Frozen):
    """A source, as a run found it."""

    rules: str  # The digest of its settings.
    troubled: bool  # It needs a person, for more than failed documents.
    warnings: tuple[str, ...] = ()  # About its settings. `status` shows them until they are mended.


class Report(Tally):
    """Of an operation that may change the index."""

    problems: list[str] = Field(default_factory=list, description="Each needs a person.")
    notices: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    listed: dict[str, Listed] = Field(default_factory=dict, exclude=True)

    @property
    def needs_a_person(self) -> bool:
        return bool(self.problems)

    def summary(self) -> dict[str, JsonValue]:
        """What the ledger keeps of it: counts, checks and sources, and none of its paths."""
        kept = {
            key: it for key, it in self.model_dump().items() if isinstance(it, int | dict) or key == "checks"
        }
        return kept | {"listed": {name: it.model_dump() for name, it in self.listed.items()}}


class SyncReport(Report):
    dry_run: bool = False
    sources: list[str] = Field(default_factory=list)
    documents: DocumentCounts = Field(default_factory=DocumentCounts)
    chunks: ChunkCounts = Field(default_factory=ChunkCounts)
    tokens_embedded: int = 0
    held_deletions: int = 0
    held_access: int = Field(0, description="Documents that keep their old access until they are released.")
    failures: list[Failure] = Field(default_factory=list)
    acknowledged: list[Failure] = Field(default_factory=list, description="Failures that need nobody.")
    skipped: list[Remark] = Field(default_factory=list)
    warnings: list[Remark] = Field(default_factory=list, description="Indexed, but worth a look.")
    held: list[Remark] = Field(default_factory=list, description="Held deletions and held access.")
    released: list[Remark] = Field(default_factory=list, description="Each with the reason that held it.")
    unlisted: list[Remark] = Field(default_factory=list, description="An empty path is the whole source.")
    plan: list[Planned] = Field(default_factory=list, description="Filled in by a dry run.")
    rebuild_due: bool = False

    @property
    def needs_a_person(self) -> bool:
        return bool(self.failures or self.problems)


class GenerationStatus(Frozen):
    id: int
    state: str
    embedding_model: str
    embedding_version: str
    location: str
    documents: int
    chunks: int
    unfinished: int
    created_at: datetime
    progress: Literal["running", "stopped", "refused", "ready"] | None = Field(
        None, description="How the rebuild of a generation that has never been live stands."
    )
    reason: str | None = Field(None, description="Why that rebuild was stopped or refused.")


class SourceStatus(Frozen):
    name: str
    url: str
    origin: Literal["config", "command line", "dropped from the config"]
    documents: int


class Run(Frozen):
    id: int
    operation: str
    started_at: datetime
    seconds: float
    outcome: str
    summary: dict[str, JsonValue]


class Status(Frozen):
    documents: int
    chunks: int
    failed: int
    acknowledged: int = Field(description="Of the failed documents, those that a person has accepted.")
    held_access: int = Field(description="Documents that keep their old access until they are released.")
    skipped: int
    queued: int = Field(description="Jobs that wait or run.")
    dead_letters: list[Job]
    rebuild_due: bool
    live: GenerationStatus | None
    generations: list[GenerationStatus]
    sources: list[SourceStatus]
    failures: list[Failure]
    warnings: list[str] = Field(description="About the sources' settings, as of their last sync.")
    runs: list[Run]


class AuditEntry(Frozen):
    at: datetime
    action: str
    version: int
    content_hash: str
    detail: str


class History(Frozen):
    source: str
    path: str
    state: str
    version: int
    versions: list[AuditEntry]
    audit: list[AuditEntry]


class Inspection(Frozen):
    title: str
    language: str | None
    author: str | None
    created: datetime | None
    modified: datetime | None
    markdown: str
    warnings: tuple[str, ...]
    ocr: str | None
    chunks: tuple[Chunk, ...]
    parents: tuple[str, ...]
