"""Retrieval: find candidates, fuse their rankings, and make hits of the best."""

from collections.abc import Sequence
from functools import partial

from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.search.budget import fit
from ragline.pipeline.search.candidates import Finder
from ragline.pipeline.search.fusion import fuse, settle
from ragline.pipeline.search.hits import Match, as_hits, matches, unseen
from ragline.pipeline.store import Found, Sparse, Where
from ragline.schemas.access import Reader
from ragline.schemas.ledger import Generation
from ragline.schemas.search import Hit, SearchRequest, SearchResult

_FEWEST, _MOST = 50, 5000  # Candidates from each index.
_MOST_IN_ALL = 2 * _MOST  # Candidates from all phrasings together, past which no more are asked for.
_COPIES = 200


def search(
    kb: KnowledgeBase, request: SearchRequest, reader: Reader, generation: Generation | None = None
) -> SearchResult:
    """Searches the live generation, unless another is given."""
    while True:
        asked = generation or require_live(kb)
        kb.check_owner_for_search(asked)
        hits = _hits(kb, asked, request, reader)
        kb.check_filled(asked)  # The collection may have been lost and made anew meanwhile.
        if generation or require_live(kb).id == asked.id:  # Else a swap came in between.
            return SearchResult(query=request.query, hits=hits)


def _hits(kb: KnowledgeBase, generation: Generation, request: SearchRequest, reader: Reader) -> list[Hit]:
    finder = Finder(kb, generation, reader, request.filter)
    ranking, best = _best(finder, request)
    prints = {index: 1.0 for it in best for index in bm25.fingerprint(it.lead.payload["text"])}
    few = Where(ids=[it.lead.id for it in best])  # Copies need no IDF, which takes a pass over its corpus.
    [copies] = finder.find([prints], len(best) + _COPIES, few) if prints else [[]]
    # Another version of a document may have been committed meanwhile, and an answer holds only one.
    shown = {it.payload["document_id"]: it.payload["placement"] for it in ranking}
    copies = [it for it in copies if shown.get(it.payload["document_id"]) in (None, it.payload["placement"])]
    hits = as_hits(best, [*ranking, *copies])
    if request.max_tokens:
        leads = [it.lead.payload["text"] for it in best]
        return fit(
            hits, leads, request.max_tokens, partial(embedder.count_tokens, generation.recipe.embedding)
        )
    return hits


def _best(finder: Finder, request: SearchRequest) -> tuple[list[Found], list[Match]]:
    """Asks for more candidates until they make enough hits, since many may share a parent or a text."""
    questions = list(dict.fromkeys(it for it in (request.query, *request.phrasings) if it.strip()))
    vectors = _vectors(finder, questions, request.mode)
    codes = {at: 1.0 for it in questions if request.mode == "hybrid" for at in bm25.identifier_vector(it)}
    seen = finder.by_id(request.exclude)
    share = 2 * request.top_k // max(1, len(questions))  # Every phrasing brings candidates of its own.
    limit = min(max(_FEWEST, share) + 2 * len(seen), _MOST)
    while True:
        rankings = finder.find([*vectors, codes] if codes else vectors, limit)
        holders = rankings.pop() if codes else []
        ranking = fuse(rankings, holders)
        candidates = unseen(ranking, seen)
        best = matches(candidates, request.top_k)
        at_limit = limit == _MOST or len(ranking) >= _MOST_IN_ALL
        if len(best) == request.top_k or at_limit or all(len(it) < limit for it in rankings):
            break
        limit = min(4 * limit, _MOST)
    if request.rerank and best:
        from ragline.pipeline.search.rerank import rerank

        ranking = settle(rerank(questions[0], candidates, finder.kb.config.search), holders)
        best = matches(unseen(ranking, seen), request.top_k)  # Settling brings back holders that were seen.
    return ranking, best


def _vectors(finder: Finder, questions: Sequence[str], mode: str) -> list[list[float] | Sparse]:
    vectors: list[list[float] | Sparse] = []
    if mode != "bm25" and questions:
        model = embedder.load(finder.generation.recipe.embedding, finder.kb.config.embedding)
        vectors += [model.embed_query(it).tolist() for it in questions]
    if mode != "dense":
        vectors += filter(None, map(bm25.query_vector, questions))
    return vectors
