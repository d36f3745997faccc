"""Sync: converges the documents whose listing differs from the ledger, or whose steps have changed."""

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ragline.pipeline import plugins
from ragline.pipeline.converge.converge import catch_up, converge, withdraw, write_stored
from ragline.pipeline.converge.drift import remove_documents
from ragline.pipeline.converge.generations import ensure_live, is_refilling, point_alias
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, placements, records
from ragline.pipeline.operations.job_outcomes import accept_in_dead_letters, mend_dead_letters
from ragline.pipeline.operations.report import forecast, is_released, report_run
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.plan.brake import is_mass_delete
from ragline.pipeline.plan.plan import Plan, plan_source
from ragline.pipeline.plan.scope import among, files_named
from ragline.pipeline.plan.work import Delete, Relabel, Work
from ragline.pipeline.recipe import named_parsers
from ragline.pipeline.run import Results, Run
from ragline.schemas.config import Config
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.ledger import DocumentRow, Generation, Source, document_id, same_steps, steps_key_of
from ragline.schemas.reports import Failure, SyncReport, SyncRequest
from ragline.schemas.settings import BUILT_IN_PARSERS

_ROUNDS = 5


def sync(run: Run, request: SyncRequest) -> SyncReport:
    kb = run.kb
    if request.only and not request.allow_wider_access:
        raise RaglineError("--only narrows --allow-wider-access, so it needs that option.")
    _check_plugins(kb.config)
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


def apply_changed_steps(run: Run) -> list[str]:
    """Syncs the sources whose steps have changed, so that a rebuild embeds nothing that those remove.

    Returns what needs a person after that sync.
    """
    kb = run.kb
    _check_plugins(kb.config)
    known = recorded_sources.known_sources(kb).values()
    kept = [source for source in known if not recorded_sources.is_dropped(kb.config, source)]
    if not (names := tuple(source.name for source in kept if _has_former_text(kb, source))):
        return []
    report = sync(run, SyncRequest(sources=names))
    recorded = kb.ledger.query(records.sources)
    if any(_has_former_text(kb, recorded[name]) for name in report.sources):
        raise RaglineError("\n".join(["Nothing was rebuilt: the steps have not applied.", *report.problems]))
    return report.problems + [f"Failed: {each.source}/{each.path}: {each.reason}" for each in report.failures]


def _has_former_text(kb: KnowledgeBase, source: Source) -> bool:
    rows = kb.ledger.query(documents.known, source.name).values()
    return any(row.live and steps_key_of(row.parse_key) != source.settings.steps_version for row in rows)


def _check_plugins(config: Config) -> None:
    """Raises if a step or parser cannot be loaded, before anything is changed."""
    for name in config.enrich.steps:
        plugins.find(name, config.folder, "step")
    for name in named_parsers(config.sources.values()) - {*BUILT_IN_PARSERS}:
        plugins.find(name, config.folder, "parser")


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


def _apply(
    run: Run, names: Sequence[str], request: SyncRequest, paths: Collection[str], results: Results
) -> SyncReport:
    """Converges the named sources, adds to `results`, and reports them all."""
    dead = [job for job in run.kb.ledger.query(jobs.dead_letters) if job.source in names]
    plans, done = _converge(run, names, request, paths, release=())
    results |= done
    # Holds are found first and released after, so that the report names all that a release opens.
    held = []
    if request.allow_wider_access:
        with run.kb.ledger.begin() as db:
            held = [row for name in names for row in documents.held(db, name)]
    if held := [row for row in held if is_released(request, row.path)]:
        plans, done = _converge(run, names, request, paths, {row.id for row in held})
        results.actions = done.actions | results.actions
    if not paths and any(plan.source.settings.steps for plan in plans):
        _clear_kept_generations(run.kb)
    report = report_run(run, plans, results, paths, held)
    mend_dead_letters(run.kb, report, dead, paths)
    return report


def _converge(
    run: Run, names: Sequence[str], request: SyncRequest, paths: Collection[str], release: Collection[str]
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
        _reopen_retryable(run, live, names, ids)
        results |= catch_up(run, live, ids)
        if not run.kb.adopting:  # Apps keep their collection until this one is whole.
            point_alias(run.kb)
        results |= converge(run, live, works)
        for plan in plans:
            results |= _withdraw_failed(run, live, plan, request.allow_mass_delete)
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


def _reopen_retryable(run: Run, live: Generation, names: Sequence[str], ids: Sequence[str] | None) -> None:
    """Has `catch_up` try again the documents that a transient fault left out of the live generation."""
    left_out = run.kb.ledger.query(placements.left_out, live.id)
    again = {id for id, failure in left_out.items() if failure.retryable and failure.source in names}
    if again := again if ids is None else again.intersection(ids):
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            placements.reopen(db, live.id, list(again))


def _withdraw_failed(run: Run, live: Generation, plan: Plan, allow_mass_delete: bool) -> Results:
    """Takes out of search the documents on which the changed steps have failed.

    Their old text may hold what those steps remove. If they are most of the source, a step is broken.
    The brake then holds them, and the plan says so.
    """
    if not (plan.steps_key and plan.other_steps):
        return Results()
    ledger, name = run.kb.ledger, plan.source.name

    def outdated() -> list[DocumentRow]:
        rows = ledger.query(documents.by_id, plan.other_steps).values()
        failed = [row for row in rows if row.labels and row.state == "failed"]
        return [row for row in failed if steps_key_of(row.parse_key) != plan.steps_key]

    # Where the embedder refused a new text, the steps have not yet seen the last good one.
    unseen = [Relabel(row, row, plan.source) for row in outdated() if row.stage == "embed"]
    results = converge(run, live, unseen)
    failed = [row for row in outdated() if row.id not in results.fenced]
    total = ledger.query(documents.count_by_source).get(name, 0)
    if is_mass_delete(len(failed), total) and not allow_mass_delete:
        plan.problems.append(
            f"{name}: the changed steps fail on {len(failed)} of {total} documents, which stay searchable "
            "as they were before.\n"
            "Mend the steps. To take those documents out of search: ragline sync --allow-mass-delete"
        )
        return results
    results |= withdraw(run, [Delete(row, replace(row, labels=None), plan.source) for row in failed], [])[1]
    results |= catch_up(run, live, [row.id for row in failed])
    return results


def _clear_kept_generations(kb: KnowledgeBase) -> None:
    """Takes out of the generations that are not live what they hold from before a change of steps.

    A rollback or promotion writes those documents again, as the steps have left them.
    """
    with kb.ledger.writing():
        kept = kb.ledger.query(records.kept_generations)
        for generation in (other for other in kept if other.state != "live"):
            with kb.ledger.begin() as db:
                rows = documents.by_id(db, placements.stale(db, generation.id))
                placed = placements.by_document(db, generation.id, list(rows))
            ids = []
            for id, row in rows.items():
                withdrawn, key = not row.labels and row.state != "deleted", placed[id].parse_key
                if key and (withdrawn or not same_steps(key, row.parse_key)):
                    ids.append(id)
            with suppress(CollectionLost):
                remove_documents(kb, generation, ids)
