"""The `recursive` strategy: LangChain's splitter fills each chunk from the top, whatever the sections."""

from itertools import accumulate, groupby

from ragline.pipeline.chunk.children import propose
from ragline.pipeline.chunk.pack import Gap
from ragline.pipeline.chunk.spans import Part, Span, span
from ragline.pipeline.chunk.token_counts import Count, estimate

_SEPARATORS = [r"\n\n", r"\n", r"[.!?] |[。！？]", " "]


def fill(runs: list[list[Part]], limit: int, count: Count) -> list[list[Span]]:
    """Proposes groups of spans. Tables and code are cut as ever, so that each piece has its frame."""
    groups: list[list[Span]] = []
    for run in runs:
        for framed, group in groupby(run, key=lambda part: part.kind in ("table", "code")):
            parts = list(group)
            groups += propose([parts], limit, limit, count) if framed else _split(parts, limit)
    return groups


def _split(parts: list[Part], limit: int) -> list[list[Span]]:
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    pieces = RecursiveCharacterTextSplitter(
        _SEPARATORS,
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
