"""Sync: converges the documents whose listing differs from the ledger."""

import shlex
from collections.abc import Collection, Sequence

from pipeline.index import sources
from pipeline.index.converge import catch_up, converge, weight, withdraw
from pipeline.index.generations import ensure_live, point_alias
from pipeline.index.plan import Plan, plan_source
from pipeline.index.report import forecast, report_run
from pipeline.index.scope import files_named, is_under
from pipeline.index.work import Run
from pipeline.ledger import documents, jobs, records
from schemas.errors import PassingError
from schemas.jobs import Job, UpdateRequest
from schemas.ledger import document_id
from schemas.reports import SyncReport, SyncRequest

_ROUNDS = 5


def sync(run: Run, request: SyncRequest) -> SyncReport:
    base = run.base
    known = sources.known_sources(base)
    chosen = sources.choose(base.config, known, request)
    if request.dry_run:
        report = forecast(run, [run.executor.run("plan", plan_source, base, it, request) for it in chosen])
    else:
        sources.record(run, [*known.values(), *chosen])
        if request.retry:
            with base.ledger.writing(), base.ledger.begin() as db:
                documents.forget_failures(db)
        report = _apply(run, [source.name for source in chosen], request)
    if not request.location and not request.sources:
        report.problems += [
            f"{name}: no longer in the config, so its documents are searchable but not kept up to date.\n"
            f"To erase them: ragline purge {shlex.quote(name)}"
            for name, source in known.items()
            if sources.is_dropped(base.config, source)
        ]
    return report


def update(run: Run, request: UpdateRequest) -> SyncReport:
    """Converges the documents that events named, under the rules that the ledger has recorded."""
    with run.base.ledger.writing(), run.base.ledger.begin() as db:
        source = sources.find_source(records.sources(db), request.source)
        documents.touch(db, source.name, files_named(request.paths))
    return _apply(run, [source.name], SyncRequest(), request.paths)


def obstacle(report: SyncReport, job: Job) -> tuple[str, bool] | None:
    """What keeps a job from being done, and whether that may pass."""
    named = files_named(job.paths) or {""}
    for place in report.unlisted:
        if place.source == job.source and (
            is_under(place.path, named) or any(is_under(it, {place.path}) for it in named)
        ):
            return f"cannot list {place.path or job.source}: {place.reason}", True
    stuck = [(it, it.passing) for it in report.failures] + [(it, False) for it in report.held]
    found = [
        (f"{it.path}: {it.reason}", passing)
        for it, passing in stuck
        if it.source == job.source and is_under(it.path, named)
    ]
    return max(found, key=lambda it: it[1], default=None)


def _apply(run: Run, names: Sequence[str], request: SyncRequest, paths: Collection[str] = ()) -> SyncReport:
    with run.base.ledger.begin() as db:
        dead = [job for job in jobs.dead_letters(db) if job.source in names]
    report = report_run(run, _converge(run, names, request, paths), paths)
    covered = [job for job in dead if not paths or (job.paths and set(job.paths) <= set(paths))]
    if mended := [job.id for job in covered if not obstacle(report, job)]:
        with run.base.ledger.begin() as db:
            jobs.finish(db, mended)
    return report


def _converge(run: Run, names: Sequence[str], request: SyncRequest, paths: Collection[str]) -> list[Plan]:
    for _ in range(_ROUNDS):
        run.fenced.clear()
        with run.base.ledger.begin() as db:
            recorded = records.sources(db)
        plans, works = [], []
        for source in filter(None, map(recorded.get, names)):
            plan = run.executor.run("plan", plan_source, run.base, source, request, paths)
            works += withdraw(run, plan.deletions, plan.changes)
            plans.append(plan)
        live = ensure_live(run.base)
        run.progress.expect(len(works), sum(map(weight, works)))
        ids = None
        if paths:  # Events take no part in a backlog that another run may be working on.
            ids = [work.before.id for plan in plans for work in (*plan.deletions, *plan.changes)]
            ids += [document_id(plan.source.name, path) for plan in plans for path in files_named(paths)]
        catch_up(run, live, ids)
        if not run.base.adopting:  # Apps keep the collection that they have until this one is whole.
            point_alias(run.base)
        converge(run, live, works)
        if not run.fenced:
            if not paths:
                run.base.store(live).optimise()
            return plans
    raise PassingError(
        f"Other writers kept changing {len(run.fenced)} documents, so those may be behind. Run sync again."
    )
