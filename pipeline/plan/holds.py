"""Access widens only when someone says so. Otherwise the document is held under its old access."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import access_rules, deciding_rule, is_under, labels_for, matcher
from ragline.schemas.access import OPEN, Hold, Labels, OwnList, common, is_subset
from ragline.schemas.config import Rule, SourceSettings
from ragline.schemas.ledger import DocumentRow, RuleState, Source
from ragline.schemas.reports import SyncRequest

_LISTS = ("acl", "document_acl")


def applied(hold: Hold | None, labels: Labels) -> Labels:
    return hold.applied(labels) if hold else labels


def list_was_edited(row: DocumentRow, own: OwnList | None, rules: SourceSettings) -> bool:
    """Whether someone has given the document this list just now. Every push and SQL row states its own."""
    if own is None:
        return False
    return own != row.own_list or (own.in_sidecar and rules.kind in ("push", "sql"))


def carry_over(
    row: DocumentRow, wanted: Labels, own: OwnList | None, has_sidecar: bool, rules: SourceSettings
) -> Hold | None:
    """The hold on a file that was read again at its own path. `wanted` is its access without any."""
    hold, kind = row.hold and _without_granted(row.hold, row.path, rules), rules.kind
    dropped = row.own_list if row.own_list and row.own_list.in_sidecar else None
    # Taking the list out of a sidecar that stays is an edit, and a SQL row loses its own by the config alone.
    if dropped and not (own and own.in_sidecar) and (kind == "push" or not (has_sidecar or kind == "sql")):
        if not is_subset(wanted.document_acl, dropped.acl):
            reason = "it was pushed without its acl" if kind == "push" else "its sidecar is gone"
            hold = merge(hold, Hold(reason=reason, moved=True, document_acl=dropped.acl))
    elif hold and list_was_edited(row, own, rules):
        hold = hold.model_copy(update={"document_acl": None})
    return hold if hold and not wanted.is_within(hold.applied(wanted)) else None


def _is_needed(row: DocumentRow, rules: SourceSettings) -> bool:
    """Whether the row's hold stays under these rules if its file is as it was."""
    own = row.own_list
    wanted = labels_for(rules, row.path).model_copy(update={"document_acl": own.acl if own else OPEN})
    return carry_over(row, wanted, own, bool(row.sidecar), rules) is not None


def needed(
    path: str, wanted: Labels, list_edited: bool, origin: str, old: Labels, rules: SourceSettings
) -> Hold | None:
    """The hold, if any, that keeps a text at `path` from readers who could not read it at `origin`."""
    list_may_stay = list_edited or is_subset(wanted.document_acl, old.document_acl)
    hold = Hold(
        reason=f"its text was in {origin}, under other access",
        origins=(origin,),
        tenant=None if wanted.tenant == old.tenant else old.tenant,
        acl=None if is_subset(wanted.acl, old.acl) else old.acl,
        document_acl=None if list_may_stay else old.document_acl,
    )
    hold = _without_granted(hold, path, rules)
    return None if wanted.is_within(hold.applied(wanted)) else hold


def confined(hold: Hold, labels: Labels) -> Hold:
    """A hold that admits nobody whom `labels` shut out: for a file that has text of its own too."""
    if hold.tenant not in (None, labels.tenant):
        return hold.model_copy(update={"tenant": labels.tenant, "acl": (), "document_acl": ()})
    lists = {name: names for name in _LISTS if (names := getattr(hold, name)) is not None}
    return hold.model_copy(update={name: common(acl, getattr(labels, name)) for name, acl in lists.items()})


def merge(first: Hold | None, second: Hold) -> Hold:
    """A hold that admits only the readers whom both admit."""
    if not first:
        return second
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    update: dict[str, object] = {"origins": origins, "tenant": first.tenant or second.tenant, "rule": None}
    for name in _LISTS:
        ours, theirs = getattr(first, name), getattr(second, name)
        update[name] = theirs if ours is None else ours if theirs is None else common(ours, theirs)
    if first.tenant and second.tenant and first.tenant != second.tenant:
        update |= {"acl": (), "document_acl": ()}
    return first.model_copy(update=update)


def under_new_rules(row: DocumentRow, old: SourceSettings, new: SourceSettings) -> DocumentRow:
    """Narrows a row's access after an edit of the config. A hold follows its former paths' rules too."""
    wanted = labels_for(new, row.path)
    if not (hold := row.hold):
        return row.narrowed(wanted)
    for path in (row.path, *hold.origins):
        before, after = labels_for(old, path), labels_for(new, path)
        follows = path == row.path or deciding_rule(new, path, "acl")
        if hold.acl is not None and follows and before.acl != after.acl:
            hold = hold.model_copy(update={"acl": common(hold.acl, after.acl)})
        if hold.tenant == before.tenant and deciding_rule(new, path, "tenant"):
            hold = hold.model_copy(update={"tenant": after.tenant})
    return replace(row, hold=hold).narrowed(_without_granted(hold, row.path, new).applied(wanted))


def _without_granted(hold: Hold, path: str, rules: SourceSettings) -> Hold:
    """Drops from the hold each field that a rule sets for this path and did not set for the former paths.

    Moving a file under such a rule counts as saying that its access may widen.
    """
    for field in ("tenant", "acl"):
        if (rule := deciding_rule(rules, path, field)) and not any(map(matcher((rule.glob,)), hold.origins)):
            hold = hold.model_copy(update={field: None})
    return hold


class DeadRule(NamedTuple):
    """An access rule that matches no file, after a typing error or a renamed folder. It holds new files."""

    rule: Rule
    example: str  # A path that it used to match, if there is one.


def rule_states(
    source: Source, listing: Listing, known: dict[str, Known], was: dict[str, RuleState], request: SyncRequest
) -> dict[str, RuleState]:
    """By glob, how each access rule stands after this listing. A partial one can only find matches."""
    conclusive = bool(listing.files) and not listing.partial
    states = {}
    for glob in (rule.glob for rule in access_rules(source.settings)):
        old = was.get(glob)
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


def unacknowledged_rules(settings: SourceSettings, states: Mapping[str, RuleState]) -> list[DeadRule]:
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
    if not by_rule or listing.partial or unacknowledged_rules(settings, states):
        return set()
    strayed = {
        origin
        for row in held
        if row.hold and not row.hold.rule and row.path in listing.files and _is_needed(row, settings)
        for origin in row.hold.origins
    }
    mended = {
        (glob, example)
        for glob, example in set(by_rule.values())
        if (glob not in states or example in listing.files) and not any(map(matcher((glob,)), strayed))
    }
    return {path for path, cause in by_rule.items() if cause in mended}


def _first_match(glob: str, likely: Iterable[str], listing: Listing, known: Mapping[str, Known]) -> str:
    """A path that the glob matches. It may be excluded, or lie where the listing failed."""
    unseen = (path for path in known if is_under(path, listing.unlisted)) if listing.unlisted else ()
    left_out = (place for path in chain(listing.excluded, listing.unlisted) for place in (path, f"{path}/-"))
    paths = chain(filter(listing.files.__contains__, likely), listing.files, unseen, left_out)
    return next(filter(matcher((glob,)), paths), "")
