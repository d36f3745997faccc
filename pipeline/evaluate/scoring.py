"""Runs a golden set's queries against generations, and compares their scores."""

from collections import defaultdict
from collections.abc import Sequence

from ragline.pipeline.embed.embedder import wait_for_quota
from ragline.pipeline.evaluate.metrics import average, measure
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, placements
from ragline.pipeline.search import search
from ragline.schemas.evaluation import (
    Evaluation,
    GenerationScores,
    GoldenQuery,
    QueryScores,
    Scores,
    Worse,
    normal_path,
)
from ragline.schemas.ledger import DocumentRow, Generation
from ragline.schemas.search import SearchRequest

TOP_K = 10
_DEPTH = 25  # The largest top_k that needs no more candidates than an ordinary search.


def score(kb: KnowledgeBase, golden: Sequence[GoldenQuery], generation: Generation) -> Scores:
    return average(_score_each(kb, golden, generation, TOP_K))


def evaluate(
    kb: KnowledgeBase, golden: Sequence[GoldenQuery], generations: Sequence[Generation], top_k: int = TOP_K
) -> Evaluation:
    """Scores each generation, and lists the queries on which it is worse than the first."""
    scored = [_score_each(kb, golden, generation, top_k) for generation in generations]
    reports = []
    for generation, scores in zip(generations, scored, strict=True):
        with kb.ledger.begin() as db:
            stale = len(placements.stale(db, generation.id))
        not_indexed, not_readable = _out_of_reach(kb, golden, generation)
        worse = [
            Worse(query=case.query, before=before, after=after)
            for case, before, after in zip(golden, scored[0], scores, strict=True)
            if _fall(before, after) > 1e-9
        ]
        reports.append(
            GenerationScores(
                **dict(average(scores)),
                generation=generation.id,
                state=generation.state,
                embedding_model=generation.recipe.embedding.model,
                stale_documents=stale,
                not_indexed=not_indexed,
                not_readable=not_readable,
                worse=sorted(worse, key=lambda change: -_fall(change.before, change.after)),
                by_query=[
                    QueryScores(query=case.query, **dict(own))
                    for case, own in zip(golden, scores, strict=True)
                ],
            )
        )
    return Evaluation(queries=len(golden), top_k=top_k, generations=reports)


def _score_each(
    kb: KnowledgeBase, golden: Sequence[GoldenQuery], generation: Generation, top_k: int
) -> list[Scores]:
    def one(case: GoldenQuery) -> Scores:
        request = SearchRequest(query=case.query, top_k=max(top_k, _DEPTH))
        result = wait_for_quota(search, kb, request, case.reader, generation)
        return measure(case.relevant, result.hits, top_k)

    return [one(case) for case in golden]


def _fall(before: Scores, after: Scores) -> float:
    """Returns the largest drop in any score."""
    return float(max(old - getattr(after, name) for name, old in before if old is not None))


def _out_of_reach(
    kb: KnowledgeBase, golden: Sequence[GoldenQuery], generation: Generation
) -> tuple[list[str], list[str]]:
    """Returns the labelled documents that the generation lacks, and those closed to their query's reader."""
    paths = {label.doc for case in golden for label in case.relevant}
    with kb.ledger.begin() as db:
        rows = [
            row
            for source in documents.count_by_source(db)
            for row in documents.rows_of(db, source)
            if normal_path(row.path) in paths
        ]
        placed = placements.by_document(db, generation.id, [row.id for row in rows])
    indexed: dict[str, list[DocumentRow]] = defaultdict(list)
    for row in rows:
        if row.labels and placed[row.id].points:
            indexed[normal_path(row.path)].append(row)
    absent, closed = set(), set()
    for case in golden:
        for label in case.relevant:
            name = f"{label.source}/{label.doc}" if label.source else label.doc
            found = [row.labels for row in indexed[label.doc] if label.source in (None, row.source)]
            if not found:
                absent.add(name)
            elif not any(labels and labels.admits(case.reader) for labels in found):
                closed.add(name)
    return sorted(absent), sorted(closed)
