"""Retrieval: find candidates, fuse their rankings, and make hits of the best."""

from functools import partial

from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.search.candidates import Finder, Vector
from ragline.pipeline.search.hits import Match, as_hits, fit, matches, unseen
from ragline.pipeline.search.ranking import fuse, rerank, settle
from ragline.pipeline.store import Found, Where
from ragline.schemas.access import Reader
from ragline.schemas.ledger import Generation
from ragline.schemas.search import Hit, SearchRequest, SearchResult

_FEWEST, _MOST = 50, 5000  # Candidates from each index.
_MOST_IN_ALL = 2 * _MOST  # With this many candidates from all phrasings, a search asks for no more.
_COPIES = 200  # How many chunks a search looks at for the `also_in` of all its hits.


def search(
    kb: KnowledgeBase, request: SearchRequest, reader: Reader, generation: Generation | None = None
) -> SearchResult:
    """Searches the live generation, unless another is given."""
    while True:
        asked = generation or require_live(kb)
        kb.check_owner_for_search(asked)
        hits = _hits(kb, asked, request, reader)
        kb.check_filled(asked)  # The collection may have been lost and created again meanwhile.
        if generation or require_live(kb).id == asked.id:  # Otherwise another generation went live: ask that.
            return SearchResult(query=request.query, hits=hits)


def _hits(kb: KnowledgeBase, generation: Generation, request: SearchRequest, reader: Reader) -> list[Hit]:
    finder = Finder(kb, generation, reader, request.filter)
    ranking, best = _best(finder, request)
    leads = [match.lead.payload["text"] for match in best]
    fingerprints = {index: 1.0 for text in leads for index in bm25.fingerprint(text)}
    # The search for copies needs no IDF, and that costs a pass over the corpus, so it gets a tiny corpus.
    corpus = Where(ids=[match.lead.id for match in best])
    [copies] = finder.find([fingerprints], len(best) + _COPIES, corpus) if fingerprints else [[]]
    # Another version of a document may have been committed meanwhile, and an answer holds only one.
    shown = {found.payload["document_id"]: found.payload["placement"] for found in ranking}
    copies = [
        copy for copy in copies if shown.get(copy.payload["document_id"]) in (None, copy.payload["placement"])
    ]
    hits = as_hits(best, [*ranking, *copies])
    if request.max_tokens:
        count = partial(embedder.count_tokens, generation.recipe.embedding)
        return fit(hits, leads, request.max_tokens, count)
    return hits


def _best(finder: Finder, request: SearchRequest) -> tuple[list[Found], list[Match]]:
    """Returns the fused ranking and its best matches.

    It asks for more candidates until they make enough hits, since many may share a parent or a text.
    """
    questions = list(dict.fromkeys(text for text in (request.query, *request.phrasings) if text.strip()))
    vectors: list[Vector] = []
    if request.mode != "bm25" and questions:
        model = embedder.load(finder.generation.recipe.embedding, finder.kb.config.embedding)
        vectors += [model.embed_query(question).tolist() for question in questions]
    if request.mode != "dense":
        vectors += filter(None, map(bm25.query_vector, questions))
    hybrid = request.mode == "hybrid"
    identifiers = {index: 1.0 for text in questions if hybrid for index in bm25.identifier_vector(text)}
    seen = finder.by_id(request.exclude)
    share = 2 * request.top_k // max(1, len(questions))  # Every phrasing brings candidates of its own.
    limit = min(max(_FEWEST, share) + 2 * len(seen), _MOST)
    while True:
        rankings = finder.find([*vectors, identifiers] if identifiers else vectors, limit)
        with_identifier = rankings.pop() if identifiers else []
        ranking = fuse(rankings, with_identifier)
        candidates = unseen(ranking, seen)
        best = matches(candidates, request.top_k)
        at_limit = limit == _MOST or len(ranking) >= _MOST_IN_ALL
        if len(best) == request.top_k or at_limit or all(len(found) < limit for found in rankings):
            break
        limit = min(4 * limit, _MOST)
    if request.rerank and best:
        ranking = settle(rerank(questions[0], candidates, finder.kb.config.search), with_identifier)
        best = matches(unseen(ranking, seen), request.top_k)  # `settle` may add excluded chunks.
    return ranking, best
