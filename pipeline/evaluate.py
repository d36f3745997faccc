"""Scores retrieval on a golden set of questions: recall, MRR, nDCG and evidence recall."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import ValidationError

from ragline.pipeline.config import explain
from ragline.pipeline.converge.generations import find_generation, require_live
from ragline.pipeline.embed.embedder import wait_for_quota
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, placements
from ragline.pipeline.search import search
from ragline.schemas import evaluation
from ragline.schemas.errors import RaglineError
from ragline.schemas.evaluation import Evaluation, GoldenQuery, Relevant, Scores, Worse, normal_path
from ragline.schemas.ledger import Generation
from ragline.schemas.search import Hit, SearchRequest

_EXAMPLE = '{"query": "...", "relevant": [{"doc": "hr/leave.md"}]}'
_DEPTH = 25  # The largest top_k that needs no more candidates than an ordinary search.
_EVIDENCE_CHARACTERS = 4000
# In Thai, Lao, Japanese and Chinese, which have no spaces, each character stands for a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


def load_golden(file: str | Path) -> list[GoldenQuery]:
    """Reads JSON Lines of queries, each with the documents that answer it."""
    try:
        text = Path(file).read_text("utf-8-sig")
    except OSError as error:
        raise RaglineError(f"Cannot read the golden set {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RaglineError(f"Cannot read the golden set {file}. Save it as UTF-8.") from error
    golden = []
    # Not splitlines, which also cuts at separators that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                golden.append(GoldenQuery.model_validate_json(line))
            except ValidationError as error:
                cause = explain(error, GoldenQuery).replace("at line 1 column", "at column")
                raise RaglineError(f"{file}, line {number}: {cause}\nEach line is like {_EXAMPLE}") from error
    if not golden:
        raise RaglineError(f"The golden set {file} has no queries. Each line is like {_EXAMPLE}")
    return golden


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


class _Place(NamedTuple):
    source: str | None
    path: str
    page: int | None

    def holds(self, other: "_Place") -> bool:
        """Says whether `other` is in this place. A source or page of None matches any."""
        same_document = self.path == other.path and self.source in (None, other.source)
        return same_document and self.page in (None, other.page)


def measure(relevant: Sequence[Relevant], hits: Sequence[Hit], top_k: int) -> Scores:
    """Scores recall and evidence on `top_k` hits, and MRR and nDCG on `top_k` documents or pages."""
    wanted = {_Place(label.source, label.doc, label.page) for label in relevant}
    paged = any(label.page for label in relevant)
    by_hit = [_places(hit, paged) for hit in hits]
    # A hit that is in several places counts as its labelled place, if it has one.
    places = [max(own, key=lambda place: any(label.holds(place) for label in wanted)) for own in by_hit]
    left, ranks = set(wanted), []
    for rank, place in enumerate(list(dict.fromkeys(places))[:top_k], 1):
        if found := {label for label in left if label.holds(place)}:
            left -= found
            ranks.append(rank)
    # A page that is labelled also answers a label of its whole document, and one rank serves both.
    distinct = [label for label in wanted if not any(map(label.holds, wanted - {label}))]
    return Scores(
        recall=fmean(any(label.holds(place) for own in by_hit[:top_k] for place in own) for label in wanted),
        mrr=1 / ranks[0] if ranks else 0,
        ndcg=min(1, _gain(ranks) / _gain(range(1, min(len(distinct), top_k) + 1))),
        evidence_recall=_mean(_evidence(label, hits[:top_k]) for label in relevant),
    )


def _places(hit: Hit, paged: bool) -> list[_Place]:
    places = (hit, *hit.also_in)
    return [_Place(place.source, normal_path(place.path), place.page if paged else None) for place in places]


def average(scores: Sequence[Scores]) -> Scores:
    means = {name: _mean(getattr(query, name) for query in scores) for name in Scores.model_fields}
    return Scores.model_validate(means)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _gain(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def _evidence(label: Relevant, hits: Sequence[Hit]) -> float | None:
    """Returns the share of the label's word trigrams that are in the hits' first characters.

    Hits from other documents use up those characters too, as they would in a prompt.
    """
    if not (words := _words(label.text or "")):
        return None
    size, room = min(3, len(words)), _EVIDENCE_CHARACTERS
    wanted = _grams(words, size)
    found: set[tuple[str, ...]] = set()
    for hit in hits:
        if any(map(_Place(label.source, label.doc, None).holds, _places(hit, paged=False))):
            found |= _grams(_words(hit.text[:room]), size)
        room = max(0, room - len(hit.text))
    return len(wanted & found) / len(wanted)


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _grams(words: Sequence[str], size: int) -> set[tuple[str, ...]]:
    return {tuple(words[at : at + size]) for at in range(len(words) - size + 1)}
