"""Turns a file's bytes into a Document. A parser's library is imported when its first file arrives."""

from ragline.pipeline.parse.formats import SUFFIXES, format_of
from ragline.pipeline.plugins import Plugin
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

# The version of parsing, cleaning and enriching. Raise it when the same bytes give a different Document.
VERSION: int = 4


def supported(suffix: str, head: bytes) -> bool:
    """Whether a file is worth reading, from its extension and its first 4 KB."""
    return suffix.lower() in SUFFIXES or format_of(suffix, head) is not None


def parse_document(
    data: bytes, suffix: str, settings: ParsingSettings, parser: str | Plugin = "auto"
) -> Document:
    """Parses, cleans and enriches one file, or raises Skipped or DocumentError.

    A file with content but no text fails and is not skipped, because a skip would delete its last version.
    """
    # Only the sandbox needs these, and every command imports this module.
    from ragline.pipeline.clean import clean_blocks
    from ragline.pipeline.enrich import enrich
    from ragline.pipeline.parse.plugin_calls import call_parser
    from ragline.pipeline.parse.registry import read, skip_if_blank

    if isinstance(parser, Plugin):
        skip_if_blank(data)
        parsed, metadata = call_parser(parser, data, suffix)
        no_text = f"{parser} found no text in a file that has content"
    else:
        parsed, metadata = read(data, suffix, settings, parser), {}
        no_text = "no text in a file that has content"
    document = enrich(clean_blocks(parsed.blocks), parsed.stated, parsed.properties, parsed.warnings)
    if not document.blocks:
        raise DocumentError("parse", "; ".join([no_text, *parsed.warnings]))
    return document.model_copy(update={"ocr": parsed.ocr, "metadata": metadata})
