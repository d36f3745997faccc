"""Reads a document's structure: each block's section, and the borders that no child may cross."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from ragline.pipeline.chunk.spans import Gap, Part, Path
from ragline.pipeline.chunk.tables import split_wide_table
from ragline.pipeline.chunk.token_counts import Count, count_all, estimate
from ragline.schemas.document import Document

_LONGEST_NAME = 400


def outline(document: Document, limit: int, count: Count) -> list[list[Part]]:
    """Returns the blocks of each page as parts, with their sections and contexts."""
    parts = list(_parts(document, limit, count))
    # A chunk that opens with a heading has it in its text, so its context stops above it.
    above = [part.section[:-1] if part.kind == "heading" else part.section for part in parts]
    by_path = contexts(document.title, above, limit // 3, count)
    sizes = {context: estimate(context) + 1 for context in by_path.values()}
    for part, path in zip(parts, above, strict=True):
        part.context = "" if not path and part.section == (document.title,) else by_path[path]
        part.context_size = sizes[part.context] if part.context else 0
    return [list(page) for _, page in groupby(parts, key=lambda part: part.page)]


def contexts(title: str, paths: Iterable[Path], limit: int, count: Count) -> dict[Path, str]:
    """Returns `Title > Section > Subsection` for each path, with long names clipped to fit `limit` tokens."""
    found: dict[Path, str] = {}
    pending, width = list(dict.fromkeys(paths)), _LONGEST_NAME
    while pending:
        for path in pending:
            names = (name[:width].strip() for name in (title, *path))
            found[path] = " > ".join({name.casefold(): name for name in names if name}.values())
        # No token is shorter than a byte, so short contexts need no count.
        long = [path for path in pending if len(found[path].encode(errors="replace")) > limit]
        sizes = count_all((found[path] for path in long), count)
        pending = [path for path, size in zip(long, sizes, strict=True) if size > limit]
        width = width * 2 // 3
    return found


def _parts(document: Document, limit: int, count: Count) -> Iterator[Part]:
    levels: list[int] = []
    path: tuple[str, ...] = ()
    gap = Gap.BLOCK
    for block in document.blocks:
        if not block.text.strip():
            continue
        if block.kind == "heading":
            levels = [*(level for level in levels if level < block.level), block.level]
            path = (*path[: len(levels) - 1], block.text)
            before = gap if gap == Gap.GLUE else Gap.SECTION - min(block.level, 50)
            yield Part("heading", block.markdown, block.page, path, before)
            gap = Gap.GLUE
        else:
            text = block.text.rstrip()
            pieces = split_wide_table(text, limit, count) if block.kind == "table" else [(block.kind, text)]
            for kind, piece in pieces:
                yield Part(kind, piece, block.page, path, gap)
                gap = Gap.BLOCK


def _sections(page: list[Part]) -> list[list[Part]]:
    """Splits a page at its headings. A heading with no text after it on the page joins the text before."""
    last_body = max((at for at, part in enumerate(page) if part.kind != "heading"), default=0)
    runs: list[list[Part]] = []
    for at, part in enumerate(page):
        if not runs or (part.gap > Gap.BLOCK and at < last_body):
            runs.append([])
        elif at > last_body:
            part.gap = min(part.gap, Gap.BLOCK)
        runs[-1].append(part)
    return runs


def by_section(pages: list[list[Part]], limit: int) -> Iterator[list[Part]]:
    """Splits the pages into runs of parts that may share a child: as a rule, one run for each section.

    Three or more one-line sections in a row are joined: they read as a list and are cited by their parent.
    Numbered ones are left apart, since people cite an article or a clause by its number.
    """

    def parent_if_short(run: list[Part]) -> tuple[str, ...]:
        section = run[-1].section
        short = sum(len(part.text) for part in run) <= limit // 3
        numbered = short and section and re.search(r"\d|\b[IVXLC]+\b|^\(?\w[.)]|[第条條]", section[-1])
        return section[:-1] if short and not numbered else ()

    for page in pages:
        for parent, group in groupby(_sections(page), key=parent_if_short):
            runs = list(group)
            yield from [list(chain(*runs))] if parent and len(runs) >= 3 else runs
