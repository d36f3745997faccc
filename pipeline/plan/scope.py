"""The part of a source that some events are about."""

from collections.abc import Collection, Iterable, Mapping
from unicodedata import normalize

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents
from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan.sidecars import owner
from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import access_rules, is_sidecar, is_under, misnamed_sidecar_of
from ragline.schemas.ledger import RuleState, Source

_NEARLY_EMPTY = 16


def files_named(paths: Collection[str]) -> set[str]:
    """An event about a sidecar is about its file too."""
    owners = {owner(path) if is_sidecar(path) else path for path in paths}
    return owners | set(filter(None, map(misnamed_sidecar_of, paths)))


def among(paths: Iterable[str], named: Collection[str]) -> set[str]:
    """The paths that are named or lie in a named folder, in whichever Unicode form either is written."""
    places = {normalize("NFC", it) for it in named}
    return {path for path in paths if is_under(normalize("NFC", path), places)}


def may_exist(listing: Listing, path: str) -> bool:
    listed = path in listing.files or path in listing.sidecars
    return listed or path in listing.kept or is_under(path, listing.unlisted)


def survey(
    kb: KnowledgeBase, source: Source, paths: Collection[str], rules: Mapping[str, RuleState]
) -> tuple[dict[str, Known], Listing]:
    """The rows, then the listing: a deletion's fence starts before the listing does.

    Edits need only their own paths. The brake needs the whole source, and so does a new file when an
    access rule may have lost its files.
    """
    connector, named = kb.connector(source), files_named(paths)
    with kb.ledger.begin() as db:
        known = documents.known(db, source.name, named)
    listing = connector.list(named)
    if not named or listing.certain:
        return known, listing
    if listing.partial and all(
        it in listing.files and listing.files[it].size > _NEARLY_EMPTY for it in named
    ):
        if all(path in known and known[path].live for path in named):
            return known, listing
        states = [rules.get(rule.glob) for rule in access_rules(source.settings)]
        examples = {state.example for state in states if state and not state.acknowledged} - {""}
        if all(states) and (not examples or examples <= connector.list(examples).files.keys()):
            return known, listing
    with kb.ledger.begin() as db:
        known = documents.known(db, source.name) | known
    return known, connector.list() if listing.partial else listing
