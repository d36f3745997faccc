"""Cuts runs of blocks into children, each confirmed by one exact count."""

from typing import NamedTuple

from ragline.pipeline.chunk.context import embedded_text
from ragline.pipeline.chunk.pack import Gap, pack
from ragline.pipeline.chunk.spans import Part, Span, refine, render, span
from ragline.pipeline.chunk.tables import keep_apart, measure
from ragline.pipeline.chunk.token_counts import Count, count_all
from ragline.schemas.errors import DocumentError


class Child(NamedTuple):
    spans: list[Span]
    text: str
    embedded_text: str
    tokens: int


def propose(runs: list[list[Part]], limit: int, parent_limit: int, count: Count) -> list[list[Span]]:
    """Groups of spans that fit by the estimate, with boundaries that an edit elsewhere does not move."""
    wholes = [[span(part, 0, len(part.text), part.gap) for part in run] for run in runs]
    large = (whole.part for run in wholes for whole in run if whole.size > _room(whole, limit))
    measure(large, limit, parent_limit, count)
    wholes = [apart for run in wholes for apart in keep_apart(run, limit, parent_limit)]
    return [group for run in wholes for group in _group(run, limit)]


def confirm(groups: list[list[Span]], limit: int, parent_limit: int, count: Count) -> list[Child]:
    """Counts each group, and cuts again those that prove too long."""
    # A key is a path through the cuts, so sorting the keys restores the document's order.
    pending: list[tuple[tuple[int, ...], list[Span]]] = [((at,), group) for at, group in enumerate(groups)]
    done: dict[tuple[int, ...], Child] = {}
    while pending:
        texts = [render(spans) for _, spans in pending]
        embedded = [
            embedded_text(spans[0].part.context, text)
            for (_, spans), text in zip(pending, texts, strict=True)
        ]
        counted = zip(pending, texts, embedded, count_all(embedded, count), strict=True)
        over = []
        for (key, spans), text, full, tokens in counted:
            if tokens <= limit:
                done[key] = Child(spans, text, full, tokens)
            else:
                over.append((key, spans, tokens))
        measure((piece.part for _, spans, _ in over for piece in spans), limit, parent_limit, count)
        pending = [
            ((*key, n), group)
            for key, spans, tokens in over
            for n, group in enumerate(_recut(spans, limit, tokens))
        ]
    return [done[key] for key in sorted(done)]


def _room(whole: Span, limit: float) -> float:
    # The margin leaves room for the marks of the headings that the block follows.
    margin = 4 if whole.seam[0] == Gap.GLUE else 0
    return max(limit - whole.part.context_size - whole.part.frame_size - margin, limit / 8)


def _group(spans: list[Span], limit: float) -> list[list[Span]]:
    pieces: list[Span] = []
    for whole in spans:
        pieces += [whole] if whole.part.fits_child else refine(whole, _room(whole, limit))
    rooms = [limit - piece.overhead for piece in pieces]
    ranges = pack([piece.size for piece in pieces], rooms, [piece.seam for piece in pieces])
    return [pieces[start:end] for start, end in ranges]


def _recut(spans: list[Span], limit: int, tokens: int) -> list[list[Span]]:
    """Cuts a child that proved too long, now that its count shows how far off the estimate is here."""
    room = (spans[0].overhead + sum(piece.size for piece in spans)) * limit / tokens * 0.95
    groups = _group(spans, room)
    if len(groups) > 1:
        return groups
    if len(spans) > 1:
        return [spans[: len(spans) // 2], spans[len(spans) // 2 :]]
    pieces = refine(spans[0], spans[0].size - 1)
    if pieces == spans:
        raise DocumentError(
            "chunk", f"over the limit: not even one character fits in {limit} tokens (chunking.child_tokens)"
        )
    return [[piece] for piece in pieces]
