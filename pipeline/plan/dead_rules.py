"""Finds the access rules that match no file. A typing error or a renamed folder leaves such a rule."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan import holds
from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import access_rules, is_under, matcher
from ragline.schemas.config import Rule, SourceSettings
from ragline.schemas.ledger import DocumentRow, RuleState
from ragline.schemas.reports import SyncRequest


class DeadRule(NamedTuple):
    """An access rule that matches no file."""

    rule: Rule
    example: str  # A path that it used to match, if there is one.


def rule_states(
    settings: SourceSettings,
    listing: Listing,
    known: Mapping[str, Known],
    recorded: Mapping[str, RuleState],
    request: SyncRequest,
) -> dict[str, RuleState]:
    """By glob, how each access rule stands after this listing. A partial one can only find matches."""
    conclusive = bool(listing.files) and not listing.partial
    states = {}
    for glob in (rule.glob for rule in access_rules(settings)):
        old = recorded.get(glob)
        if example := _first_match(glob, [old.example] if old else [], listing, known):
            states[glob] = RuleState(example)
        elif conclusive:
            # On a source that lists only what was removed on purpose, nothing can have been renamed.
            former = old.example if old else next(filter(matcher((glob,)), known), "")
            accepted = request.allow_wider_access and (not request.only or glob in request.only)
            accepted = accepted or bool(old and old.acknowledged) or (listing.certain and bool(former))
            states[glob] = RuleState(former, dead=True, acknowledged=accepted)
        elif old:
            states[glob] = old
    return states


def open_cases(settings: SourceSettings, states: Mapping[str, RuleState]) -> list[DeadRule]:
    """The dead rules that no person has acknowledged."""
    return [
        DeadRule(rule, state.example)
        for rule in access_rules(settings)
        if (state := states.get(rule.glob)) and state.dead and not state.acknowledged
    ]


def no_longer_held(
    settings: SourceSettings, listing: Listing, held: Sequence[DocumentRow], states: Mapping[str, RuleState]
) -> set[str]:
    """The paths that a dead rule held as new files, and holds no longer.

    That is so once the rule is edited or matches its files again, and none of those is still held elsewhere.
    """
    by_rule = {row.path: (row.hold.rule, row.hold.origins[0]) for row in held if row.hold and row.hold.rule}
    if not by_rule or listing.partial or open_cases(settings, states):
        return set()
    strayed = {
        origin
        for row in held
        if row.hold and not row.hold.rule and row.path in listing.files and holds.is_needed(row, settings)
        for origin in row.hold.origins
    }
    mended = {
        (glob, example)
        for glob, example in set(by_rule.values())
        if (glob not in states or example in listing.files) and not any(map(matcher((glob,)), strayed))
    }
    return {path for path, cause in by_rule.items() if cause in mended}


def unused_excludes(settings: SourceSettings, listing: Listing) -> list[str]:
    if listing.partial or listing.unlisted or not listing.files:
        return []
    places = [place for path in listing.skipped for place in (path, f"{path}/")]
    folders = tuple(f"{path.lower()}/" for path in listing.skipped)
    return [
        glob
        for glob in settings.exclude
        if not glob.startswith("!")
        and not glob.lower().lstrip("/").startswith(folders)
        and not any(map(matcher((glob,)), chain(places, listing.files)))
    ]


def _first_match(glob: str, likely: Iterable[str], listing: Listing, known: Mapping[str, Known]) -> str:
    """A path that the glob matches. It may be excluded, or lie where the listing failed."""
    unseen = (path for path in known if is_under(path, listing.unlisted)) if listing.unlisted else ()
    left_out = (place for path in chain(listing.excluded, listing.unlisted) for place in (path, f"{path}/-"))
    paths = chain(filter(listing.files.__contains__, likely), listing.files, unseen, left_out)
    return next(filter(matcher((glob,)), paths), "")
