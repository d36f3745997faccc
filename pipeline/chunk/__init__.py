"""Splits a document into children, which are embedded and searched, and parents, which are read.

`outline` gives each block its section. `children` proposes chunks by estimated sizes, then confirms them
with the tokenizer. This module groups the children into parents, on which they never depend.
"""

import re
from collections.abc import Iterable
from itertools import chain, groupby, takewhile

from ragline.pipeline.chunk.children import Child, confirm, propose, propose_recursive
from ragline.pipeline.chunk.outline import by_section, outline
from ragline.pipeline.chunk.spans import Gap, Seam, pack, render
from ragline.pipeline.chunk.token_counts import Count, count_all
from ragline.schemas.document import Chunk, Chunks, Document
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ChunkingSettings

# Raise this with any change that moves a boundary or alters a text, so that a rebuild becomes due.
VERSION: int = 2

Parent = tuple[list[Child], str]  # Its children and its text.

_WORD = re.compile(r"[^\W_]")

# An upper bound on the tokens that joining two children adds: a blank line, and a changed token or two.
_JOINT = 4


def chunk_document(document: Document, settings: ChunkingSettings, count: Count, max_tokens: int) -> Chunks:
    """Returns the chunks. `count` gives the model's token counts, and `max_tokens` is its window."""
    limit = min(settings.child_tokens, max_tokens)
    strategy = settings.strategy
    parent_limit = settings.parent_tokens if strategy in ("parent-child", "page") else limit
    pages = outline(document, limit, count)
    if strategy == "recursive":
        groups = propose_recursive(pages, limit, count)
    else:
        paged = strategy == "page" and any(block.page for block in document.blocks)
        groups = propose(pages if paged else by_section(pages, limit), limit, parent_limit, count)
    children = confirm(groups, limit, parent_limit, count)
    if strategy == "parent-child" and children:
        return _to_chunks(_group_parents(children, parent_limit, count))
    if strategy == "page":
        by_page = groupby(children, key=lambda child: child.spans[0].part.page)
        return _to_chunks(chain(*(_page_parents(list(page), parent_limit, count) for _, page in by_page)))
    return _to_chunks(([child], child.text) for child in children)


def _to_chunks(parents: Iterable[Parent]) -> Chunks:
    """Builds the result, without the children that have no letter or digit, such as rules and ornaments."""
    chunks: list[Chunk] = []
    texts: list[str] = []
    for group, text in parents:
        if worded := [child for child in group if _WORD.search(child.text)]:
            chunks += [_chunk(child, parent=len(texts)) for child in worded]
            texts.append(text)
    if not chunks:
        raise DocumentError("chunk", "no words: the document has no letter or digit to search for")
    return Chunks(children=tuple(chunks), parents=tuple(texts))


def _chunk(child: Child, parent: int) -> Chunk:
    first = child.spans[0].part
    paths = {piece.part.section for piece in child.spans if piece.part.kind != "heading"} or {first.section}
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return Chunk(
        text=child.text,
        embedded_text=child.embedded_text,
        tokens=child.tokens,
        section=tuple(names[0] for names in shared),
        page=first.page,
        parent=parent,
    )


def _group_parents(children: list[Child], limit: int, count: Count) -> list[Parent]:
    seams = [_seam(child) for child in children]
    # These sizes include the context and so are too high: a parent that fits by them needs no count.
    sizes = [child.tokens + _JOINT for child in children]
    # The children of a table or code block that fits a parent are packed as one, whatever their sum.
    starts = [at for at, seam in enumerate(seams) if at == 0 or seam[0] >= Gap.GLUE]
    ends = [*starts[1:], len(children)]
    units = [sum(sizes[start:end]) for start, end in zip(starts, ends, strict=True)]
    ranges = pack(units, [limit] * len(units), [seams[start] for start in starts])
    pending = [range(starts[first], ends[last - 1]) for first, last in ranges]
    done: dict[range, str] = {}
    while pending:
        for group in pending:
            done[group] = render([piece for at in group for piece in children[at].spans])
        unsure = [group for group in pending if len(group) > 1 and sum(sizes[at] for at in group) > limit]
        pending = []
        for group, tokens in zip(unsure, count_all((done[group] for group in unsure), count), strict=True):
            if tokens > limit:
                del done[group]
                cut = max(group[1:], key=seams.__getitem__)
                pending += [range(group.start, cut), range(cut, group.stop)]
    return [(children[group.start : group.stop], done[group]) for group in sorted(done, key=min)]


def _page_parents(page: list[Child], limit: int, count: Count) -> list[Parent]:
    """Returns the whole page as one parent if it fits, or else its usual parents."""
    parents = _group_parents(page, limit, count)
    if 1 < len(parents) <= 8:
        text = render([piece for child in page for piece in child.spans])
        return [(page, text)] if count([text])[0] <= limit else parents
    return parents


def _seam(child: Child) -> Seam:
    """Returns the seam before a child. Inside a block that fits one parent, it is the weakest of all."""
    first = child.spans[0]
    return (Gap.GLUE - 1, first.seam[1]) if first.start and first.part.fits_parent else first.seam
