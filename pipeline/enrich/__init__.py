"""Makes a Document of cleaned blocks: finds its sections, title, language, author and dates."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from ragline.pipeline.clean import clean_text
from ragline.pipeline.enrich.headings import bold_title, find_headings, law_title
from ragline.schemas.document import Block, Document

Fields = Mapping[str, object]

_CREATED = ("created", "date", "published", "publishdate")
_MODIFIED = ("modified", "updated", "lastmod", "last_modified", "last_modified_at")
# What programs fill in when nobody gave a title: placeholders, file names and paths.
_NO_TITLE = re.compile(
    r"^(untitled|unknown|title|none|(word |new |untitled )?document|slide|sheet)[\s\d-]*$|^microsoft \w+ - "
    r"|\.(docx?|pdf|rtf|txt|odt|pptx?|xlsx?|indd|qx[dp]|dvi|tex|e?ps|html?)$|^[a-z]:\\|^/|^[\W\d_]*$",
    re.I,
)

_MIN_LETTERS = 30
_MIN_LETTERS_IN_TABLES = 150  # Cells are mostly names, which say little of the language.
_VOTES = 7
_WORDS_A_VOTE = 150
_ADDRESS = re.compile(r"://\S+")
_WORD = re.compile(r"[^\s\d!-&(-/:-@\[-`{-~]+")  # `\w` would split words at the vowel signs of Indic scripts.


def enrich(blocks: Sequence[Block], stated: Fields, properties: Fields, warnings: Sequence[str]) -> Document:
    """Returns the Document. Metadata comes from `stated` first, then the content, then `properties`."""
    stated = {key.lower(): value for key, value in stated.items()}
    title, summary = _text(stated, "title"), _text(stated, "description", "summary")
    # The summary becomes the opening paragraph, so that search finds it, unless the text has it already.
    if summary and not any(summary in " ".join(block.text.split()) for block in blocks):
        start = 1 if _leading_heading(blocks) else 0
        blocks = [*blocks[:start], Block(kind="paragraph", text=summary), *blocks[start:]]
    if title and not blocks:
        blocks = [Block(kind="paragraph", text=title)]
    title = title or law_title(blocks) or _leading_heading(blocks) or sane_title(_text(properties, "title"))
    language = _language_code(_text(stated, "language", "lang")) or _detect_language(blocks)
    return Document(
        blocks=tuple(find_headings(blocks)),
        title=title or bold_title(blocks),
        language=language or _language_code(_text(properties, "language")),
        author=_text(stated, "author", "authors") or _text(properties, "author") or None,
        created=_date(stated, *_CREATED) or _date(properties, "created"),
        modified=_date(stated, *_MODIFIED) or _date(properties, "modified"),
        warnings=tuple(warnings),
    )


def sane_title(title: str) -> str:
    """Returns the title, or "" if it is a placeholder or a file name."""
    return "" if _NO_TITLE.search(title.strip()) else title


def _leading_heading(blocks: Sequence[Block]) -> str:
    """Returns the text of a level 1 heading that opens the document, or of an early one above all others."""
    headings = [block for block in blocks if block.kind == "heading"]
    if not headings or headings[0] not in blocks[:3]:
        return ""
    first, *others = headings
    opens, top = first is blocks[0], first.level == 1
    outranks = all(other.level > first.level for other in others)
    return first.text if (opens and top) or (outranks and (opens or top)) else ""


def _text(fields: Fields, *keys: str) -> str:
    """Returns the first of these fields that has any text, on one line."""
    for key in keys:
        value = fields.get(key)
        items = value if isinstance(value, list) else [value]
        items = [item.get("name") if isinstance(item, dict) else item for item in items]
        words = (item for item in items if isinstance(item, str | int | float) and type(item) is not bool)
        if text := " ".join(clean_text(", ".join(map(str, words))).split()):
            return text
    return ""


def _date(fields: Fields, *keys: str) -> datetime | None:
    """Returns the first ISO 8601 date, as UTC if it has no zone. A date such as 01/02/2024 is ambiguous."""
    for key in keys:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(str(fields.get(key)).strip())
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _language_code(tag: str) -> str | None:
    """Returns `vi` for `vi`, `VI` or `vi-VN`."""
    match = re.fullmatch(r"([a-z]{2})([-_].+)?", tag.lower())
    return match[1] if match else None


def _detect_language(blocks: Sequence[Block]) -> str | None:
    """Returns the language of most of the prose, or None if that is unsure.

    chardet's language models load in a fraction of the time that a dedicated detector takes. They
    give no confidence, so parts of the text vote, and two thirds must agree.
    """
    import chardet

    prose = " ".join(block.text for block in blocks if block.kind != "code")
    windows = [prose[start : start + 2000] for start in range(0, len(prose), max(len(prose) // _VOTES, 2000))]
    words = _WORD.findall(_ADDRESS.sub(" ", " ".join(windows)))
    tabular = all(block.kind in ("table", "heading") for block in blocks)
    if sum(map(len, words)) < (_MIN_LETTERS_IN_TABLES if tabular else _MIN_LETTERS):
        return None
    count = max(1, min(_VOTES, len(words) // 25))
    starts = (len(words) * part // count for part in range(count))
    parts = (" ".join(words[start : start + min(_WORDS_A_VOTE, len(words) // count)]) for start in starts)
    votes: Counter[str | None] = Counter()
    for part in parts:
        votes[language := chardet.detect(part.lower().encode())["language"]] += 1
        if 3 * votes[language] >= 2 * count:
            return _language_code(language or "")
    return None
