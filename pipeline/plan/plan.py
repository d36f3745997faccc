"""Compares a source's listing with the ledger. A plan is data: making one changes nothing."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from ragline.pipeline import parse
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, records
from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan import dead_rules
from ragline.pipeline.plan.read import Parsing, Reading, reader_of
from ragline.pipeline.plan.scope import among, files_named, may_exist, survey
from ragline.pipeline.plan.sidecars import misnamed_sidecars, own_sidecars, owner
from ragline.pipeline.plan.work import DeadRule, Unread, Work
from ragline.pipeline.sources import Entry, Listing
from ragline.pipeline.sources.rules import labels_for, places_of
from ragline.schemas.access import OPEN
from ragline.schemas.base import digest
from ragline.schemas.ledger import DocumentRow, RuleState, Source, document_id
from ragline.schemas.reports import SyncRequest

# NULs count only in UTF-16 or 32. Alone, they are what a crash leaves of a file.
_BLANK = re.compile(rb"(\xef\xbb\xbf)?\s*|(\xff\xfe|\xfe\xff)[\s\0]*")
_FEW = 10  # Deletions that the brake always lets through.
_STRAYS = 2


@dataclass
class Plan:
    source: Source
    deletions: list[Work] = field(default_factory=list)
    changes: list[Work] = field(default_factory=list)
    held: list[Work] = field(default_factory=list)  # Deletions.
    rules: dict[str, RuleState] | None = None  # How the access rules stand, if that has changed.
    skipped: dict[str, str] = field(default_factory=dict)
    unlisted: dict[str, str] = field(default_factory=dict)
    private: list[str] = field(default_factory=list)  # Open to everyone here, but not on their disk.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # About the source's settings.
    notices: list[str] = field(default_factory=list)


def plan_source(
    kb: KnowledgeBase,
    source: Source,
    request: SyncRequest,
    paths: Collection[str] = (),
    release: Collection[str] = (),
) -> Plan:
    """Reads the files whose listing has changed, or those that `paths` name.

    New ones are left to `converge`, but for a dry run. `release` has the ids of held documents to let open.
    """
    with kb.ledger.begin() as db:
        recorded, held = records.rule_states(db, source.name), documents.held(db, source.name)
    known, listing = survey(kb, source, paths, recorded)
    named, parsing = {*paths, *files_named(paths)}, Parsing.of(kb)
    rules = dead_rules.rule_states(source.settings, listing, known, recorded, request)
    dead = dead_rules.open_cases(source.settings, rules)
    released = {row.path for row in held if row.id in release}
    released |= dead_rules.no_longer_held(source.settings, listing, held, rules)
    sidecars, misnamed = own_sidecars(listing), misnamed_sidecars(listing)
    listed = _lister(source, listing, sidecars, misnamed, parsing, released, dead)
    if named:
        unread = among(listing.files, named) | {path for path, it in sidecars.items() if it in named}
        unread |= {path for path, others in misnamed.items() if not named.isdisjoint(others)}
    else:
        unread = {path for path in listing.files if request.rehash or _differs(listed(path), known.get(path))}
        unread |= released & listing.files.keys()
    gone = [path for path in known if not may_exist(listing, path)]
    with kb.ledger.begin() as db:
        found = documents.by_id(db, [document_id(source.name, path) for path in [*unread, *gone]])
    rows = {row.path: row for row in found.values()}

    plan = Plan(source, skipped=listing.skipped, unlisted=listing.unlisted)
    plan.rules = rules if rules != recorded else None
    for path in filter(rows.__contains__, gone):
        before = replace(rows[path], revision=known[path].revision)
        plan.deletions.append(Work(before, before.deleted(), source))
    befores = [rows.get(path) or DocumentRow.new(source.name, path) for path in sorted(unread)]
    arrived = _read_changes(kb, plan, befores, listed, parsing, request.dry_run)
    if not (request.allow_mass_delete or listing.certain):
        _brake(plan, listing, known, arrived)
    if named:  # The brake has seen all that is gone, but only what was named goes now.
        going = among((work.before.path for work in plan.deletions), named)
        plan.deletions = [work for work in plan.deletions if work.before.path in going]
    _remark(plan, listing, sidecars, dead)
    return plan


def is_mass_delete(going: int, all: int) -> bool:
    return going > max(all / 2, _FEW)


def _lister(
    source: Source,
    listing: Listing,
    sidecars: dict[str, str],
    misnamed: dict[str, tuple[str, ...]],
    parsing: Parsing,
    released: Collection[str],
    dead: list[DeadRule],
) -> Callable[[str], Unread]:
    """Describes a listed file. Its stamp ends with the OCR languages, then all other parsing settings."""
    limit = parsing.settings.max_file_mb * 2**20
    settings = "|".join(
        digest(it)[:8] for it in ((source.settings, parse.VERSION), parsing.languages, parsing)
    )
    holding, unknown = tuple(it for it in dead if it.example), Entry(0, None)

    beside_owners = {it for others in misnamed.values() for it in others}

    def listed(path: str) -> Unread:
        entry, sidecar, others = listing.files[path], sidecars.get(path), misnamed.get(path, ())
        listing_keys = [entry.listing_key, listing.sidecars[sidecar].listing_key if sidecar else "-"]
        listing_keys += [listing.files.get(it, unknown).listing_key for it in others]
        listing_key = (
            None
            if None in listing_keys
            else f"{'|'.join(map(str, listing_keys))}|{entry.size > limit:d}{settings}"
        )
        return Unread(
            entry.size, listing_key, sidecar, others, path in beside_owners, path in released, holding
        )

    return listed


def _differs(file: Unread, row: Known | None) -> bool:
    """Parsing settings matter to a file that failed, and the OCR languages to one that needed OCR."""
    if not (row and row.listing_key and file.listing_key):
        return True
    ignored = 0 if row.failed else 1 if row.needed_ocr else 2
    return (
        file.listing_key != row.listing_key
        and file.listing_key.rsplit("|", ignored)[0] != row.listing_key.rsplit("|", ignored)[0]
    )


def _read_changes(
    kb: KnowledgeBase,
    plan: Plan,
    rows: Collection[DocumentRow],
    listed: Callable[[str], Unread],
    parsing: Parsing,
    dry_run: bool,
) -> Counter[str]:
    """Enters these rows' files into the plan. Returns the hashes of the bytes that are new to their path."""
    read = reader_of(kb, plan.source, parsing)
    sizes_gone = {work.before.size for work in plan.deletions}
    arrived: Counter[str] = Counter()
    for before in rows:
        file = listed(before.path)
        if before.state == "deleted" and not (dry_run or file.size in sizes_gone):
            plan.changes.append(Work(before, before, plan.source, file))
            continue
        reading = read(before, file)
        if not before.labels or reading.content_hash != before.content_hash:
            arrived[reading.content_hash] += 1
        _enter(plan, before, file, reading)
    return arrived


def _enter(plan: Plan, before: DocumentRow, file: Unread, reading: Reading) -> None:
    if reading.data is not None and _BLANK.fullmatch(reading.data):
        plan.deletions.append(Work(before, replace(reading.row, attempt=None).skipped("empty"), plan.source))
    elif reading.data is not None:
        plan.changes.append(Work(before, reading.row, plan.source, file))
    elif reading.row != before:
        plan.changes.append(Work(before, reading.row, plan.source))


def _brake(plan: Plan, listing: Listing, known: dict[str, Known], arrived: Counter[str]) -> None:
    losses, failed = [], []
    for work in plan.deletions:
        if work.before.labels and arrived[work.before.content_hash]:
            arrived[work.before.content_hash] -= 1  # A rename.
        elif work.before.labels:
            losses.append(work)
        elif work.before.state == "failed" and work.after.state == "deleted":
            failed.append(work)
    live, url = sum(row.live for row in known.values()), plan.source.settings.url
    if listing.missing:
        cause, held = f"{url} is missing", losses + failed
    elif not (listing.files or listing.unlisted or listing.excluded):
        cause, held = f"{url} is empty", losses + failed
    elif is_mass_delete(len(losses), live):
        cause, held = (
            f"{len(losses)} of {live} documents in {url} are gone, emptied or excluded",
            losses + failed,
        )
    elif emptied := _emptied_folders(listing, known, losses):
        inside = among((work.before.path for work in losses + failed), emptied)
        cause = f"the folder {', '.join(emptied)} of {url} has lost all its documents"
        held = [work for work in losses + failed if work.before.path in inside]
    else:
        return
    if held:
        plan.held, ids = held, {work.before.id for work in held}
        plan.deletions = [work for work in plan.deletions if work.before.id not in ids]
        moved = f"If it has moved: ragline sync NEW_FOLDER --name {shlex.quote(plan.source.name)}\n"
        plan.problems.append(
            f"{plan.source.name}: {cause}, so deletions are held for {len(held)} of its documents.\n"
            + moved * (listing.missing and not plan.source.configured)
            + "Check that it is mounted. To delete them: ragline sync --allow-mass-delete"
        )
    elif listing.missing:
        plan.unlisted = {"": cause}
        plan.problems.append(f"{plan.source.name}: {cause}. Check its url, and that it is mounted.")


def _emptied_folders(listing: Listing, known: dict[str, Known], losses: list[Work]) -> list[str]:
    """The folders that are there but have lost all their many documents, as when a mounted share drops."""
    lost = Counter(_folders_of(work.before.path for work in losses))
    if not (many := {it for it, count in lost.items() if count > _FEW}.intersection(listing.folders)):
        return []
    # A marker that says "not mounted" does not count, nor a file or two that were saved there meanwhile.
    filled = Counter(_folders_of(path for path, entry in listing.files.items() if entry.size))
    newest = max(work.before.created_at for work in losses)
    old = [path for path in listing.files if path in known and 0 < known[path].created_at <= newest]
    many = {it for it in many if filled[it] <= _STRAYS}
    return sorted(many.difference(_folders_of([*old, *listing.unlisted, *listing.excluded])))


def _folders_of(paths: Iterable[str]) -> Iterable[str]:
    return (folder for path in paths for folder in places_of(path)[1:-1])


def _remark(plan: Plan, listing: Listing, sidecars: dict[str, str], dead: list[DeadRule]) -> None:
    name, settings = plan.source.name, plan.source.settings
    for place, cause in listing.unlisted.items():
        place = place or settings.url
        plan.problems.append(f"{name}: cannot list {place}: {cause}. Nothing there was deleted or updated.")
    for rule, example in dead:
        effect = (
            f"It used to match {example}, so new files are held." if example else "Globs start at the source."
        )
        plan.problems.append(
            f"{name}: the access rule for {rule.glob} matches no file. {effect}\n"
            "Mend the rule in the config. To accept it as it is: "
            + shlex.join(["ragline", "sync", "--allow-wider-access", "--only", rule.glob])
        )
    plan.warnings += [
        f"{name}: the exclude {glob} matches no file. Globs start at the source."
        for glob in dead_rules.unused_excludes(settings, listing)
    ]
    if listing.partial:
        return
    if len(listing.private) < len(listing.files):
        plan.private = [
            path
            for path in listing.private
            if path not in sidecars and labels_for(settings, path).acl == OPEN
        ]
    explained = {*sidecars.values(), *(f"{path}.meta.json" for path in listing.skipped)}
    for sidecar in sorted(listing.sidecars.keys() - explained):
        plan.notices.append(f"{name}: {sidecar} applies to nothing: there is no {owner(sidecar)}.")
