"""What a run is made of."""

from dataclasses import dataclass
from typing import NamedTuple

from ragline.schemas.config import Rule
from ragline.schemas.ledger import DocumentRow, Source


class DeadRule(NamedTuple):
    """An access rule that matches no file."""

    rule: Rule
    example: str  # A path that it used to match, if there is one.


@dataclass(frozen=True, slots=True)
class Unread:
    """A file as it was listed."""

    size: int
    listing_key: str | None
    sidecar: str | None
    misnamed: tuple[str, ...] = ()  # Files beside it that may be meant as its sidecar.
    beside_owner: bool = False  # It is such a file itself.
    released: bool = False  # A person lets its access widen.
    dead_rules: tuple[DeadRule, ...] = ()  # Those that hold it if it is new.


@dataclass(frozen=True, slots=True)
class Work:
    """One document on its way from the row that was read to the row to commit.

    While `unread` is set, `after` is not known yet. `source` holds the rules that `after` is made under.
    """

    before: DocumentRow
    after: DocumentRow
    source: Source | None = None
    unread: Unread | None = None
