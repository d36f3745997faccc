"""Splits a document into children, which are embedded and searched, and parents, which are read.

`outline` gives each block its section. `children` proposes chunks by estimated sizes, then confirms them
with the tokenizer. `parents` groups the children.
"""

import re
from itertools import takewhile

from ragline.pipeline.chunk.children import Child, confirm, propose, propose_recursive
from ragline.pipeline.chunk.outline import by_section, outline
from ragline.pipeline.chunk.parents import group_parents, page_parents
from ragline.pipeline.chunk.token_counts import Count
from ragline.schemas.document import Chunk, Chunks, Document
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ChunkingSettings

# Raise this with any change that moves a boundary or alters a text, so that a rebuild becomes due.
VERSION: int = 2

_WORD = re.compile(r"[^\W_]")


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
        return _to_chunks(children, group_parents(children, parent_limit, count))
    if strategy == "page":
        return _to_chunks(children, page_parents(children, parent_limit, count))
    return _to_chunks(children, [(range(at, at + 1), child.text) for at, child in enumerate(children)])


def _to_chunks(children: list[Child], parents: list[tuple[range, str]]) -> Chunks:
    """Builds the result, without the children that have no letter or digit, such as rules and ornaments."""
    worded = [
        ([children[at] for at in group if _WORD.search(children[at].text)], text) for group, text in parents
    ]
    kept = [(group, text) for group, text in worded if group]
    if not kept:
        raise DocumentError("chunk", "no words: the document has no letter or digit to search for")
    return Chunks(
        children=tuple(_chunk(child, n) for n, (group, _) in enumerate(kept) for child in group),
        parents=tuple(text for _, text in kept),
    )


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
