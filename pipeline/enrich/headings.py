"""Makes sections of the headings that a file shows only by their wording, number or weight."""

import re
from collections.abc import Sequence
from itertools import islice

from ragline.pipeline.enrich import unlabelled
from ragline.pipeline.enrich.labels import INSTRUMENT, LABEL, labelled
from ragline.pipeline.enrich.lines import Heading, Line, is_real, lines_of, rebuild
from ragline.schemas.document import Block

_INSTRUMENT = re.compile(rf"{INSTRUMENT.upper()}(?! SỐ)\b(?!:)")
_PREAMBLE = re.compile(r"\s*\b(?:Căn cứ|CĂN CỨ|LỜI NÓI ĐẦU)\b")
_LETTERHEAD = re.compile(r"(?i)cộng h[oò][aà] xã hội chủ nghĩa|\bsố ?: ?\d")


def find_headings(blocks: Sequence[Block]) -> Sequence[Block]:
    lines = list(lines_of(blocks))
    labels = labelled(lines)
    title = law_title(blocks)
    law = sum(it.label == "điều" for it in labels) >= (1 if title else 2)
    real = sum(block.kind == "heading" for block in blocks)
    found = list(labels)
    if not law:  # In Vietnamese law, numbers mark clauses, and bold type the letterhead and signatures.
        found += unlabelled.numbered(lines, structured=real >= 2)
        bold = list(unlabelled.bold(lines))
        found += bold if real < 3 or real < len(bold) else []
    if not law and all(is_real(lines, it) for it in found):
        return blocks
    taken: set[int] = set()
    headings = []
    for heading in [*found, *_real(lines, {it.first for it in found})]:
        if heading.first not in taken:
            taken.update(range(heading.first, heading.stop))
            headings.append(heading)
    headings.sort(key=lambda it: it.first)
    # The levels that a law has are not to be trusted if they were guessed from a page, or some are missing.
    if law and (lines[0].block.page or not all(is_real(lines, it) for it in labels)):
        if title:
            lines[: labels[0].first] = map(_demoted, lines[: labels[0].first])
            headings = [it for it in headings if it.first >= labels[0].first]
        for heading in headings:
            if not heading.label and labels[0].first < heading.first < labels[-1].first:
                heading.level, heading.rank = 0, unlabelled.CAPITALS
    else:
        for heading in headings:
            heading.level = lines[heading.first].block.level
    _set_levels(headings)
    return list(rebuild(lines, headings))


def law_title(blocks: Sequence[Block]) -> str:
    """The kind and name of a Vietnamese legal document, which come between its letterhead and preamble."""
    lines = [line.text for line in islice(lines_of(blocks[:30]), 30) if any(map(str.isalpha, line.text))]
    at = next((at for at, line in enumerate(lines) if _INSTRUMENT.match(line)), None)
    if at is None or not any(
        _LETTERHEAD.search(it.text[:2000]) or _PREAMBLE.match(it.text) for it in blocks[:30]
    ):
        return ""
    title = [lines[at]]
    for line in lines[at + 1 : at + 5]:
        # After a name in small letters, capitals are the body that issues it.
        if LABEL.match(line) or (len(title) > 1 and line.isupper() != title[-1].isupper()):
            break
        title.append(line)
    return _PREAMBLE.split(" ".join(title))[0][:300]


def bold_title(blocks: Sequence[Block]) -> str:
    """A bold line that opens the document and is not the first of its numbered sections."""
    first = next(unlabelled.bold(list(islice(lines_of(blocks[:3]), 3))), None)
    return first.text if first and first.first == 0 and not LABEL.match(first.text) else ""


def _real(lines: Sequence[Line], taken: set[int]) -> list[Heading]:
    """The headings that the parser found, each up to any label that it ran on into."""
    found = []
    for at, line in enumerate(lines):
        if line.block.kind == "heading" and line.start == 0:
            stop = at + 1
            while stop < len(lines) and lines[stop].place == line.place and stop not in taken:
                stop += 1
            text = line.block.text[: lines[stop - 1].end]
            found.append(Heading(at, stop, text, unlabelled.outline_rank(text) or -1, level=line.block.level))
    return found


def _demoted(line: Line) -> Line:
    if line.block.kind != "heading":
        return line
    return line._replace(block=line.block.model_copy(update={"kind": "paragraph", "level": 0}))


def _set_levels(headings: Sequence[Heading]) -> None:
    """A heading with no level is the peer of an open one of its rank, or goes under one that outranks it."""
    path: list[Heading] = []
    for heading in headings:
        if not heading.level:
            peer = next((it for it in reversed(path) if it.rank == heading.rank), None)
            above = next((it for it in reversed(path) if it.rank < heading.rank), None)
            heading.level = peer.level if peer else above.level + 1 if above else 1
        path = [*(it for it in path if it.level < heading.level), heading]
