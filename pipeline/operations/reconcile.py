"""Reconcile: compares sources, ledger and Qdrant, and repairs what differs."""

from dataclasses import replace

from ragline.pipeline.converge import generations
from ragline.pipeline.converge.drift import discard_damaged, find_cache_damage, find_drift, repair
from ragline.pipeline.knowledge_base import EMBEDDED, KnowledgeBase
from ragline.pipeline.ledger import placements, records
from ragline.pipeline.ledger.engine import salvage
from ragline.pipeline.operations.sync import sync
from ragline.pipeline.plan.brake import is_mass_delete
from ragline.pipeline.run import Run
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.reports import SyncRequest
from ragline.schemas.upkeep import ReconcileReport, ReconcileRequest

_OUT_OF_REACH = 10**9  # More writes than any run makes.


def reconcile(run: Run, request: ReconcileRequest) -> ReconcileReport:
    if request.adopt and request.dry_run:
        raise RaglineError("--adopt changes who owns the index, so it cannot be part of a dry run.")
    report = ReconcileReport(dry_run=request.dry_run, chunks=run.chunks)
    with run.kb.ledger.repairing():
        if damaged := salvage.damaged_tables(run.kb.ledger):
            _salvage(run.kb, damaged, report)
        if not (damaged and request.dry_run):
            _reconcile(run, request, report, salvaged=bool(damaged))
    return report


def _reconcile(run: Run, request: ReconcileRequest, report: ReconcileReport, salvaged: bool) -> None:
    ahead = None if request.adopt else _mark_ahead(run.kb)
    run = replace(run, kb=run.kb.variant(adopting=request.adopt or ahead is not None))
    kb, syncs, left_out = run.kb, [], 0
    look = SyncRequest(dry_run=request.dry_run, allow_mass_delete=request.allow_mass_delete, rehash=True)
    with kb.ledger.begin() as db:
        live = records.live_generation(db)
        unfinished = set(placements.stale(db, live.id) if live else ())
    if request.adopt:
        if not live:
            generations.ensure_live(kb)
        report.notices += _claim(kb)
    elif ahead and live and not request.dry_run:
        # The index keeps a mark far ahead of the ledger until the repair is done. So after a crash, all
        # other commands are still refused.
        with kb.ledger.writing():
            kb.store(live).mark(ahead := OwnerMark(ahead.ledger, ahead.commit + _OUT_OF_REACH))
    if (kb.adopting or salvaged) and not request.dry_run:
        # This ledger may be behind, and so would take newer points for orphans and restore deleted ones.
        syncs.append(sync(run, look))
    live = generations.require_live(kb)
    report.wrong_alias = not generations.alias_is_right(kb, live)
    drift = run.executor.run("compare", (), find_drift, run, live)
    report.checked, report.missing, report.altered = drift.checked, drift.missing, drift.altered
    report.orphaned = len(drift.orphans)
    if drift.unsearchable:
        report.notices.append(
            "Searches did not find chunks that Qdrant holds, so its indexes are damaged and all points count "
            "as missing. The repair makes the collection anew from the ledger."
        )
    held = is_mass_delete(report.orphaned, report.checked) and not request.allow_mass_delete
    if held:
        report.held_deletions = report.orphaned
        report.problems.append(
            f"{report.orphaned} of the {report.checked} points in Qdrant are unknown to the ledger, so none "
            "was deleted.\nCheck that this is the right ledger. To delete them: "
            "ragline reconcile --allow-mass-delete"
        )
    else:
        fate = "would be removed" if request.dry_run else "were removed"
        report.notices += [
            f"{name}: points that the ledger does not know {fate}. "
            "If it was pushed after the ledger's backup, push it again."
            for name in sorted(drift.orphaned_documents)
        ]
    damage = run.executor.run("compare", (), find_cache_damage, kb, live)
    report.notices += damage.notices()
    if not request.dry_run:
        discard_damaged(kb, live, damage)
        left_out = len(repair(run, live, drift, orphans=not held).left_out)
        if ahead:
            with kb.ledger.writing(), kb.ledger.begin() as db:
                records.skip_to_commit(db, ahead.commit)

    syncs.append(synced := sync(run, look))
    if not drift.lost:
        report.stale_documents = len((unfinished | damage.documents.keys()) - drift.damaged)
    for found in (each.documents for each in syncs):
        report.stale_documents += found.added + found.updated + found.retagged + found.deleted
    report.failures, report.listed = synced.failures, synced.listed
    report.notices += synced.notices
    report.problems += synced.problems
    report.held_deletions += synced.held_deletions
    if not request.dry_run:
        generations.point_alias(kb)
        report.repaired = max(0, report.drift - held * report.orphaned - left_out)


def _salvage(kb: KnowledgeBase, damaged: list[str], report: ReconcileReport) -> None:
    found = f"The ledger {kb.ledger.name} has damaged pages, in: {', '.join(damaged)}."
    if report.dry_run:
        report.problems.append(f"{found} Nothing else was checked. To repair it: ragline reconcile")
    elif lost := salvage.rewrite(kb.ledger, damaged):
        raise RaglineError(
            f"{found} Rows of {lost} are lost, and cannot be made again. Nothing was changed.\n"
            + kb.ledger.how_to_restore()
        )
    else:
        report.notices.append(f"{found} It was rewritten with all the rows that could be read.")


def _mark_ahead(kb: KnowledgeBase) -> OwnerMark | None:
    """The embedded index's mark, if the ledger is an older copy of the one that wrote it.

    That is a restored backup. It needs no --adopt, since no other copy can be using this state folder.
    """
    live = kb.ledger.query(records.live_generation)
    if not live or {live.backend, kb.backend} != {EMBEDDED}:
        return None
    marks = kb.store(live).marks()
    ours = kb.ledger.query(records.identity)
    return next((mark for mark in marks if mark.ledger == ours.ledger and mark.commit > ours.commit), None)


def _claim(kb: KnowledgeBase) -> list[str]:
    """Gives the ledger and its collections a new id, so that every other copy of the ledger is refused."""
    with kb.ledger.writing():
        aliased = kb.store(generations.require_live(kb)).aliased()  # Refuses a stranger's, before any change.
        with kb.ledger.begin() as db:
            kept, ours = records.kept_generations(db), records.identity(db)
        stores = [kb.store(generation) for generation in kept]
        # Another ledger's shard has the same name as ours, but perhaps another model.
        foreign = kb.backend == EMBEDDED and any(mark.ledger != ours.ledger for mark in stores[0].marks())
        for generation in kept:
            if foreign or generation.backend != kb.backend:  # The latter is a move.
                generations.ensure_collection(kb, generation, damaged=foreign)
        mark = kb.ledger.query(records.new_identity)
        for store in stores:
            if store.exists():
                store.mark(mark)
    if not aliased or aliased[0] in [store.location for store in stores]:
        return []
    return [
        f"The alias pointed to {aliased[0]}, which this ledger does not know. "
        "gc and purge will not reach that collection: delete it in Qdrant."
    ]
