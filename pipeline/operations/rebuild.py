"""Rebuild, promote and rollback bring a generation up to the ledger and swap it in. Discard drops one."""

from collections import Counter
from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace

from pydantic import ValidationError

from ragline.pipeline.config import explain
from ragline.pipeline.converge import generations
from ragline.pipeline.converge.converge import catch_up
from ragline.pipeline.converge.drift import find_drift, repair
from ragline.pipeline.converge.generations import find_generation, require_live, set_state
from ragline.pipeline.evaluate import load_golden
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, placements, records
from ragline.pipeline.operations import checks
from ragline.pipeline.operations.sync import apply_changed_steps
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.plan.brake import is_mass_delete
from ragline.pipeline.recipe import make_recipe, wanted
from ragline.pipeline.run import Results, Run
from ragline.schemas.config import Config
from ragline.schemas.errors import BadArgument, RaglineError
from ragline.schemas.ledger import Generation
from ragline.schemas.recipe import Recipe
from ragline.schemas.reports import Failure, Report
from ragline.schemas.upkeep import DiscardRequest, PromoteRequest, RebuildRequest, RollbackRequest, SwapReport

_ROUNDS = 10
_FEW = 20  # Documents that are left for the last pass, which holds the lock.


def rebuild(run: Run, request: RebuildRequest) -> SwapReport:
    config, live = _with_overrides(run.kb.config, request), require_live(run.kb)
    problems = apply_changed_steps(run)
    run = replace(run, kb=(kb := run.kb.variant(config)))
    golden = load_golden(kb.config.rebuild.golden) if kb.config.rebuild.golden else None
    with kb.ledger.claim(generations.REBUILD, generations.BUSY), ExitStack() as stack:
        known = [earlier.recipe.embedding for earlier in kb.ledger.query(records.generations)]
        recipe = make_recipe(kb.config, known)
        with kb.ledger.writing():  # So that gc cannot take the generation before it is claimed.
            generation = _building(kb, recipe)
            stack.enter_context(_claimed(kb, generation))
        report = SwapReport(generation=generation.id, previous=live.id, chunks=run.chunks)
        generation = _bring_up(run, generation, report)
        task = run.executor.run
        report.checks.append(task("check", (), checks.chunks_find_themselves, kb, generation, live))
        if golden:
            live = require_live(kb)
            report.checks.append(task("check", (), checks.quality_holds, kb, generation, live, golden))
        _finish(run, generation, report, swap=request.swap, force=request.force, accepted=())
    report.problems += problems
    return report


def _with_overrides(config: Config, request: RebuildRequest) -> Config:
    """Another model keeps the config's service, and none of the settings that describe the config's model."""
    chunking, embedding = config.chunking, config.embedding
    if request.chunking:
        try:
            chunking = chunking.model_validate(dict(chunking) | request.chunking)
        except ValidationError as error:
            raise BadArgument(f"chunking: {explain(error, type(chunking))}") from None
    if request.model and request.model != embedding.model:
        of_model = "revision", "query_prompt", "document_prompt", "tokenizer", "max_tokens", "dimensions"
        embedding = embedding.model_copy(update={"model": request.model, **dict.fromkeys(of_model)})
    return config.model_copy(update={"chunking": chunking, "embedding": embedding})


def promote(run: Run, request: PromoteRequest) -> SwapReport:
    """Makes a generation live. A person chose it, so neither its quality nor known failures stop that."""
    return _make_live(run, request.generation, accept_failures=True)


def rollback(run: Run, request: RollbackRequest) -> SwapReport:
    if (id := request.generation) is None:
        retained = [kept for kept in run.kb.ledger.query(records.generations) if kept.state == "retained"]
        if not retained:
            raise RaglineError("There is no earlier generation to go back to. Nothing was changed.")
        id = max(retained, key=lambda kept: kept.changed_at).id
    elif find_generation(run.kb, id).state == "building":
        raise RaglineError(f"Generation {id} has never been live. Use: ragline promote ID")
    return _make_live(run, id)


def discard(run: Run, request: DiscardRequest) -> Report:
    kb = run.kb
    with kb.ledger.writing():
        if (generation := find_generation(kb, request.generation)).state != "building":
            raise RaglineError(
                f"Generation {generation.id} is {generation.state}, so nothing was changed. Only one that "
                "has never been live can be discarded; gc drops a retained one when its retention is over."
            )
        with _claimed(kb, generation):
            run.executor.run("drop", (), generations.drop_generation, kb, generation)
    return Report(notices=[f"Discarded generation {generation.id}."])


def _make_live(run: Run, id: int, accept_failures: bool = False) -> SwapReport:
    kb = run.kb
    with ExitStack() as stack:
        with kb.ledger.writing():
            generation, live = find_generation(kb, id), require_live(kb)
            stack.enter_context(_claimed(kb, generation))
        report = SwapReport(generation=generation.id, previous=live.id, chunks=run.chunks)
        if generation.id == live.id:
            generations.point_alias(kb)
            report.notices.append(f"Generation {live.id} is live already.")
        elif generations.is_overtaken(generation, live):
            report.problems.append(_overtaken(generation, live))
        else:
            accepted = kb.ledger.query(placements.left_out, generation.id) if accept_failures else {}
            generation = _bring_up(run, generation, report)
            _finish(run, generation, report, swap=True, force=False, accepted=accepted)
        return report


def _claimed(kb: KnowledgeBase, generation: Generation) -> AbstractContextManager[object]:
    """Claims a new generation, so that it counts as running and nothing else may work on it or drop it."""
    refusal = f"Generation {generation.id} is being built, so nothing was changed. Wait for that, or stop it."
    name = generations.claim_name(generation)
    return kb.ledger.claim(name, refusal) if generation.state == "building" else nullcontext()


def _building(kb: KnowledgeBase, recipe: Recipe) -> Generation:
    """Returns the generation to build: a stopped or refused one with this recipe, or else a new one."""
    with kb.ledger.begin() as db:
        newest = records.kept_generations(db)[-1]
        if newest.state == "building" and newest.recipe == recipe and newest.wanted == wanted(kb.config):
            set_state(db, newest, "building")  # Its retention starts again.
            return records.kept_generations(db)[-1]
    return generations.add_generation(kb, recipe, "building")


def _bring_up(run: Run, generation: Generation, report: SwapReport) -> Generation:
    """Repairs the generation and writes what it lacks, without the write lock, and checks its points."""
    run.note(generation=generation.id)
    recorded_sources.record(run, recorded_sources.known_sources(run.kb).values())
    generation = generations.ensure_collection(run.kb, generation)
    drift = run.executor.run("compare", (), find_drift, run, generation)
    with run.kb.ledger.writing(), run.kb.ledger.begin() as db:  # Earlier failures get one more try.
        placements.reopen(db, generation.id, list(placements.left_out(db, generation.id)))
    _note(report, repair(run, generation, drift))
    for _ in range(_ROUNDS):
        _note(report, results := catch_up(run, generation))
        if len(results.placed) <= _FEW:
            break
    run.kb.store(generation).optimise()
    report.checks.append(checks.points_match(run.executor.run("compare", (), find_drift, run, generation)))
    return generation


def _finish(
    run: Run, generation: Generation, report: SwapReport, swap: bool, force: bool, accepted: Collection[str]
) -> SwapReport:
    """Makes the last pass under the write lock, and swaps the generation in if it has passed its checks.

    It may lack the documents whose ids are `accepted`. `force` accepts all failed documents and checks.
    """
    kb = run.kb
    _note(report, catch_up(run, generation))  # Deletions need the lock, so little must be left for it.
    with kb.ledger.writing():
        generation, live = find_generation(kb, generation.id), require_live(kb)
        _note(report, catch_up(run, generation))
        with kb.ledger.begin() as db:
            behind, failures = placements.stale(db, generation.id), placements.left_out(db, generation.id)
            served = placements.by_document(db, live.id, list(failures))
            remaining = placements.totals(db, generation.id)[0]
        report.failures = list(failures.values())
        dropped = {id: failure for id, failure in failures.items() if served[id].points}  # Lost to search.
        passed = all(check.passed for check in report.checks) and all(id in accepted for id in dropped)
        report.checks.insert(0, checks.documents_present(remaining, missing=len({*behind, *dropped})))
        run.note(checks=[check.model_dump() for check in report.checks])
        if generation.id == live.id:  # Another rollback to it came first.
            report.swapped = True
        elif generations.is_overtaken(generation, live):
            report.problems.append(_overtaken(generation, live))
        elif dropped and _is_mass_loss(kb, live, remaining, dropped.values()):
            report.problems.append(
                f"Generation {generation.id} was not made live, because search would lose too many "
                f"documents: {len(dropped):,}.\nGeneration {live.id} still serves. "
                "Mend the cause of the failures, or exclude those documents, and run this again."
            )
        elif behind or not (passed or force):
            report.problems.append(_refused(generation, live, report))
        elif swap:
            run.executor.run("swap", (), _swap, kb, generation)
            report.previous, report.swapped = live.id, True
            if dropped:
                report.problems.append(
                    f"Generation {generation.id} went live without the documents that failed, so search no "
                    f"longer finds them: {len(dropped):,}.\n"
                    "To try them again: ragline retry. To accept that: ragline acknowledge SOURCE PATH"
                )
        if not report.swapped:
            kb.ledger.query(set_state, generation, generation.state)  # Its retention starts now.
    return report


def _note(report: SwapReport, results: Results) -> None:
    report.carried_over = list(dict.fromkeys([*report.carried_over, *results.carried_over.values()]))


def _is_mass_loss(kb: KnowledgeBase, live: Generation, remaining: int, dropped: Collection[Failure]) -> bool:
    """Whether a swap would leave nothing, or lose more of the index or of a source than the brake allows."""
    with kb.ledger.begin() as db:
        before, sizes = placements.totals(db, live.id)[0], documents.count_by_source(db)
    by_source = Counter(failure.source for failure in dropped)
    losses = [(len(dropped), before), *((count, sizes.get(name, 0)) for name, count in by_source.items())]
    return not remaining or any(is_mass_delete(lost, total) for lost, total in losses)


def _overtaken(generation: Generation, live: Generation) -> str:
    return (
        f"Generation {generation.id} was not made live, because the newer generation {live.id} is.\n"
        f"To drop it: ragline discard {generation.id}"
    )


def _refused(generation: Generation, live: Generation, report: SwapReport) -> str:
    failed = "; ".join(f"{check.name}: {check.detail}" for check in report.checks if not check.passed)
    how = "without the documents that failed" if report.failures else "all the same"
    return (
        f"Generation {generation.id} was not made live ({failed}).\n"
        f"Generation {live.id} still serves. To swap {how}: ragline promote {generation.id}"
    )


def _swap(kb: KnowledgeBase, generation: Generation) -> None:
    kb.check_owner(generation)
    with kb.ledger.begin() as db:
        if (live := records.live_generation(db)) and live.id != generation.id:
            # A failure that was acknowledged stays so if it is the same in this generation.
            known, failures = placements.left_out(db, live.id), placements.left_out(db, generation.id)
            accepted = {(id, failure.reason) for id, failure in known.items() if failure.acknowledged}
            same = [id for id, failure in failures.items() if (id, failure.reason) in accepted]
            placements.acknowledge(db, generation.id, same)
            set_state(db, live, "retained")
        set_state(db, generation, "live")
        mark = records.next_commit(db)
    kb.store(generation).mark(mark)
    kb.store(generation).take_alias()
