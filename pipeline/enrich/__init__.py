"""Makes a Document of cleaned blocks: finds its sections, title, language, author and dates."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from ragline.pipeline.clean import clean_text
from ragline.pipeline.enrich.headings import bold_title, find_headings, law_title
from ragline.pipeline.enrich.language import detect_language, language_code
from ragline.schemas.document import Block, Document

_CREATED = ("created", "date", "published", "publishdate")
_MODIFIED = ("modified", "updated", "lastmod", "last_modified", "last_modified_at")
# What programs fill in when nobody gave a title: placeholders, file names and paths.
_NO_TITLE = re.compile(
    r"^(untitled|unknown|title|none|(word |new |untitled )?document|slide|sheet)[\s\d-]*$|^microsoft \w+ - "
    r"|\.(docx?|pdf|rtf|txt|odt|pptx?|xlsx?|indd|qx[dp]|dvi|tex|e?ps|html?)$|^[a-z]:\\|^/|^[\W\d_]*$",
    re.I,
)


def enrich(
    blocks: Sequence[Block],
    stated: Mapping[str, object],
    properties: Mapping[str, object],
    warnings: Sequence[str],
) -> Document:
    """Returns the Document. Metadata comes from `stated` first, then the content, then `properties`."""
    stated = {key.lower(): value for key, value in stated.items()}
    title = _text(stated, "title")
    blocks = _with_summary(blocks, _text(stated, "description", "summary"))
    if title and not blocks:
        blocks = [Block(kind="paragraph", text=title)]
    title = title or law_title(blocks) or _leading_heading(blocks) or sane_title(_text(properties, "title"))
    return Document(
        blocks=tuple(find_headings(blocks)),
        title=title or bold_title(blocks),
        language=language_code(_text(stated, "language", "lang"))
        or detect_language(blocks)
        or language_code(_text(properties, "language")),
        author=_text(stated, "author", "authors") or _text(properties, "author") or None,
        created=_date(stated, *_CREATED) or _date(properties, "created"),
        modified=_date(stated, *_MODIFIED) or _date(properties, "modified"),
        warnings=tuple(warnings),
    )


def sane_title(title: str) -> str:
    """Returns the title, or "" if it is a placeholder or a file name."""
    return "" if _NO_TITLE.search(title.strip()) else title


def _with_summary(blocks: Sequence[Block], summary: str) -> Sequence[Block]:
    """Adds the summary as the opening paragraph, so that search finds it, unless the text has it already."""
    if not summary or any(summary in " ".join(block.text.split()) for block in blocks):
        return blocks
    start = 1 if _leading_heading(blocks) else 0
    return [*blocks[:start], Block(kind="paragraph", text=summary), *blocks[start:]]


def _leading_heading(blocks: Sequence[Block]) -> str:
    """Returns the text of a level 1 heading that opens the document, or of an early one above all others."""
    headings = [block for block in blocks if block.kind == "heading"]
    if not headings or headings[0] not in blocks[:3]:
        return ""
    first, *others = headings
    opens, top = first is blocks[0], first.level == 1
    outranks = all(other.level > first.level for other in others)
    return first.text if (opens and top) or (outranks and (opens or top)) else ""


def _text(fields: Mapping[str, object], *keys: str) -> str:
    """Returns the first of these fields that has any text, on one line."""
    for key in keys:
        value = fields.get(key)
        items = value if isinstance(value, list) else [value]
        items = [item.get("name") if isinstance(item, dict) else item for item in items]
        words = (
            str(item) for item in items if isinstance(item, str | int | float) and type(item) is not bool
        )
        if text := " ".join(clean_text(", ".join(words)).split()):
            return text
    return ""


def _date(fields: Mapping[str, object], *keys: str) -> datetime | None:
    """Returns the first ISO 8601 date, as UTC if it has no zone. A date such as 01/02/2024 is ambiguous."""
    for key in keys:
        try:
            moment = datetime.fromisoformat(str(fields.get(key)).strip())
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            continue
    return None
