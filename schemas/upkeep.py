"""The requests and reports of reconcile, rebuild, promote, rollback, discard, gc and purge."""

from pydantic import Field

from ragline.schemas.base import Frozen
from ragline.schemas.reports import ChunkCounts, Failure, Remark, Report, RulesRequest


class ReconcileRequest(RulesRequest):
    dry_run: bool = False
    adopt: bool = False
    allow_mass_delete: bool = False


class ReconcileReport(Report):
    dry_run: bool = False
    checked: int = Field(0, description="How many points were read back from Qdrant.")
    missing: int = 0
    orphaned: int = 0
    altered: int = 0
    stale_documents: int = Field(0, description="Documents that changed in their source or are half-written.")
    wrong_alias: bool = False
    repaired: int = Field(0, description="How many of these differences were repaired.")
    held_deletions: int = 0
    chunks: ChunkCounts = Field(default_factory=ChunkCounts)
    failures: list[Failure] = Field(default_factory=list)

    @property
    def drift(self) -> int:
        return self.missing + self.orphaned + self.altered + self.stale_documents + self.wrong_alias

    @property
    def needs_a_person(self) -> bool:
        return bool(self.problems or self.failures or (self.dry_run and self.drift))


class RebuildRequest(RulesRequest):
    swap: bool = True
    force: bool = False
    chunking: dict[str, str | int] | None = Field(None, description="Overrides these keys of the config.")
    model: str | None = Field(None, min_length=1, description="Replaces the config's embedding.model.")


class PromoteRequest(RulesRequest):
    generation: int


class RollbackRequest(RulesRequest):
    generation: int | None = None


class DiscardRequest(Frozen):
    generation: int


class Check(Frozen):
    """The result of one check that a generation must pass before it goes live."""

    name: str
    passed: bool
    detail: str


class SwapReport(Report):
    generation: int
    previous: int
    swapped: bool = False
    chunks: ChunkCounts = Field(default_factory=ChunkCounts)
    checks: list[Check] = Field(default_factory=list)
    carried_over: list[Remark] = Field([], description="Documents that keep an older parse.")
    failures: list[Failure] = Field([], description="Documents that could not be indexed.")


class GcRequest(Frozen):
    pass


class PurgeRequest(Frozen):
    source: str
    path: str | None = None


class ErasureReport(Report):
    generations: list[int] = Field([], description="The generations that were dropped.")
    documents: int = 0
    points: int = 0
    parses: int = Field(0, description="How many cached parses and chunked documents were erased.")
    vectors: int = 0
