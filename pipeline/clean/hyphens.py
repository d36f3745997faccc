"""Mends the words that the end of a printed line has cut. The document itself is the dictionary."""

import re
from collections.abc import Sequence

from ragline.schemas.document import Block

_BREAK = re.compile(r"\b(\w+)([-‐\xad])\n(?=(\w*))")
_ANY_BREAK = re.compile(r"[-‐\xad]\n")
_WORD = re.compile(r"\w+")
_COMPOUND = re.compile(r"\b(?=(\w+-\w+))")
_OPEN_END = re.compile(r"[^\W\d_][-‐\xad]")
_PREFIXES = {"self", "well", "non", "cross", "half", "long", "short", "high", "low", "full", "third"}
_CONJUNCTIONS = {"and", "or", "und", "oder"}  # As in "pre- and post-war".


def mend_hyphens(blocks: Sequence[Block]) -> Sequence[Block]:
    blocks = list(blocks)
    prose = [i for i, it in enumerate(blocks) if it.page is not None and it.kind not in ("code", "table")]
    for index in prose:  # A word cut by the end of a page goes to the page where it began.
        block, after = blocks[index], blocks[index + 1] if index + 1 < len(blocks) else None
        if (
            after
            and after.kind == "paragraph"
            and after.text[:1].islower()
            and _OPEN_END.match(block.text[-2:])
        ):
            word, _, rest = after.text.partition(" ")
            blocks[index] = block.model_copy(update={"text": f"{block.text}\n{word}"})
            blocks[index + 1] = after.model_copy(update={"text": rest})
    broken = [index for index in prose if _ANY_BREAK.search(blocks[index].text)]
    if not broken:
        return blocks
    tokens = " ".join(set(_ANY_BREAK.sub("_", " ".join(block.text for block in blocks)).lower().split()))
    words, compounds = set(_WORD.findall(tokens)), set(_COMPOUND.findall(tokens))

    def mend(match: re.Match[str]) -> str:
        head, hyphen, tail = match.groups()
        left, right = head.lower(), tail.lower()
        if hyphen == "\xad" or (right and left + right in words and f"{left}-{right}" not in compounds):
            return str(head)
        if not tail:
            return match[0] if blocks[index].kind == "list" else f"{head}- "
        if tail in _CONJUNCTIONS:
            return f"{head}- "
        syllables = (head + tail).isalpha() and (tail.islower() or (head + tail).isupper()) and len(head) > 1
        parts = left in _PREFIXES or (len(left) > 2 and len(right) > 3 and left in words and right in words)
        chained = match.string[match.start() - 1 : match.start()] == "-"
        return (
            str(head)
            if syllables and not (parts or chained or f"{left}-{right}" in compounds)
            else f"{head}-"
        )

    for index in broken:
        blocks[index] = blocks[index].model_copy(update={"text": _BREAK.sub(mend, blocks[index].text)})
    return blocks
