"""A sync's report: what a run has done, or what a dry run foretells."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ragline.pipeline.ledger import cache, documents, records
from ragline.pipeline.plan.plan import Plan
from ragline.pipeline.plan.scope import among, files_named
from ragline.pipeline.plan.work import Ingest, Work
from ragline.pipeline.recipe import rebuild_due
from ragline.pipeline.run import Results, Run
from ragline.pipeline.sources.rules import matcher
from ragline.schemas.base import digest
from ragline.schemas.document import Document
from ragline.schemas.ledger import Action, DocumentRow, action_between, document_id, failure_key
from ragline.schemas.reports import DocumentCounts, Failure, Listed, Planned, Remark, SyncReport, SyncRequest

_HELD = "its deletion is held by the brake; to apply it: ragline sync --allow-mass-delete"
_HELD_ACCESS = "it is held under its old access; to let it open: ragline sync --allow-wider-access"
_PRIVATE = "only its owner can read the file, but everyone can search it; close it by a rule, or exclude it"
_MOST_NAMED = 10
_Remark = TypeVar("_Remark", Failure, Remark)


@dataclass
class _States:
    """How the documents of some sources stand."""

    indexed: int
    failures: dict[str, Failure]  # By document id, as the skips.
    skips: dict[str, Remark]
    holds: dict[str, DocumentRow]


def is_released(request: SyncRequest, path: str) -> bool:
    return request.allow_wider_access and (not request.only or matcher(request.only)(path))


def report_run(
    run: Run, plans: Sequence[Plan], results: Results, paths: Collection[str], released: Sequence[DocumentRow]
) -> SyncReport:
    """Reports a run. With `paths`, which events named, it lists only the documents under those."""
    report, states = _as_it_stands(run, plans)
    report.released = _with_reasons([row for row in released if row.id not in states.holds])
    if named := files_named(paths):
        remarks: list[Failure | Remark | DocumentRow] = [*states.failures.values(), *states.skips.values()]
        remarks += [*states.holds.values(), *report.warnings]
        concerned = among((remark.path for remark in remarks), {*named, *paths})
        states.failures = {id: entry for id, entry in states.failures.items() if entry.path in concerned}
        states.skips = {id: skip for id, skip in states.skips.items() if skip.path in concerned}
        states.holds = {id: row for id, row in states.holds.items() if row.path in concerned}
        report.warnings = [warning for warning in report.warnings if warning.path in concerned]
    return _counted(report, states, results.actions)


def forecast(run: Run, request: SyncRequest, plans: Sequence[Plan]) -> SyncReport:
    """The report that applying these plans would give, if every new file parsed."""
    report, states = _as_it_stands(run, plans)
    report.dry_run = True
    actions: dict[str, Action] = {}
    for plan in plans:
        name = plan.source.name
        if count := len(plan.other_steps):
            report.notices.append(f"{name}: the steps have changed, and would run on {count:,} documents.")
        for held in plan.held_deletions:
            report.plan.append(Planned(source=name, path=held.before.path, action="held"))
        for work in [*plan.deletions, *_with_holds(run, plan)]:
            if action := _pretend(states, work):
                actions[work.after.id] = action
                report.plan.append(Planned(source=name, path=work.after.path, action=action))
    released = [row for row in states.holds.values() if is_released(request, row.path)]
    report.released = _with_reasons([states.holds.pop(row.id) for row in released])
    return _counted(report, states, actions)


def _with_reasons(held: Sequence[DocumentRow]) -> list[Remark]:
    return [Remark(source=row.source, path=row.path, reason=row.hold.reason) for row in held if row.hold]


def _with_holds(run: Run, plan: Plan) -> Iterator[Work]:
    """The plan's changes. A dry run parses nothing, so it knows a moved or copied text by its bytes alone."""
    from ragline.pipeline.converge.copies import CopyCheck

    copies = CopyCheck(run, {})
    keys = run.kb.ledger.query(documents.parse_keys, plan.source.name)
    for work in plan.changes:
        if isinstance(work, Ingest) and (reading := work.reading) and reading.content_hash in keys:
            key = cache.plain_parse(keys[reading.content_hash])
            for document in run.kb.ledger.query(cache.load_blobs, Document, [key]).values():
                hold = copies.checked(work, reading, work.after, document).hold
                work = replace(work, after=replace(work.after, hold=hold))
        yield work


def _pretend(states: _States, work: Work) -> Action | None:
    """Changes the states as committing the work would."""
    row, is_new = work.after, isinstance(work, Ingest)
    left_out = states.failures.get(row.id) if work.before.state == "indexed" else None
    state = "indexed" if is_new else row.state
    states.indexed += (state == "indexed") - (work.before.state == "indexed" and not left_out)
    for remarks in (states.failures, states.skips, states.holds):
        remarks.pop(row.id, None)
    if row.hold and (row.labels or is_new):
        states.holds[row.id] = row
    if state == "failed":
        acknowledged = row.acknowledged == failure_key(row.reason, row.attempt)
        states.failures[row.id] = Failure(
            source=row.source, path=row.path, stage=row.stage, reason=row.reason, acknowledged=acknowledged
        )
    elif left_out and state == "indexed" and not is_new:  # Its text is the same, so it fails again.
        states.failures[row.id] = left_out
        states.indexed -= 1
    elif state == "skipped":
        states.skips[row.id] = Remark(source=row.source, path=row.path, reason=row.reason)
    if is_new:
        return "updated" if row.labels else "added"
    return action_between(work.before, row)


def _as_it_stands(run: Run, plans: Sequence[Plan]) -> tuple[SyncReport, _States]:
    """Starts a report with what the plans and the ledger say now."""
    names = [plan.source.name for plan in plans]
    report = SyncReport(sources=names, chunks=run.chunks, tokens_embedded=run.tokens)
    with run.kb.ledger.begin() as db:
        states = _States(
            sum(count for name, count in documents.count_by_source(db, "indexed").items() if name in names),
            _by_id(documents.failures(db), names),
            _by_id(documents.skips(db), names),
            {row.id: row for name in names for row in documents.held(db, name)},
        )
        report.warnings = [warning for warning in documents.warnings(db) if warning.source in names]
        report.rebuild_due = rebuild_due(run.kb.config, records.live_generation(db))
    for name, plan in zip(names, plans, strict=True):
        report.held_deletions += len(plan.held_deletions)
        for work in plan.held_deletions:
            report.held.append(Remark(source=name, path=work.before.path, reason=_HELD))
        report.unlisted += [Remark(source=name, path=path, reason=why) for path, why in plan.unlisted.items()]
        report.skipped += [Remark(source=name, path=path, reason=why) for path, why in plan.skipped.items()]
        report.problems += plan.problems
        report.warnings += [Remark(source=name, path=path, reason=_PRIVATE) for path in plan.private]
        report.notices += [*plan.warnings, *plan.notices]
        rules = digest(plan.source.settings)
        report.listed[name] = Listed(rules=rules, troubled=bool(plan.problems), warnings=plan.warnings)
    return report, states


def _by_id(remarks: Sequence[_Remark], sources: Collection[str]) -> dict[str, _Remark]:
    return {document_id(remark.source, remark.path): remark for remark in remarks if remark.source in sources}


def _counted(report: SyncReport, states: _States, actions: Mapping[str, Action]) -> SyncReport:
    report.failures = [failure for failure in states.failures.values() if not failure.acknowledged]
    report.acknowledged = [failure for failure in states.failures.values() if failure.acknowledged]
    _enter_holds(report, list(states.holds.values()))
    report.skipped += states.skips.values()
    done = Counter[str](action for id, action in actions.items() if id not in states.failures)
    counts = {action: done[action] for action in ("added", "updated", "retagged")}
    unchanged = max(0, states.indexed - sum(counts.values()) - report.held_deletions)
    others = {"deleted": done["deleted"], "skipped": len(report.skipped), "failed": len(states.failures)}
    report.documents = DocumentCounts(**counts, **others, unchanged=unchanged)
    return report


def _enter_holds(report: SyncReport, rows: Sequence[DocumentRow]) -> None:
    """Only `problems` says where a held text came from, because a job's sender can see `held`."""
    report.held_access = len(rows)
    report.notices += [f"Released {held.source}/{held.path}: {held.reason}." for held in report.released]
    report.held += [Remark(source=row.source, path=row.path, reason=_HELD_ACCESS) for row in rows]
    for source in dict.fromkeys(row.source for row in rows):
        held = [f"  {row.path}: {row.hold.reason}" for row in rows if row.source == source and row.hold]
        lines = [line.replace("\n", " ") for line in held[:_MOST_NAMED]]
        if len(held) > _MOST_NAMED:
            lines.append(f"  ... and {len(held) - _MOST_NAMED:,} more, which --json lists")
        head = f"{source}: access is held for {len(held):,} of its documents, which would reach more readers."
        way = "Give them a rule or a list. To let them open: ragline sync --allow-wider-access [--only GLOB]"
        report.problems.append("\n".join([head, *lines, way]))
