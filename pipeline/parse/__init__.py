"""Bytes to a Document. A parser library is imported when its first file arrives."""

from ragline.pipeline.clean import clean_blocks
from ragline.pipeline.enrich import enrich
from ragline.pipeline.parse.formats import SUFFIXES, format_of
from ragline.pipeline.parse.registry import read
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import Parser, ParsingSettings

# Of the parsers, the cleaner and the enricher together. Raise it when the same bytes give another Document.
VERSION: int = 4


def supported(suffix: str, head: bytes) -> bool:
    """Whether a file is worth reading, from its extension and its first 4 KB."""
    return suffix.lower() in SUFFIXES or format_of(suffix, head) is not None


def parse_document(data: bytes, suffix: str, settings: ParsingSettings, parser: Parser = "auto") -> Document:
    """Parses, cleans and enriches one file, or raises Skipped or DocumentError.

    Only a file with nothing in it is skipped as empty, because that deletes its last version.
    """
    parsed = read(data, suffix, settings, parser)
    document = enrich(clean_blocks(parsed.blocks), parsed.stated, parsed.properties, parsed.warnings)
    if not document.blocks:
        raise DocumentError("parse", "; ".join(["no text in a file that has content", *parsed.warnings]))
    return document.model_copy(update={"ocr": parsed.ocr})
