"""Compares a source's listing with the ledger. A plan is data: making one changes nothing."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

from pipeline.base import KnowledgeBase
from pipeline.index.borrowing import Sidecars
from pipeline.index.read import Parsing, Reading, reader_of
from pipeline.index.scope import files_concerned, files_named, is_under, may_exist, survey
from pipeline.index.sidecars import owner
from pipeline.index.work import Unread, Work
from pipeline.ledger import documents
from pipeline.ledger.documents import Known
from pipeline.sources import Entry, Listing
from pipeline.sources.rules import matcher
from schemas.base import digest
from schemas.ledger import Row, Source, document_id
from schemas.reports import SyncRequest

_BLANK = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*")


@dataclass
class Plan:
    source: Source
    deletions: list[Work] = field(default_factory=list)
    changes: list[Work] = field(default_factory=list)
    held: list[Work] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unlisted: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def plan_source(
    base: KnowledgeBase, source: Source, request: SyncRequest, paths: Collection[str] = ()
) -> Plan:
    """Reads the files whose listing has changed, or those that `paths` name.

    New ones are left to `converge`, but for a dry run.
    """
    known, listing = survey(base, source, paths)
    named = {*paths, *files_named(paths)}
    sidecars, parsing = Sidecars(source, listing, known), Parsing.of(base.config)
    listed = partial(_unread, listing, sidecars, digest(source.settings, parsing)[:8])
    unread = {path for path in listing.files if request.rehash or _differs(listed(path), known.get(path))}
    if named:
        unread = files_concerned(named, listing, known, sidecars.of, unread)
    gone = [path for path in known if not may_exist(listing, path)]
    with base.ledger.begin() as db:
        found = documents.by_id(db, [document_id(source.name, path) for path in [*unread, *gone]])
        sidecars.load_lenders(db, unread)
    rows = {row.path: row for row in found.values()}

    plan = Plan(source, skipped=listing.skipped, unlisted=listing.unlisted)
    for path in filter(rows.__contains__, gone):
        before = replace(rows[path], revision=known[path].revision)
        plan.deletions.append(Work(before, before.deleted(), source))
    befores = [rows.get(path) or Row.new(source.name, path) for path in unread]
    arrived = _read_changes(base, plan, befores, listed, sidecars, parsing, request.dry_run)
    if not (request.allow_mass_delete or listing.certain):
        _brake(plan, listing, known, arrived)
    if named:  # The brake has seen all that is gone, but only what was named goes now.
        plan.deletions = [work for work in plan.deletions if is_under(work.before.path, named)]
    _remark(plan, listing, sidecars)
    return plan


def is_mass_delete(going: int, all: int) -> bool:
    return going > max(all / 2, 10)


def _unread(listing: Listing, sidecars: Sidecars, rules: str, path: str) -> Unread:
    entry, sidecar = listing.files[path], sidecars.of.get(path)
    beside = listing.sidecars.get(sidecar, Entry(0, None)).stamp if sidecar else "-"
    return Unread(entry.size, entry.stamp and beside and f"{entry.stamp}|{beside}|{rules}", sidecar)


def _differs(file: Unread, row: Known | None) -> bool:
    return not (row and file.stamp and file.stamp == row.stamp)


def _read_changes(
    base: KnowledgeBase,
    plan: Plan,
    rows: Collection[Row],
    listed: Callable[[str], Unread],
    sidecars: Sidecars,
    parsing: Parsing,
    dry_run: bool,
) -> Counter[str]:
    """Enters these rows' files into the plan. Returns the hashes of the bytes that are new to their path."""
    read = reader_of(base, plan.source, parsing)
    sizes_gone = {work.before.size for work in plan.deletions}
    arrived: Counter[str] = Counter()
    # A file that has a sidecar goes first: what was in it may have moved to one that has none.
    for before in sorted(rows, key=lambda row: (row.path not in sidecars.of, row.path)):
        sidecars.resume(before)
        file = listed(before.path)
        may_be_renamed = file.size in sizes_gone or sidecars.may_lend(file.size)
        if before.state == "deleted" and not (dry_run or may_be_renamed):
            plan.changes.append(Work(before, before, plan.source, file))
            continue
        reading = read(before, file)
        if sidecars.lend(reading, parsing):
            file = listed(before.path)
            reading = read(before, file)
        if not before.labels or reading.content_hash != before.content_hash:
            arrived[reading.content_hash] += 1
            sidecars.note_overwritten(before)
        _enter(plan, before, file, reading)
    return arrived


def _enter(plan: Plan, before: Row, file: Unread, reading: Reading) -> None:
    if reading.data is not None and _BLANK.fullmatch(reading.data):
        plan.deletions.append(Work(before, replace(reading.row, attempt=None).skipped("empty"), plan.source))
    elif reading.data is not None:
        plan.changes.append(Work(before, reading.row, plan.source, file))
    elif reading.row != before:
        plan.changes.append(Work(before, reading.row, plan.source))


def _brake(plan: Plan, listing: Listing, known: dict[str, Known], arrived: Counter[str]) -> None:
    losses = []
    for work in plan.deletions:
        if work.before.labels and arrived[work.before.content_hash]:
            arrived[work.before.content_hash] -= 1  # A rename.
        elif work.before.labels:
            losses.append(work)
    live, url = sum(row.live for row in known.values()), plan.source.settings.url
    if listing.missing:
        cause = f"{url} is missing"
    elif not (listing.files or listing.unlisted or "excluded" in listing.skipped.values()):
        cause = f"{url} is empty"
    elif is_mass_delete(len(losses), live):
        cause = f"{len(losses)} of {live} documents in {url} are gone, emptied or excluded"
    else:
        return
    if losses:
        plan.held, ids = losses, {work.before.id for work in losses}
        plan.deletions = [work for work in plan.deletions if work.before.id not in ids]
        plan.problems.append(
            f"{plan.source.name}: {cause}, so deletions are held for {len(losses)} of its documents.\n"
            "Check that it is mounted. To delete them: ragline sync --allow-mass-delete"
        )
    elif listing.missing:
        plan.unlisted = {"": cause}
        plan.problems.append(f"{plan.source.name}: {cause}. Check its url, and that it is mounted.")


def _remark(plan: Plan, listing: Listing, sidecars: Sidecars) -> None:
    name, borrowed = plan.source.name, sidecars.borrowed()
    for place, cause in listing.unlisted.items():
        place = place or plan.source.settings.url
        plan.problems.append(f"{name}: cannot list {place}: {cause}. Nothing there was deleted or updated.")
    for rule in plan.source.settings.rules if listing.files and not listing.partial else ():
        if (rule.acl is not None or rule.tenant) and not any(map(matcher((rule.glob,)), listing.files)):
            plan.notices.append(
                f"{name}: the rule for {rule.glob} matches no file. Globs start at the source."
            )
    for path, sidecar in borrowed.items():
        plan.problems.append(
            f"{name}: {path} was renamed away from {sidecar}, which still applies to it.\n"
            f"Rename the sidecar to {path}.meta.json, or remove it."
        )
    explained = {*borrowed.values(), *(f"{path}.meta.json" for path in listing.skipped)}
    for sidecar in sorted(set(sidecars.orphans) - explained):
        plan.notices.append(f"{name}: {sidecar} applies to nothing: there is no {owner(sidecar)}.")
