"""Readers, access lists and the labels that say who may read a document."""

import unicodedata
from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from ragline.schemas.base import Frozen, ValidText, digest

DEFAULT_TENANT = "default"
EVERYONE = "*"


def normal_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


Name = Annotated[ValidText, AfterValidator(normal_name), Field(min_length=1)]
Acl = Annotated[
    tuple[Name, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(lambda names: (EVERYONE,) if EVERYONE in names else tuple(sorted(set(names)))),
]
Metadata = dict[str, JsonValue]
OPEN = (EVERYONE,)


class Reader(Frozen):
    """Who is searching: a tenant, and the names of the user and their groups."""

    tenant: Name = DEFAULT_TENANT
    principals: tuple[Name, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.principals, EVERYONE)


class Sidecar(Frozen):
    """The access list and metadata that a document states in a sidecar, front matter or push request."""

    acl: Acl | None = None
    metadata: Metadata = Field(default_factory=dict)


class Labels(Frozen):
    """A document's access and tags. `acl` is the config's list, `document_acl` the document's own."""

    tenant: str = DEFAULT_TENANT
    acl: tuple[str, ...] = OPEN
    document_acl: tuple[str, ...] = OPEN
    metadata: Metadata = Field(default_factory=dict)

    @property
    def access(self) -> str:
        """A hash of the tenant and both lists, without the metadata."""
        return digest(self.tenant, self.acl, self.document_acl)[:16]

    def is_within(self, other: "Labels") -> bool:
        """Whether `other` admits every reader whom these labels admit."""
        ours, theirs = (self.acl, self.document_acl), (other.acl, other.document_acl)
        covered = all(any(is_subset(names, of) for names in ours) for of in theirs)
        return not all(ours) or (self.tenant == other.tenant and covered)

    def admits(self, reader: Reader) -> bool:
        listed = (any(name in names for name in reader.names) for names in (self.acl, self.document_acl))
        return reader.tenant == self.tenant and all(listed)

    def narrowed(self, to: "Labels") -> "Labels":
        """These labels, closed to every reader whom `to` shuts out."""
        acl = common(self.acl, to.acl) if self.tenant == to.tenant else ()
        document_acl = common(self.document_acl, to.document_acl)
        return self.model_copy(update={"acl": acl, "document_acl": document_acl})


class OwnList(Frozen):
    """The access list that a document states for itself. That of a push or SQL row counts as `in_sidecar`."""

    acl: tuple[str, ...]
    in_sidecar: bool


class Hold(Frozen):
    """The old access that a document keeps until a person releases it. A field that is None is not held."""

    reason: str
    origins: tuple[str, ...] = ()  # The paths that had this access.
    rule: str | None = None  # The glob of a rule that lost its files, if that is the only cause.
    moved: bool = False  # The document was moved from one of `origins`, and is not a copy.
    tenant: str | None = None
    acl: tuple[str, ...] | None = None
    document_acl: tuple[str, ...] | None = None

    def applied(self, labels: Labels) -> Labels:
        held = self.model_dump(include={"tenant", "acl", "document_acl"}, exclude_none=True)
        return labels.model_copy(update=held)


def is_subset(names: Collection[str], of: Collection[str]) -> bool:
    return EVERYONE in of or set(names) <= set(of)


def common(first: tuple[str, ...], second: Collection[str]) -> tuple[str, ...]:
    if EVERYONE in first:
        return tuple(second)
    return first if EVERYONE in second else tuple(name for name in first if name in second)
