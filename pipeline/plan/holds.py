"""Access widens only when someone says so. Otherwise the document is held under its old access."""

from dataclasses import replace

from ragline.pipeline.sources.rules import deciding_rule, labels_for, matcher
from ragline.schemas.access import OPEN, Hold, Labels, OwnList, common, is_subset
from ragline.schemas.config import SourceSettings
from ragline.schemas.ledger import DocumentRow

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


def is_needed(row: DocumentRow, rules: SourceSettings) -> bool:
    """Whether the row's hold stays under these rules if its file is as it was."""
    own = row.own_list
    wanted = labels_for(rules, row.path).model_copy(update={"document_acl": own.acl if own else OPEN})
    return carry_over(row, wanted, own, bool(row.sidecar), rules) is not None


def needed(
    path: str, wanted: Labels, list_edited: bool, origin: str, old: Labels, rules: SourceSettings
) -> Hold | None:
    """The hold, if any, that keeps a text at `path` from readers who could not read it at `origin`."""
    hold = Hold(
        reason=f"its text was in {origin}, under other access",
        origins=(origin,),
        tenant=None if wanted.tenant == old.tenant else old.tenant,
        acl=None if is_subset(wanted.acl, old.acl) else old.acl,
        document_acl=None
        if list_edited or is_subset(wanted.document_acl, old.document_acl)
        else old.document_acl,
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
    update: dict[str, object] = {
        "origins": tuple(dict.fromkeys(first.origins + second.origins)),
        "tenant": first.tenant or second.tenant,
        "rule": None,
    }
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
    said = {
        field: None
        for field in ("tenant", "acl")
        if (rule := deciding_rule(rules, path, field)) and not any(map(matcher((rule.glob,)), hold.origins))
    }
    return hold.model_copy(update=said)
