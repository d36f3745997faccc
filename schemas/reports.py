"""The request and report of a sync, and the results of status, history and inspect."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ragline.schemas.base import Frozen
from ragline.schemas.config import Glob
from ragline.schemas.document import Chunk
from ragline.schemas.jobs import Job


class Tally(BaseModel):
    """A mutable model, which an operation fills in as it runs."""

    model_config = ConfigDict(defer_build=True)


class RulesRequest(Frozen):
    """A request for an operation that starts by recording the config's rules."""

    restore_rules: bool = Field(
        False, description="Lets the config bring back rules that newer ones replaced. The CLI sets this."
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
    """A note on one path, such as why it was skipped or held."""

    source: str
    path: str
    reason: str


class Planned(Frozen):
    source: str
    path: str
    action: str


class Listed(Frozen):
    """The state in which a run found a source that it listed."""

    rules: str  # The digest of its settings.
    troubled: bool  # It has a problem that needs a person, other than failed documents.
    warnings: tuple[str, ...] = ()  # Warnings about its settings. `status` shows them until they are fixed.


class Report(Tally):
    """The fields that the reports of all operations share."""

    problems: list[str] = Field([], description="What a person has to look at or fix.")
    notices: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    listed: dict[str, Listed] = Field(default_factory=dict, exclude=True)

    @property
    def needs_a_person(self) -> bool:
        return bool(self.problems)

    def summary(self) -> dict[str, JsonValue]:
        """The part that the record of runs keeps: counts, checks and sources, but no document's path."""
        fields = self.model_dump().items()
        kept = {key: value for key, value in fields if isinstance(value, int | dict) or key == "checks"}
        return kept | {"listed": {name: source.model_dump() for name, source in self.listed.items()}}


class SyncReport(Report):
    dry_run: bool = False
    sources: list[str] = Field(default_factory=list)
    documents: DocumentCounts = Field(default_factory=DocumentCounts)
    chunks: ChunkCounts = Field(default_factory=ChunkCounts)
    tokens_embedded: int = 0
    held_deletions: int = 0
    held_access: int = Field(0, description="Documents that keep their old access until they are released.")
    failures: list[Failure] = Field(default_factory=list)
    acknowledged: list[Failure] = Field([], description="Failures that a person accepted.")
    skipped: list[Remark] = Field(default_factory=list)
    warnings: list[Remark] = Field([], description="Indexed documents that have a warning.")
    held: list[Remark] = Field([], description="Documents whose deletion or access is held.")
    released: list[Remark] = Field([], description="Released documents, and why each was held.")
    unlisted: list[Remark] = Field([], description="What was not listed. An empty path is the whole source.")
    plan: list[Planned] = Field([], description="In a dry run, what a sync would do.")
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
        None, description="The state of its rebuild, if the generation has never been live."
    )
    reason: str | None = Field(None, description="Why that rebuild was stopped or refused.")


class SourceStatus(Frozen):
    name: str
    url: str
    origin: Literal["config", "command line", "dropped from the config"]
    documents: int


class Run(Frozen):
    """The record of one operation."""

    id: int
    operation: str
    started_at: datetime
    seconds: float
    outcome: Literal["done", "needs a person", "failed", "stopped", "unfinished"]
    summary: dict[str, JsonValue]


class Status(Frozen):
    documents: int
    chunks: int
    failed: int
    acknowledged: int = Field(description="How many of the failed documents a person has accepted.")
    held_access: int = Field(description="Documents that keep their old access until they are released.")
    skipped: int
    queued: int = Field(description="How many jobs are waiting or running.")
    dead_letters: list[Job]
    rebuild_due: bool
    live: GenerationStatus | None
    generations: list[GenerationStatus]
    sources: list[SourceStatus]
    failures: list[Failure]
    warnings: list[str] = Field(description="Warnings about the sources' settings, from their last sync.")
    runs: list[Run]


class AuditEntry(Frozen):
    at: datetime
    action: str
    version: int
    content_hash: str
    tenant: str | None = Field(None, description="The document's tenant, if it was searchable afterwards.")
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
    metadata: dict[str, JsonValue] = Field(default_factory=dict)  # The tags that plugins gave it.
    chunks: tuple[Chunk, ...]
    parents: tuple[str, ...]
