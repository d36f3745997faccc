"""What the ledger holds, as a person looks through it."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from ragline.schemas.base import Frozen
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import DocumentRow, Placement
from ragline.schemas.reports import AuditEntry

_Text = Annotated[str, Field(max_length=2048, pattern=r"^[^\x00]*$")]


class Share(NamedTuple):
    """One tenant's part of the index. Its sources may have been another's before."""

    tenant: str
    sources: list[str]


class DocumentQuery(Frozen):
    """An empty field does not filter, but deleted documents are listed only by their state."""

    model_config = ConfigDict(defer_build=False)  # Built late, it makes pydantic warn of FastAPI's alias.

    source: _Text = ""
    path: _Text = ""
    state: Literal["", "indexed", "warned", "failed", "skipped", "deleted"] = ""
    page: int = Field(1, ge=1)


@dataclass(frozen=True, slots=True)
class DocumentPage:
    rows: list[DocumentRow]
    chunks: dict[str, int]  # In the live generation, by document id.
    total: int
    page: int
    pages: int


@dataclass(frozen=True, slots=True)
class StoredDocument:
    row: DocumentRow
    audit: list[AuditEntry]
    placement: Placement
    cut: ChunkedDocument | None  # None: the generation holds no text of it that search could show.


@dataclass(frozen=True, slots=True)
class ChunkSizes:
    tokens: list[int]
    documents: int  # That were sampled.
