"""Removes the text that former enrichment steps made, since it may hold what the present ones remove."""

from contextlib import suppress
from dataclasses import replace

from ragline.pipeline.converge.converge import catch_up, converge, withdraw
from ragline.pipeline.converge.drift import remove_documents
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, placements, records
from ragline.pipeline.plan.brake import is_mass_delete
from ragline.pipeline.plan.plan import Plan
from ragline.pipeline.plan.work import Delete, Relabel
from ragline.pipeline.run import Results, Run
from ragline.schemas.errors import CollectionLost
from ragline.schemas.ledger import DocumentRow, Generation, steps_key_of


def withdraw_failed(run: Run, live: Generation, plan: Plan, allow_mass_delete: bool) -> Results:
    """Takes out of search the documents on which the changed steps have failed.

    If those are most of the source, a step is broken. The brake then holds them, and the plan says so.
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


def clear_kept_generations(kb: KnowledgeBase) -> None:
    """Takes out of the generations that are not live what they hold from before a change of steps.

    A rollback or promotion writes those documents again, as the steps have left them.
    """
    with kb.ledger.writing():
        with kb.ledger.begin() as db:
            others = [generation for generation in records.kept_generations(db) if generation.state != "live"]
        for generation in others:
            with kb.ledger.begin() as db:
                rows = documents.by_id(db, placements.stale(db, generation.id))
                placed = placements.by_document(db, generation.id, list(rows))
            ids = [
                id
                for id, row in rows.items()
                if (key := placed[id].parse_key)
                and (
                    (not row.labels and row.state != "deleted")
                    or steps_key_of(key) != steps_key_of(row.parse_key)
                )
            ]
            with suppress(CollectionLost):
                remove_documents(kb, generation, ids)
