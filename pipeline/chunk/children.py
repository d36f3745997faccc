"""Proposes child chunks by estimated sizes, and confirms each with one exact token count."""

from collections.abc import Iterable
from itertools import accumulate, chain, groupby
from typing import NamedTuple

from ragline.pipeline.chunk.spans import Gap, Part, Span, embedded_text, pack, refine, render, span
from ragline.pipeline.chunk.tables import keep_apart, measure
from ragline.pipeline.chunk.token_counts import Count, count_all, estimate
from ragline.schemas.errors import DocumentError

_RECURSIVE_SEPARATORS = [r"\n\n", r"\n", r"[.!?] |[。！？]", " "]


class Child(NamedTuple):
    spans: list[Span]
    text: str
    embedded_text: str
    tokens: int


def propose(runs: Iterable[list[Part]], limit: int, parent_limit: int, count: Count) -> list[list[Span]]:
    """Returns groups of spans that fit by the estimate. An edit elsewhere does not move their boundaries."""
    wholes = [[span(part, 0, len(part.text), part.gap) for part in run] for run in runs]
    large = (whole.part for run in wholes for whole in run if whole.size > _room(whole, limit))
    measure(large, limit, parent_limit, count)
    wholes = [apart for run in wholes for apart in keep_apart(run, limit, parent_limit)]
    return [group for run in wholes for group in _group(run, limit)]


def propose_recursive(runs: list[list[Part]], limit: int, count: Count) -> list[list[Span]]:
    """Proposes groups for the `recursive` strategy: LangChain fills each from the top, across sections.

    Tables and code are split as in the other strategies, so that each piece has its header or fences.
    """
    groups: list[list[Span]] = []
    for run in runs:
        for framed, group in groupby(run, key=lambda part: part.kind in ("table", "code")):
            parts = list(group)
            groups += propose([parts], limit, limit, count) if framed else _split_with_langchain(parts, limit)
    return groups


def _split_with_langchain(parts: list[Part], limit: int) -> list[list[Span]]:
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    pieces = RecursiveCharacterTextSplitter(
        _RECURSIVE_SEPARATORS,
        keep_separator="end",
        is_separator_regex=True,
        chunk_size=max(int(0.9 * limit) - max(part.context_size for part in parts), limit // 8, 1),
        chunk_overlap=0,
        # A piece of length 0 would be repeated in the next chunk, as an overlap of 0.
        length_function=lambda text: max(estimate(text.rstrip(" ")), bool(text)),
        strip_whitespace=False,
    ).split_text("\n\n".join(part.text for part in parts))
    # The pieces add up to the text, so their lengths locate them in the blocks.
    offsets = [0, *accumulate(len(part.text) + 2 for part in parts)]
    groups, at, start = [], 0, 0
    for end in accumulate(map(len, pieces)):
        group = []
        while start < end:
            part, stop = parts[at], min(end, offsets[at + 1])
            first, last = start - offsets[at], min(stop - offsets[at], len(part.text))
            if part.text[first:last].strip():
                group.append(span(part, first, last, Gap.WORD if first else part.gap))
            start, at = stop, at + (stop == offsets[at + 1])
        groups.append(group)
    return [group for group in groups if group]


def confirm(groups: list[list[Span]], limit: int, parent_limit: int, count: Count) -> list[Child]:
    """Counts each group's tokens, splits again those that prove too long, and returns the children."""
    order = {piece.part: at for at, piece in enumerate(chain.from_iterable(groups))}
    done: list[Child] = []
    while groups:
        texts = [render(spans) for spans in groups]
        full = [embedded_text(spans[0].part.context, text) for spans, text in zip(groups, texts, strict=True)]
        children = list(map(Child, groups, texts, full, count_all(full, count)))
        done += [child for child in children if child.tokens <= limit]
        over = [child for child in children if child.tokens > limit]
        measure((piece.part for child in over for piece in child.spans), limit, parent_limit, count)
        groups = [group for child in over for group in _split_again(child.spans, limit, child.tokens)]
    return sorted(done, key=lambda child: (order[child.spans[0].part], child.spans[0].start))


def _room(whole: Span, limit: float) -> float:
    """Returns how many estimated tokens of this block fit in a child."""
    # The margin leaves room for the # marks of the headings just before the block.
    margin = 4 if whole.seam[0] == Gap.GLUE else 0
    return max(limit - whole.part.context_size - whole.part.frame_size - margin, limit / 8)


def _group(spans: list[Span], limit: float) -> list[list[Span]]:
    refined = ([whole] if whole.part.fits_child else refine(whole, _room(whole, limit)) for whole in spans)
    pieces = list(chain.from_iterable(refined))
    rooms = [limit - piece.overhead for piece in pieces]
    ranges = pack([piece.size for piece in pieces], rooms, [piece.seam for piece in pieces])
    return [pieces[start:end] for start, end in ranges]


def _split_again(spans: list[Span], limit: int, tokens: int) -> list[list[Span]]:
    """Splits a child that proved too long, with the limit scaled by how far off the estimate was."""
    room = (spans[0].overhead + sum(piece.size for piece in spans)) * limit / tokens * 0.95
    groups = _group(spans, room)
    if len(groups) > 1:
        return groups
    if len(spans) > 1:
        return [spans[: len(spans) // 2], spans[len(spans) // 2 :]]
    pieces = refine(spans[0], spans[0].size - 1)
    if pieces == spans:
        reason = f"over the limit: not even one character fits in {limit} tokens (chunking.child_tokens)"
        raise DocumentError("chunk", reason)
    return [[piece] for piece in pieces]
