"""Rebuild, promote and rollback. Each brings a generation up to the ledger, and they share the swap."""

from pipeline.base import KnowledgeBase
from pipeline.index import checks, generations, sources
from pipeline.index.converge import catch_up
from pipeline.index.drift import find_drift, repair
from pipeline.index.generations import find_generation, require_live, set_state
from pipeline.index.work import Run
from pipeline.ledger import records
from pipeline.search.golden import load_golden
from schemas.errors import RaglineError
from schemas.ledger import Generation
from schemas.upkeep import PromoteRequest, RebuildRequest, RollbackRequest, SwapReport

_ROUNDS = 10
_FEW = 20  # Documents that are left for the last pass, which holds the lock.


def rebuild(run: Run, request: RebuildRequest) -> SwapReport:
    base, live = run.base, require_live(run.base)
    golden = load_golden(base.config.rebuild.golden) if base.config.rebuild.golden else None
    generation = _building(base)
    report = SwapReport(generation=generation.id, previous=live.id, chunks=run.chunks)
    generation = _bring_up(run, generation, report)
    check = run.executor.run
    report.checks.append(check("check", checks.chunks_find_themselves, base, generation, live))
    if golden:
        report.checks.append(
            check("check", checks.quality_holds, base, generation, require_live(base), golden)
        )
    return _finish(run, generation, report, request.swap, request.force)


def promote(run: Run, request: PromoteRequest) -> SwapReport:
    """A person's decision, so quality is not checked again."""
    generation, live = find_generation(run.base, request.generation), require_live(run.base)
    if generation.id == live.id:
        generations.point_alias(run.base)
        return SwapReport(
            generation=live.id, previous=live.id, notices=[f"Generation {live.id} is live already."]
        )
    report = SwapReport(generation=generation.id, previous=live.id, chunks=run.chunks)
    return _finish(run, _bring_up(run, generation, report), report)


def rollback(run: Run, request: RollbackRequest) -> SwapReport:
    with run.base.ledger.begin() as db:
        retained = [it for it in records.generations(db) if it.state == "retained"]
    if request.generation is not None:
        if find_generation(run.base, request.generation).state == "building":
            raise RaglineError(
                f"Generation {request.generation} has never been live. Use: ragline promote ID"
            )
        return promote(run, PromoteRequest(generation=request.generation))
    if not retained:
        raise RaglineError("There is no earlier generation to go back to. Nothing was changed.")
    return promote(run, PromoteRequest(generation=max(retained, key=lambda it: it.changed_at).id))


def _building(base: KnowledgeBase) -> Generation:
    """A rebuild that was stopped or refused goes on, if its recipe is still the one that is wanted."""
    with base.ledger.begin() as db:
        known = [it.recipe.embedding for it in records.generations(db)]
    recipe = generations.make_recipe(base.config, known)
    with base.ledger.writing():
        with base.ledger.begin() as db:
            newest = records.generations(db)[-1]
        if (newest.state, newest.recipe, newest.wanted) == (
            "building",
            recipe,
            generations.wanted(base.config),
        ):
            return newest
        return generations.add_generation(base, recipe, "building")


def _bring_up(run: Run, generation: Generation, report: SwapReport) -> Generation:
    sources.record(run, sources.known_sources(run.base).values())
    generation = generations.ensure_collection(run.base, generation)
    drift = run.executor.run("compare", find_drift, run, generation)
    generation = repair(run, generation, drift)
    for _ in range(_ROUNDS):
        if catch_up(run, generation) <= _FEW:
            break
    run.base.store(generation).optimise()
    report.checks.append(checks.points_match(run.executor.run("compare", find_drift, run, generation)))
    return generation


def _finish(
    run: Run, generation: Generation, report: SwapReport, swap: bool = True, force: bool = False
) -> SwapReport:
    base = run.base
    with base.ledger.writing():
        generation, live = find_generation(base, generation.id), require_live(base)
        catch_up(run, generation)
        report.checks.insert(0, whole := checks.documents_present(base, generation))
        failed = [f"{check.name}: {check.detail}" for check in report.checks if not check.passed]
        if generation.id == live.id:  # Two rebuilds shared it, and the other came first.
            report.swapped = True
        elif generation.state == "building" and generation.id < live.id:
            report.problems.append(
                f"Generation {generation.id} was not made live, because the newer generation {live.id} is."
            )
        elif failed and not (force and whole.passed):
            report.problems.append(
                f"Generation {generation.id} was not made live ({'; '.join(failed)}).\n"
                f"Generation {live.id} still serves. To swap all the same: ragline promote {generation.id}"
            )
        elif swap:
            run.executor.run("swap", _swap, base, generation)
            report.previous, report.swapped = live.id, True
        if not report.swapped:
            with base.ledger.begin() as db:
                set_state(db, generation, generation.state)  # Its retention starts now.
    report.carried_over = list(run.carried_over.values())
    return report


def _swap(base: KnowledgeBase, generation: Generation) -> None:
    base.check_owner(generation)
    with base.ledger.begin() as db:
        if (live := records.live_generation(db)) and live.id != generation.id:
            set_state(db, live, "retained")
        set_state(db, generation, "live")
        mark = records.next_commit(db)
    base.store(generation).mark(mark)
    base.store(generation).take_alias()
