"""Reconcile: compares sources, ledger and Qdrant, and repairs what differs."""

from pipeline.base import KnowledgeBase
from pipeline.index.drift import find_drift, repair
from pipeline.index.generations import alias_is_right, ensure_live, point_alias, require_live
from pipeline.index.plan import is_mass_delete
from pipeline.index.sync import sync
from pipeline.index.work import Run
from pipeline.ledger import placements, records
from schemas.errors import RaglineError
from schemas.reports import SyncRequest
from schemas.upkeep import ReconcileReport, ReconcileRequest


def reconcile(run: Run, request: ReconcileRequest) -> ReconcileReport:
    if request.adopt and request.dry_run:
        raise RaglineError("--adopt changes who owns the index, so it cannot be part of a dry run.")
    run.base.adopting = request.adopt
    try:
        return _reconcile(run, request)
    finally:
        run.base.adopting = False


def _reconcile(run: Run, request: ReconcileRequest) -> ReconcileReport:
    base, report = run.base, ReconcileReport(dry_run=request.dry_run, chunks=run.chunks)
    look = SyncRequest(dry_run=request.dry_run, allow_mass_delete=request.allow_mass_delete, rehash=True)
    with base.ledger.begin() as db:
        live = records.live_generation(db)
        unfinished = set(placements.stale(db, live.id) if live else ())
    if request.adopt:
        if not live:
            ensure_live(base)
        report.notices += _claim(base)
        # A ledger that is behind would take newer points for orphans, and restore deleted ones.
        sync(run, look)
    live = require_live(base)
    report.wrong_alias = not alias_is_right(base, live)
    drift = run.executor.run("compare", find_drift, run, live)
    report.checked, report.missing, report.altered = drift.checked, drift.missing, drift.altered
    report.orphaned = len(drift.orphans)
    held = is_mass_delete(report.orphaned, report.checked) and not request.allow_mass_delete
    if held:
        report.held_deletions = report.orphaned
        report.problems.append(
            f"{report.orphaned} of the {report.checked} points in Qdrant are unknown to the ledger, so none "
            "was deleted.\nCheck that this is the right ledger. To delete them: "
            "ragline reconcile --allow-mass-delete"
        )
    if not request.dry_run:
        repair(run, live, drift, orphans=not held)

    synced = sync(run, look)
    found = synced.documents
    behind = 0 if drift.lost else len(unfinished - drift.damaged)
    report.stale_documents = behind + found.added + found.updated + found.retagged + found.deleted
    report.failures, report.listed = synced.failures, synced.listed
    report.notices += synced.notices
    report.problems += synced.problems
    report.held_deletions += synced.held_deletions
    if not request.dry_run:
        point_alias(base)
        report.repaired = report.drift - held * report.orphaned
    return report


def _claim(base: KnowledgeBase) -> list[str]:
    """Marks the ledger's collections with a new id, which stops its other copies however far they count."""
    with base.ledger.writing():
        aliased = base.store(require_live(base)).aliased()  # Refuses a stranger's, before any change.
        with base.ledger.begin() as db:
            stores = [base.store(it) for it in records.kept_generations(db)]
            mark = records.new_identity(db)
        for store in stores:
            if store.exists():
                store.mark(mark)
    if not aliased or aliased[0] in [store.location for store in stores]:
        return []
    return [
        f"The alias pointed to {aliased[0]}, which this ledger does not know. "
        "gc and purge will not reach that collection: delete it in Qdrant."
    ]
