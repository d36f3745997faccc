"""Queries and results for browsing the stored documents, as the console does."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from ragline.schemas.base import Frozen
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import DocumentRow, Placement
from ragline.schemas.reports import AuditEntry

_Text = Annotated[str, Field(max_length=2048, pattern=r"^[^\x00]*$")]


class Share(NamedTuple):
    """One tenant's part of the index. Its sources may have belonged to another tenant before."""

    tenant: str
    sources: list[str]


class DocumentQuery(Frozen):
    """Filters for the list of documents. Deleted ones are listed only if `state` asks for them."""

    model_config = ConfigDict(defer_build=False)  # A deferred build makes pydantic warn under FastAPI.

    source: _Text = ""
    path: _Text = ""
    state: Literal["", "indexed", "warned", "failed", "skipped", "deleted"] = ""
    page: int = Field(1, ge=1)


@dataclass(frozen=True, slots=True)
class DocumentPage:
    rows: list[DocumentRow]
    chunks: dict[str, int]  # Each document's number of chunks in the live generation, by its id.
    total: int
    page: int
    pages: int


@dataclass(frozen=True, slots=True)
class StoredDocument:
    row: DocumentRow
    audit: list[AuditEntry]
    placement: Placement
    chunked: ChunkedDocument | None  # None if search could show no text of it from this generation.


@dataclass(frozen=True, slots=True)
class ChunkSizes:
    tokens: list[int]
    documents: int  # How many documents were sampled.
