"""Cleans parsed blocks: normalises Unicode, mends hyphenated words and removes tables of contents."""

import re
import unicodedata
from collections.abc import Iterable

from ragline.pipeline.clean.contents import remove_contents
from ragline.schemas.document import Block

_LIGATURES = re.compile("[\ufb00-\ufb06]")
_SEPARATORS = re.compile("[\v\f\x1c-\x1f\x85\xa0\u2028\u2029]")
# Control characters except tab and line feed, soft hyphens, lone surrogates, stray BOMs and non-characters.
_INVISIBLE = re.compile("[\0-\x08\r-\x1f\x7f-\x9f\xad\ud800-\udfff\ufeff\ufffe\uffff]")
_BLANK_LINES = re.compile(r"\A\s*\n")

_BREAK = re.compile(r"\b(\w+)([-‐\xad])\n(?=(\w*))")  # A hyphen at a line's end, and the text on each side.
_ANY_BREAK = re.compile(r"[-‐\xad]\n")
_WORD = re.compile(r"\w+")
_COMPOUND = re.compile(r"\b(?=(\w+-\w+))")
_OPEN_END = re.compile(r"[^\W\d_][-‐\xad]")
_PREFIXES = {"self", "well", "non", "cross", "half", "long", "short", "high", "low", "full", "third"}
_CONJUNCTIONS = {"and", "or", "und", "oder"}  # As in "pre- and post-war".


def clean_text(text: str) -> str:
    text = _INVISIBLE.sub("", _SEPARATORS.sub(" ", text))
    text = _LIGATURES.sub(lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
    return unicodedata.normalize("NFC", text)


def clean_blocks(blocks: Iterable[Block]) -> list[Block]:
    """Returns the cleaned blocks that still have text. Wording, table cells and indentation are kept."""
    cleaned = []
    for block in _mend_hyphens(blocks):
        text = _BLANK_LINES.sub("", clean_text(block.text)).rstrip()
        if block.kind != "code":
            text = "\n".join(line.rstrip() for line in text.split("\n"))
        if text:
            cleaned.append(block if text == block.text else block.model_copy(update={"text": text}))
    return list(remove_contents(cleaned))


def _mend_hyphens(blocks: Iterable[Block]) -> list[Block]:
    """Joins words that were hyphenated at the end of a printed line. The document is the dictionary."""
    blocks = list(blocks)
    paged = (index for index, block in enumerate(blocks) if block.page is not None)
    prose = [index for index in paged if blocks[index].kind not in ("code", "table")]
    for index in prose:  # A word that is split over two pages goes to the page where it began.
        block, after = blocks[index], blocks[index + 1] if index + 1 < len(blocks) else None
        open_ended = _OPEN_END.match(block.text[-2:])
        if open_ended and after and after.kind == "paragraph" and after.text[:1].islower():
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
        compound = parts or chained or f"{left}-{right}" in compounds
        return str(head) if syllables and not compound else f"{head}-"

    for index in broken:
        blocks[index] = blocks[index].model_copy(update={"text": _BREAK.sub(mend, blocks[index].text)})
    return blocks
