"""Finds the part of a source that events are about, and lists no more than that where it is safe."""

from collections.abc import Collection, Iterable, Mapping
from unicodedata import normalize

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents
from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan.own_access import owner
from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import access_rules, is_sidecar, is_under, misnamed_sidecar_of
from ragline.schemas.ledger import RuleState, Source

_NEARLY_EMPTY = 16


def file_of(path: str) -> str:
    """A sidecar stands for its file."""
    return owner(path) if is_sidecar(path) else path


def files_named(paths: Collection[str]) -> set[str]:
    """The files that an event about these paths concerns."""
    return {*map(file_of, paths), *filter(None, map(misnamed_sidecar_of, paths))}


def among(paths: Iterable[str], named: Collection[str]) -> set[str]:
    """The paths that are named or lie in a named folder, in whichever Unicode form either is written."""
    places = {normalize("NFC", name) for name in named}
    return {path for path in paths if is_under(normalize("NFC", path), places)}


def survey(
    kb: KnowledgeBase, source: Source, paths: Collection[str], rules: Mapping[str, RuleState]
) -> tuple[dict[str, Known], Listing]:
    """Returns the ledger's rows and the source's listing, for these paths or for all.

    The rows are read first, so that a document which is added during the listing is not taken for deleted.
    An edit needs only its own path. A possible deletion needs the whole source, for the brake, and so does
    a new file if an access rule may have lost its files.
    """
    connector, named = kb.connector(source), files_named(paths)
    known = kb.ledger.query(documents.known, source.name, named)
    listing = connector.list(named)
    if not named or listing.certain:
        return known, listing
    sizes = [listing.files[path].size if path in listing.files else 0 for path in named]
    if listing.partial and min(sizes) > _NEARLY_EMPTY:
        if all(path in known and known[path].live for path in named):
            return known, listing
        states = [rules.get(rule.glob) for rule in access_rules(source.settings)]
        examples = {state.example for state in states if state and not state.acknowledged} - {""}
        if all(states) and (not examples or examples <= connector.list(examples).files.keys()):
            return known, listing
    known = kb.ledger.query(documents.known, source.name) | known
    return known, connector.list() if listing.partial else listing
