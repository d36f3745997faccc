"""Runs a golden set's queries against generations, and compares their scores."""

from collections import defaultdict
from collections.abc import Sequence

from ragline.pipeline.converge.generations import find_generation, require_live
from ragline.pipeline.embed.embedder import wait_for_quota
from ragline.pipeline.evaluate.metrics import average, measure
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, placements
from ragline.pipeline.search import search
from ragline.schemas import evaluation
from ragline.schemas.evaluation import Evaluation, GoldenQuery, Scores, Worse, normal_path
from ragline.schemas.ledger import Generation
from ragline.schemas.search import SearchRequest

_DEPTH = 25  # The largest top_k that needs no more candidates than an ordinary search.


def score(kb: KnowledgeBase, golden: Sequence[GoldenQuery], generation: Generation) -> Scores:
    return average([_score(kb, case, generation, top_k=10) for case in golden])


def evaluate(kb: KnowledgeBase, golden: Sequence[GoldenQuery], ids: Sequence[int], top_k: int) -> Evaluation:
    """Scores these generations, or the live one, and lists the queries on which each trails the first."""
    live = require_live(kb)
    generations = [find_generation(kb, id) for id in dict.fromkeys(ids)] or [live]
    scored = [[_score(kb, case, generation, top_k) for case in golden] for generation in generations]
    reports = []
    for generation, scores in zip(generations, scored, strict=True):
        stale = len(kb.ledger.query(placements.stale, generation.id))
        not_indexed, not_readable = _out_of_reach(kb, golden, generation)
        by_query, worse = [], []
        for case, before, after in zip(golden, scored[0], scores, strict=True):
            by_query.append(evaluation.QueryScores(query=case.query, **dict(after)))
            if _fall(before, after) > 1e-9:
                worse.append(Worse(query=case.query, before=before, after=after))
        report = evaluation.GenerationScores(
            **dict(average(scores)),
            generation=generation.id,
            state=generation.state,
            embedding_model=generation.recipe.embedding.model,
            stale_documents=stale,
            not_indexed=not_indexed,
            not_readable=not_readable,
            worse=sorted(worse, key=lambda change: -_fall(change.before, change.after)),
            by_query=by_query,
        )
        reports.append(report)
    return Evaluation(queries=len(golden), top_k=top_k, generations=reports)


def _score(kb: KnowledgeBase, case: GoldenQuery, generation: Generation, top_k: int) -> Scores:
    request = SearchRequest(query=case.query, top_k=max(top_k, _DEPTH))
    return measure(case.relevant, wait_for_quota(search, kb, request, case.reader, generation).hits, top_k)


def _fall(before: Scores, after: Scores) -> float:
    """Returns the largest drop in any score."""
    return float(max(old - getattr(after, name) for name, old in before if old is not None))


def _out_of_reach(
    kb: KnowledgeBase, golden: Sequence[GoldenQuery], generation: Generation
) -> tuple[list[str], list[str]]:
    """Returns the labelled documents that the generation lacks, and those closed to their query's reader."""
    paths = {label.doc for case in golden for label in case.relevant}
    with kb.ledger.begin() as db:
        every = (row for source in documents.count_by_source(db) for row in documents.rows_of(db, source))
        rows = [row for row in every if normal_path(row.path) in paths]
        placed = placements.by_document(db, generation.id, [row.id for row in rows])
    indexed = defaultdict(list)
    for row in rows:
        if row.labels and placed[row.id].points:
            indexed[normal_path(row.path)].append((row.source, row.labels))
    absent, closed = set(), set()
    for case in golden:
        for label in case.relevant:
            name = f"{label.source}/{label.doc}" if label.source else label.doc
            found = [labels for source, labels in indexed[label.doc] if label.source in (None, source)]
            if not found:
                absent.add(name)
            elif not any(labels.admits(case.reader) for labels in found):
                closed.add(name)
    return sorted(absent), sorted(closed)
