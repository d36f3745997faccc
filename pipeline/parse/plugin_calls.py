"""Calls a user's parser or step and checks what it returns. This runs in a sandbox process."""

import traceback
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from ragline.pipeline.clean import clean_text
from ragline.pipeline.parse.blocks import Parsed, one_line
from ragline.pipeline.parse.text.front_matter import read_front_matter, split_front_matter
from ragline.pipeline.plugins import Plugin, load
from ragline.schemas.access import Metadata
from ragline.schemas.document import Block, Document
from ragline.schemas.errors import DocumentError, Skipped

# Loading reads the plugin's source to check its version. The sandbox clears this for each group of tasks.
load_once = cache(load)


def call_parser(plugin: Plugin, data: bytes, suffix: str) -> tuple[Parsed, Metadata]:
    """Returns the parser's result, ready to be cleaned and enriched, and the metadata that it gave."""
    result = _call(plugin, data)
    stated: Metadata = {}
    if isinstance(result, str):
        stated, body = split_front_matter(result.replace("\r\n", "\n").removeprefix("\ufeff"))
        if "acl" in stated and stated.pop("acl") != read_front_matter(data, suffix).get("acl"):
            raise _misplaced_acl(plugin)
        result = Document.from_markdown(body, metadata=stated)
    document = _checked(plugin, result)
    own = document.model_dump(include={"title", "author", "language", "created", "modified"})
    fields = stated | {key: value for key, value in own.items() if value}
    return Parsed(document.blocks, stated=fields, warnings=document.warnings), document.metadata


def call_step(plugin: Plugin, document: Document) -> Document:
    tags = list(document.metadata)
    checked = _checked(plugin, _call(plugin, document), tags)
    if not checked.blocks:
        raise DocumentError("enrich", f"{plugin} left no text. To drop a document, raise ragline.Skipped")
    return checked.model_copy(update={"ocr": document.ocr})


def stage_of(plugin: Plugin) -> str:
    return "parse" if plugin.kind == "parser" else "enrich"


def _call(plugin: Plugin, content: bytes | Document) -> object:
    """Calls the plugin. If it raises, a DocumentError says what and where.

    The exception's message may quote the document, unless it is a literal in the code that raised it.
    """
    function = load_once(plugin)
    try:
        return function(content)
    except Skipped as skip:
        raise Skipped(one_line(clean_text(str(skip)))[:200] or f"skipped by {plugin}") from None
    except MemoryError:
        raise
    except BaseException as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        frame, line = frames[:2][-1]  # The first frame is this function, and the second is the plugin.
        reason = f"{plugin} raised {type(error).__name__} at {Path(frame.f_code.co_filename).name}:{line}"
        message = one_line(str(error))[:500]
        if message and str(error) in frames[-1][0].f_code.co_consts:
            raise DocumentError(stage_of(plugin), f"{reason}: {message}") from None
        raise DocumentError(stage_of(plugin), reason, quote=message) from None


def _checked(plugin: Plugin, result: object, given_tags: Iterable[str] = ()) -> Document:
    """Returns a plain, valid Document with clean text. `model_copy` lets a plugin put anything in one."""
    if not isinstance(result, Document):
        raise DocumentError(stage_of(plugin), f"{plugin} returned {type(result).__name__}, not a Document")
    try:
        document = Document.model_validate(result.model_dump(warnings=False)).map_text(clean_text)
        fields = {
            "blocks": tuple(block for block in _split(document.blocks) if block.text.strip()),
            "language": clean_text(document.language or "") or None,
            "created": _in_utc(document.created),
            "modified": _in_utc(document.modified),
            "metadata": {clean_text(key): value for key, value in document.metadata.items()},
            "ocr": None,
        }
        # As the ledger will give it back: NaN becomes null, and no object of the plugin's classes is left.
        document = Document.model_validate_json(document.model_copy(update=fields).model_dump_json())
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        place = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
        field = place[0] if place else "content"
        raise DocumentError(stage_of(plugin), f"{plugin} returned a Document with invalid {field}") from None
    if any(key.strip().lower() == "acl" for key in document.metadata.keys() - given_tags):
        raise _misplaced_acl(plugin)
    return document


def _misplaced_acl(plugin: Plugin) -> DocumentError:
    """Access is settled before parsing, so a list that only a plugin gives would be ignored."""
    return DocumentError("access", f"{plugin} returned an acl, which belongs in a sidecar or a rule")


def _split(blocks: Iterable[Block]) -> Iterator[Block]:
    """Splits raw Markdown into the blocks that the chunker knows, and gives every heading a level."""
    for block in blocks:
        if not 0 <= (block.page or 0) < 2**31:
            raise ValueError("no store can hold this page number")
        if block.kind == "markdown":
            from ragline.pipeline.parse.text.markdown import markdown_blocks

            yield from (part.model_copy(update={"page": block.page}) for part in markdown_blocks(block.text))
        elif block.kind == "heading":
            yield block.model_copy(update={"level": max(block.level, 1), "text": one_line(block.text)})
        else:
            yield block


def _in_utc(moment: datetime | None) -> datetime | None:
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
