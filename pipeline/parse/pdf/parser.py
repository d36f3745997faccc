"""Parses PDF with liteparse. Pages that it fails on go to pypdf, and scanned or garbled ones to OCR."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from liteparse import LiteParse, ParseError

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.limits import check_pages
from ragline.pipeline.parse.ocr.recognise import name_pages
from ragline.pipeline.parse.ocr.tesseract import OcrError
from ragline.pipeline.parse.pages import Page, page_blocks, remove_running_lines
from ragline.pipeline.parse.pdf import pypdf_reader
from ragline.pipeline.parse.pdf.layout import read_layout
from ragline.pipeline.parse.pdf.outline import apply_outline
from ragline.pipeline.parse.pdf.repair import Parser, repair_pages
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

_BATCH = 200  # How many pages have all their text items in memory at once.
_PARSER: Parser = partial(
    LiteParse,
    ocr_enabled=False,
    keep_headers_footers=True,  # Its header removal deletes table rows too.
    extract_links=False,
    continue_on_page_error=True,
    max_pages=2**31 - 1,  # By default it silently stops at 1,000 pages.
    quiet=True,
)
_BARE_LF = re.compile(rb"\n(?<!\r\n)")
_STREAM = re.compile(rb"(?s)\bstream\r+\n(.*?)(?:endstream|\Z)")
_TABLE_OFFSET = re.compile(rb"(?:startxref|/Prev)\s+([1-9]\d{0,14}+)(?!\s+\d+\s+R)")
_TABLE = re.compile(rb"\s*(xref|\d+\s+\d+\s+obj)")


def parse_pdf(data: bytes, settings: ParsingSettings) -> Parsed:
    _check_line_ends(data)
    parser, total = _open(data, settings.passwords)
    check_pages(total, settings, "PDF", "pages")
    pages = _read_pages(data, parser) if total else []
    reader = pypdf_reader.open_reader(data, settings.passwords)
    if reader and not total:
        total = pypdf_reader.count_pages(reader)
        check_pages(total, settings, "PDF", "pages")
    failed = set(range(1, total + 1)) - {page.number for page in pages}
    if reader and failed:
        pages = sorted([*pages, *pypdf_reader.read_pages(reader, failed)], key=lambda page: page.number)
        failed -= {page.number for page in pages}
    if not pages:
        raise DocumentError("parse", "the PDF is damaged: none of its pages could be read")

    warnings = [f"could not read {name_pages(failed)}"] if failed else []
    problems, ocr, reported = repair_pages(data, parser, pages, settings)
    warnings += problems
    if blank := {page.number for page in pages if not page.pieces} - reported:
        warnings.append(f"no text on {name_pages(blank)}")
    remove_running_lines(pages)
    apply_outline(pages, pypdf_reader.read_outline(reader) if reader else {})
    blocks = [block for page in pages for block in page_blocks(page)]
    if not blocks:
        reason = f"the PDF gave no text: {'; '.join(warnings)}"
        raise (OcrError if problems else DocumentError)("parse", reason)
    properties = pypdf_reader.read_properties(reader) if reader else {}
    return Parsed(blocks, properties=properties, warnings=warnings, ocr=ocr)


def _check_line_ends(data: bytes) -> None:
    """Refuses a file whose binary streams had LF turned into CRLF, since parsers silently drop their text.

    Many valid files end their lines with CRLF too, but the offsets of their xref tables are still right.
    """
    if _BARE_LF.search(data) or all(_TABLE.match(data, int(at)) for at in _TABLE_OFFSET.findall(data)):
        return
    if any(b"\r\n" in stream.strip() and not stream.isascii() for stream in _STREAM.findall(data)):
        raise DocumentError(
            "parse",
            "the PDF is damaged: its line ends were converted to CRLF, as by Git or by FTP in text mode. "
            "Copy the original again as a binary file",
        )


def _open(data: bytes, passwords: Sequence[str]) -> tuple[Parser, int]:
    """Returns a parser with the right password, and the page count, which is 0 if liteparse fails."""
    for password in (None, *passwords):
        parser = partial(_PARSER, password=password)
        try:
            return parser, parser(max_pages=0).parse(data).total_pages
        except ParseError as error:
            if "password" not in str(error).lower():  # liteparse's errors have no code.
                return parser, 0
    advice = "none of parsing.passwords opens it" if passwords else "add it to parsing.passwords"
    raise DocumentError("parse", f"the PDF is encrypted and needs a password: {advice}")


def _read_pages(data: bytes, parser: Parser) -> list[Page]:
    """Returns the pages that liteparse can read."""
    pages, contents = [], False
    with suppress(ParseError):
        for batch in parser(extract_blocks=True).parse_batches(data, _BATCH):
            failed = {error.page_num for error in batch.result.page_errors}
            for parsed in batch.result.pages:
                if parsed.page_num not in failed:
                    page, contents = read_layout(parsed, contents)
                    pages.append(page)
    return pages
