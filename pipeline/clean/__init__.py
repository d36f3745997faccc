"""Removes what is not text. Body text, table cells and indentation are never touched."""

import re
import unicodedata
from collections.abc import Iterable

from ragline.pipeline.clean.contents import remove_contents
from ragline.pipeline.clean.hyphens import mend_hyphens
from ragline.schemas.document import Block

_LIGATURES = re.compile("[\ufb00-\ufb06]")
_SEPARATORS = re.compile("[\v\f\x1c-\x1f\x85\xa0\u2028\u2029]")
# Control characters but tab and line feed, soft hyphens, lone surrogates, stray BOMs and non-characters.
_INVISIBLE = re.compile("[\0-\x08\r-\x1f\x7f-\x9f\xad\ud800-\udfff\ufeff\ufffe\uffff]")
_BLANK_LINES = re.compile(r"\A\s*\n")


def clean_text(text: str) -> str:
    text = _INVISIBLE.sub("", _SEPARATORS.sub(" ", text))
    text = _LIGATURES.sub(lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
    return unicodedata.normalize("NFC", text)


def clean_blocks(blocks: Iterable[Block]) -> list[Block]:
    """The blocks that hold any text once cleaned."""
    cleaned = []
    for block in mend_hyphens(list(blocks)):
        text = _BLANK_LINES.sub("", clean_text(block.text)).rstrip()
        if block.kind != "code":
            text = "\n".join(line.rstrip() for line in text.split("\n"))
        if text:
            cleaned.append(block if text == block.text else block.model_copy(update={"text": text}))
    return list(remove_contents(cleaned))
