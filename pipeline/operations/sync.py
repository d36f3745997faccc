"""Sync: converges the documents whose listing differs from the ledger."""

import shlex
from collections.abc import Collection, Sequence

from ragline.pipeline import plugins
from ragline.pipeline.converge.converge import catch_up, converge, withdraw, write_stored
from ragline.pipeline.converge.former_steps import clear_kept_generations, withdraw_failed
from ragline.pipeline.converge.generations import ensure_live, is_refilling, point_alias
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, placements, records
from ragline.pipeline.operations.job_outcomes import accept_in_dead_letters, mend_dead_letters
from ragline.pipeline.operations.report import forecast, is_released, report_run
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.plan.plan import Plan, plan_source
from ragline.pipeline.plan.scope import among, files_named
from ragline.pipeline.plan.work import Work
from ragline.pipeline.recipe import named_parsers
from ragline.pipeline.run import Results, Run
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.ledger import DocumentRow, Generation, Source, document_id
from ragline.schemas.reports import Failure, SyncReport, SyncRequest
from ragline.schemas.settings import BUILT_IN_PARSERS

_ROUNDS = 5


def sync(run: Run, request: SyncRequest) -> SyncReport:
    kb = run.kb
    if request.only and not request.allow_wider_access:
        raise RaglineError("--only narrows --allow-wider-access, so it needs that option.")
    _check_plugins(kb)
    known = recorded_sources.known_sources(kb)
    newer = {} if run.restore_rules else recorded_sources.outdated(kb, known)
    chosen = recorded_sources.choose(kb.config, known, request)
    current = [newer.get(source.name, source) for source in chosen]
    if request.dry_run:
        plans = [run.executor.run("plan", (), plan_source, kb, source, request) for source in current]
        report = forecast(run, request, plans)
    else:
        results = recorded_sources.record(run, [*known.values(), *chosen])
        if request.retry:
            with kb.ledger.writing(), kb.ledger.begin() as db:
                documents.forget_failures(db)
        report = _apply(run, [source.name for source in current], request, (), results)
    report.problems += [
        f"{name}: the ledger has newer rules than this config, and those were used.\n"
        "Update this copy of the config. To go back to its rules: ragline sync"
        for name in newer
    ]
    if request.only and not report.released:
        report.notices.append(f"No held document matches {', '.join(request.only)}, so none was released.")
    if not request.location and not request.sources:
        report.problems += [
            f"{name}: no longer in the config, so its documents are searchable but not kept up to date.\n"
            f"To erase them: ragline purge {shlex.quote(name)}"
            for name, source in known.items()
            if recorded_sources.is_dropped(kb.config, source)
        ]
    return report


def update(run: Run, request: UpdateRequest) -> SyncReport:
    """Converges the documents that events named, under the rules that the ledger has recorded."""
    return _apply(run, [_fence_readers(run, request).name], SyncRequest(), request.paths, Results())


def withdraw_now(run: Run, request: UpdateRequest) -> None:
    """The part of an update that needs no model: deletions and narrower access, in the ledger and Qdrant."""
    kb = run.kb
    kb.check_owner()
    source = _fence_readers(run, request)
    plan = run.executor.run("plan", request.paths, plan_source, kb, source, SyncRequest(), request.paths)
    _, results = _withdraw(run, plan)
    with kb.ledger.begin() as db:
        live = records.live_generation(db)
        ids = placements.stale(db, live.id, list(results.actions)) if live else []
    if live and ids and kb.store(live).exists():
        write_stored(run, live, ids)


def _fence_readers(run: Run, request: UpdateRequest) -> Source:
    """Makes every writer that read these paths before the event read them again. Returns their source."""
    with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
        source = recorded_sources.find_source(records.sources(db), request.source)
        documents.touch(db, source.name, files_named(request.paths))
    return source


def acknowledge(kb: KnowledgeBase, source: str | None, path: str | None) -> list[Failure]:
    """Accepts failures until their files change, so that a sync exits 1 for new ones only."""
    with kb.ledger.writing(), kb.ledger.begin() as db:
        name = source and recorded_sources.find_source(records.sources(db), source).name
        failures = [failure for failure in documents.failures(db) if name in (None, failure.source)]
        if path is not None:
            named = among((failure.path for failure in failures), [path.removeprefix("./").rstrip("/")])
            if not (failures := [failure for failure in failures if failure.path in named]):
                raise RaglineError(
                    f"Nothing has failed at {path} in {name}. `ragline status` lists the failures."
                )
        rows = documents.by_id(db, [document_id(failure.source, failure.path) for failure in failures])
        documents.acknowledge(db, list(rows.values()))
        accept_in_dead_letters(db, failures)
    return [failure.model_copy(update={"acknowledged": True}) for failure in failures]


def _check_plugins(kb: KnowledgeBase) -> None:
    """Refuses a config that names a step or parser which cannot be loaded."""
    config = kb.config
    for name in config.enrich.steps:
        plugins.find(name, config.folder, "step")
    for name in named_parsers(config) - {*BUILT_IN_PARSERS}:
        plugins.find(name, config.folder, "parser")


def _apply(
    run: Run, names: Sequence[str], request: SyncRequest, paths: Collection[str], results: Results
) -> SyncReport:
    """Converges the named sources, adds to `results`, and reports them all."""
    dead = [job for job in run.kb.ledger.query(jobs.dead_letters) if job.source in names]
    plans, done = _converge(run, names, request, paths)
    results |= done
    # Holds are found first and released after, so that the report names all that a release opens.
    held = _to_release(run, names, request) if request.allow_wider_access else []
    if held:
        plans, done = _converge(run, names, request, paths, {row.id for row in held})
        results.actions = done.actions | results.actions
    if not paths and any(plan.source.settings.steps for plan in plans):
        clear_kept_generations(run.kb)
    report = report_run(run, plans, results, paths, held)
    mend_dead_letters(run.kb, report, dead, paths)
    return report


def _to_release(run: Run, names: Sequence[str], request: SyncRequest) -> list[DocumentRow]:
    with run.kb.ledger.begin() as db:
        return [row for name in names for row in documents.held(db, name) if is_released(request, row.path)]


def _converge(
    run: Run,
    names: Sequence[str],
    request: SyncRequest,
    paths: Collection[str],
    release: Collection[str] = (),
) -> tuple[list[Plan], Results]:
    """Plans and converges, and does so again while other writers get to some document first."""
    results = Results()
    for _ in range(_ROUNDS):
        results.fenced.clear()
        recorded = run.kb.ledger.query(records.sources)
        plans, works = [], []
        for source in filter(None, map(recorded.get, names)):
            plan = run.executor.run("plan", [*paths], plan_source, run.kb, source, request, paths, release)
            left, withdrawn = _withdraw(run, plan)
            works += left
            results |= withdrawn
            plans.append(plan)
        live = ensure_live(run.kb)
        run.progress.expect(len(works), sum(work.size for work in works))
        ids = None
        # An update leaves the backlog to a sync, unless searches are refused until that is done.
        if paths and not is_refilling(run.kb, live):
            ids = [work.before.id for plan in plans for work in (*plan.deletions, *plan.changes)]
            ids += [document_id(plan.source.name, path) for plan in plans for path in files_named(paths)]
        _reopen_retryable_failures(run, live, names, ids)
        results |= catch_up(run, live, ids)
        if not run.kb.adopting:  # Apps keep their collection until this one is whole.
            point_alias(run.kb)
        results |= converge(run, live, works)
        for plan in plans:
            results |= withdraw_failed(run, live, plan, request.allow_mass_delete)
        if not results.fenced:
            if not paths:
                run.kb.store(live).optimise()
            return plans, results
    raise TransientError(
        f"Other writers kept changing {len(results.fenced)} documents, which may be behind. Sync again."
    )


def _withdraw(run: Run, plan: Plan) -> tuple[list[Work], Results]:
    if plan.rules is not None:  # Before the deletions take away the files that the rules matched.
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            records.save_rule_states(db, plan.source.name, plan.rules)
    return withdraw(run, plan.deletions, plan.changes)


def _reopen_retryable_failures(
    run: Run, live: Generation, names: Sequence[str], ids: Sequence[str] | None
) -> None:
    """Has `catch_up` try again the documents that a transient fault left out of the live generation."""
    left_out = run.kb.ledger.query(placements.left_out, live.id)
    again = {id for id, failure in left_out.items() if failure.retryable and failure.source in names}
    if again := again if ids is None else again.intersection(ids):
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            placements.reopen(db, live.id, list(again))
