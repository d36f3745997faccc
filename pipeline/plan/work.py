"""The four kinds of work that a plan hands to `converge`."""

from dataclasses import dataclass

from ragline.pipeline.plan.read import ListedFile, Reading
from ragline.schemas.ledger import DocumentRow, Source


@dataclass(frozen=True, slots=True)
class Work:
    """Takes one document from the row that was read, `before`, to the row to commit, `after`."""

    before: DocumentRow
    after: DocumentRow
    source: Source | None  # The rules that `after` was made under.

    @property
    def size(self) -> int:
        """The bytes that it handles, for batching and progress."""
        return self.after.size if self.after.labels else 0


@dataclass(frozen=True, slots=True)
class Delete(Work):
    """The file is gone or empty."""


@dataclass(frozen=True, slots=True)
class Relabel(Work):
    """Nothing needs parsing, but the document's access, metadata, state or enrichment steps have changed."""

    source: Source


@dataclass(frozen=True, slots=True)
class Ingest(Work):
    """The file has new bytes. `after` is not final until they have been through the stages."""

    source: Source
    file: ListedFile
    reading: Reading | None = None  # Set if the plan has read the file already.

    @property
    def size(self) -> int:
        return self.file.size


@dataclass(frozen=True, slots=True)
class Place(Work):
    """The row stays as it is. A generation lacks its points, or has outdated ones."""

    source: None = None
