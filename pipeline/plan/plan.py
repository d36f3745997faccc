"""Compares a source's listing with the ledger. A plan is data: making one changes and parses nothing."""

import re
import shlex
import shutil
import weakref
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock

from ragline.pipeline import parse
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, records
from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan import holds
from ragline.pipeline.plan.brake import brake
from ragline.pipeline.plan.own_access import misnamed_sidecars, own_sidecars, owner
from ragline.pipeline.plan.read import FileReader, ListedFile
from ragline.pipeline.plan.scope import among, files_named, survey
from ragline.pipeline.plan.work import Delete, Ingest, Relabel
from ragline.pipeline.sources import Entry, Listing
from ragline.pipeline.sources.rules import is_under, labels_for, matcher
from ragline.schemas.access import OPEN
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.ledger import DocumentRow, RuleState, Source, document_id, steps_key_of
from ragline.schemas.reports import SyncRequest

# NULs count as blank only in UTF-16 or 32. Alone, they are what a crash leaves of a file.
_BLANK = re.compile(rb"(\xef\xbb\xbf)?\s*|(\xff\xfe|\xfe\xff)[\s\0]*")
_SPOOL_IN_MEMORY = 16 * 2**20


@dataclass
class Plan:
    source: Source
    deletions: list[Delete] = field(default_factory=list)
    changes: list[Relabel | Ingest] = field(default_factory=list)
    held_deletions: list[Delete] = field(default_factory=list)
    steps_key: str = ""  # Of the source's enrichment steps as they are now.
    other_steps: list[str] = field(default_factory=list)  # The ids of the documents that other steps made.
    rules: dict[str, RuleState] | None = None  # How the access rules stand, if that has changed.
    skipped: dict[str, str] = field(default_factory=dict)  # As in Listing.
    unlisted: dict[str, str] = field(default_factory=dict)  # As in Listing.
    private: list[str] = field(default_factory=list)  # Everyone can search these, but not read the file.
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
    """Plans the files whose listing has changed, or those that `paths` name.

    It reads the changed files, so that narrower access can apply before anything is parsed or embedded.
    `release` has the ids of the held documents whose access may widen.
    """
    with kb.ledger.begin() as db:
        recorded, held = records.rule_states(db, source.name), documents.held(db, source.name)
    known, listing = survey(kb, source, paths, recorded)
    named, reader = {*paths, *files_named(paths)}, FileReader(kb, source)
    rules = holds.rule_states(source, listing, known, recorded, request)
    dead = holds.unacknowledged_rules(source.settings, rules)
    released = {row.path for row in held if row.id in release}
    released |= holds.no_longer_held(source.settings, listing, held, rules)
    sidecars, misnamed = own_sidecars(listing), misnamed_sidecars(listing)
    listed = _describer(reader, listing, sidecars, misnamed, released, dead)
    if named:
        unread = among(listing.files, named) | {path for path in sidecars if sidecars[path] in named}
        unread |= {path for path, others in misnamed.items() if not named.isdisjoint(others)}
    else:
        unread = {path for path in listing.files if request.rehash or _differs(listed(path), known.get(path))}
        unread |= released & listing.files.keys()
    absent = (path for path in known if path not in listing.files and path not in listing.sidecars)
    gone = [path for path in absent if path not in listing.kept and not is_under(path, listing.unlisted)]
    live = ((path, row) for path, row in known.items() if row.live and (path in unread or not named))
    other_steps = {path for path, row in live if steps_key_of(row.parse_key) != reader.steps_key}
    ids = [document_id(source.name, path) for path in {*unread, *gone, *other_steps}]
    rows = {row.path: row for row in kb.ledger.query(documents.by_id, ids).values()}

    plan = Plan(source, steps_key=reader.steps_key, skipped=listing.skipped, unlisted=listing.unlisted)
    plan.other_steps = [document_id(source.name, path) for path in other_steps]
    plan.rules = rules if rules != recorded else None
    for path in filter(rows.__contains__, gone):
        before = replace(rows[path], revision=known[path].revision)
        plan.deletions.append(Delete(before, before.deleted(), source))
    files = [(rows.get(path) or DocumentRow.new(source.name, path), listed(path)) for path in sorted(unread)]
    arrived = _read_changes(plan, reader, files, _Spool(kb.state), request.dry_run)
    if not (request.allow_mass_delete or listing.certain):
        _hold_deletions(plan, listing, *brake(source, plan.deletions, listing, known, arrived))
    if named:  # The brake has seen all that is gone, but only what was named goes now.
        going = among((work.before.path for work in plan.deletions), named)
        plan.deletions = [work for work in plan.deletions if work.before.path in going]
    # Changed steps start from the stored parse, so they also reach the files that cannot be read now.
    other_steps -= {work.before.path for work in (*plan.deletions, *plan.changes)}
    plan.changes += [Relabel(rows[path], rows[path], source) for path in sorted(other_steps & rows.keys())]
    _add_messages(plan, listing, sidecars, dead)
    return plan


class _Spool:
    """Keeps the bytes that a plan has read until they are parsed, in memory or in a file with no name."""

    def __init__(self, state: Path) -> None:
        self._folder, self._lock = str(state) if state.exists() else None, Lock()
        self._file = SpooledTemporaryFile(_SPOOL_IN_MEMORY, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, data: bytes) -> Callable[[], bytes] | None:
        """Returns a function that gives the bytes back, or None if the disk has no room to spare."""
        with suppress(OSError):
            end = (start := self._file.tell()) + len(data)
            if end <= _SPOOL_IN_MEMORY or end < shutil.disk_usage(self._folder or ".").free / 4:
                self._file.write(data)
                self._file.flush()
                return lambda: self._read(start, end - start)
        return None

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def _describer(
    reader: FileReader,
    listing: Listing,
    sidecars: dict[str, str],
    misnamed: dict[str, tuple[str, ...]],
    released: Collection[str],
    dead: list[holds.DeadRule],
) -> Callable[[str], ListedFile]:
    """Returns a function that describes a listed file.

    Its listing key has the connector's keys of the file and its sidecars, and then digests of the source's
    rules, the OCR languages and all other settings, with `|` between them.
    """
    limit = reader.settings.max_file_mb * 2**20
    rules = reader.source.settings.model_copy(update={"steps": (), "steps_version": ""}), parse.VERSION
    settings = "|".join(
        digest(part)[:8] for part in ([rules, reader.live_parsers], reader.languages, reader.conditions)
    )
    holding, unknown = tuple(rule for rule in dead if rule.example), Entry(0, None)
    all_misnamed = {other for others in misnamed.values() for other in others}

    def describe(path: str) -> ListedFile:
        entry, sidecar, others = listing.files[path], sidecars.get(path), misnamed.get(path, ())
        keys = [entry.listing_key, listing.sidecars[sidecar].listing_key if sidecar else "-"]
        keys += [listing.files.get(other, unknown).listing_key for other in others]
        key = None if None in keys else f"{'|'.join(map(str, keys))}|{entry.size > limit:d}{settings}"
        return ListedFile(entry.size, key, sidecar, others, path in all_misnamed, path in released, holding)

    return describe


def _differs(file: ListedFile, row: Known | None) -> bool:
    """OCR languages count only for a file that needed OCR, and other settings for one not indexed."""
    if not (row and row.listing_key and file.listing_key):
        return True
    if file.listing_key == row.listing_key:
        return False
    ignored = 0 if row.failed or not row.live else 1 if row.needed_ocr else 2
    return file.listing_key.rsplit("|", ignored)[0] != row.listing_key.rsplit("|", ignored)[0]


def _read_changes(
    plan: Plan, reader: FileReader, files: list[tuple[DocumentRow, ListedFile]], spool: _Spool, dry_run: bool
) -> Counter[str]:
    """Adds these files' work to the plan, and counts the content hashes that are new to their path.

    A new file is left for `converge` to read, unless it may be a renamed one or this is a dry run.
    """
    sizes_gone = {work.before.size for work in plan.deletions}
    hashes_gone = {work.before.content_hash for work in plan.deletions}
    arrived: Counter[str] = Counter()
    for before, file in files:
        if before.state == "deleted" and not (dry_run or file.size in sizes_gone):
            plan.changes.append(Ingest(before, before, plan.source, file))
            continue
        reading = reader.read(before, file)
        if not before.labels or reading.content_hash != before.content_hash:
            arrived[reading.content_hash] += 1
        data = reading.load() if reading.load else b""
        if not reading.is_new:
            plan.changes += [Relabel(before, reading.row, plan.source)] * (reading.row != before)
        elif _BLANK.fullmatch(data):
            emptied = replace(reading.row, attempt=None).skipped("empty")
            plan.deletions.append(Delete(before, emptied, plan.source))
        else:
            parsed_before = reading.content_hash in hashes_gone
            reading = reading._replace(load=None if dry_run or parsed_before else spool.keep(data))
            plan.changes.append(Ingest(before, reading.row, plan.source, file, reading))
    return arrived


def _hold_deletions(plan: Plan, listing: Listing, held: list[Delete], message: str) -> None:
    if held:
        plan.held_deletions, ids = held, {work.before.id for work in held}
        plan.deletions = [work for work in plan.deletions if work.before.id not in ids]
        plan.problems.append(message)
    elif listing.missing:
        plan.unlisted = {"": (cause := f"{plan.source.settings.url} is missing")}
        plan.problems.append(f"{plan.source.name}: {cause}. Check its url, and that it is mounted.")


def _add_messages(plan: Plan, listing: Listing, sidecars: dict[str, str], dead: list[holds.DeadRule]) -> None:
    name, settings = plan.source.name, plan.source.settings
    for place, cause in listing.unlisted.items():
        place = place or settings.url
        plan.problems.append(f"{name}: cannot list {place}: {cause}. Nothing there was deleted or updated.")
    for rule, example in dead:
        used_to_match = f"It used to match {example}, so new files are held."
        effect = used_to_match if example else "Globs start at the source."
        plan.problems.append(
            f"{name}: the access rule for {rule.glob} matches no file. {effect}\n"
            "Mend the rule in the config. To accept it as it is: "
            + shlex.join(["ragline", "sync", "--allow-wider-access", "--only", rule.glob])
        )
    for glob in _unused_excludes(settings, listing):
        plan.warnings.append(f"{name}: the exclude {glob} matches no file. Globs start at the source.")
    if listing.partial:
        return
    if len(listing.private) < len(listing.files):
        without_sidecar = (path for path in listing.private if path not in sidecars)
        plan.private = [path for path in without_sidecar if labels_for(settings, path).acl == OPEN]
    explained = {*sidecars.values(), *(f"{path}.meta.json" for path in listing.skipped)}
    for sidecar in sorted(listing.sidecars.keys() - explained):
        plan.notices.append(f"{name}: {sidecar} applies to nothing: there is no {owner(sidecar)}.")


def _unused_excludes(settings: SourceSettings, listing: Listing) -> list[str]:
    if listing.partial or listing.unlisted or not listing.files:
        return []
    places = [place for path in listing.skipped for place in (path, f"{path}/")]
    folders = tuple(f"{path.lower()}/" for path in listing.skipped)
    globs = [glob for glob in settings.exclude if not glob.startswith("!")]
    visible = [glob for glob in globs if not glob.lower().lstrip("/").startswith(folders)]
    return [glob for glob in visible if not any(map(matcher((glob,)), chain(places, listing.files)))]
