"""Parses PDF with liteparse. Pages that it fails on go to pypdf, and scanned or garbled ones to OCR.

pypdf raises many kinds of exception on flawed files. All are suppressed, to keep the text already read.
"""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from liteparse import LiteParse, ParseError
from pypdf import PdfReader

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.limits import check_pages
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.parse.ocr.image import Picture, illegible_warnings, name_pages, read_pictures
from ragline.pipeline.parse.pages import Line, Page, Piece, page_blocks, remove_running_lines
from ragline.pipeline.parse.pdf.layout import read_layout
from ragline.pipeline.parse.pdf.outline import apply_outline
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

Parser = Callable[..., LiteParse]
Need = Literal["scanned", "garbled", "garbled Vietnamese"]  # Why a page needs OCR.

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

_DATE_NAMES = {"created": "creation_date", "modified": "modification_date"}
# pypdf logs every flaw that it works around. With no handler, Python prints them on stderr.
logging.getLogger("pypdf").addHandler(logging.NullHandler())

_LITTLE_TEXT = 300  # Characters. A scan can have this much real text, such as a signature or a page number.
_DPI = 200
_MAX_PIXELS = 5000  # On the longer side.
_UNMAPPED = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_DRAWN = re.compile(r"([^\ufffd])\1{3,}")  # Ruled lines and dot leaders.
# Letters in a fallback font are extracted apart from their words. "ở" is left out: it is a word by itself.
_DISPLACED = re.compile(r"(?<!\S)[\u1ea0-\u1edd\u1ee0-\u1ef9](?!\S)")
# The fonts of TCVN3 and VNI draw Vietnamese letters in the places of Latin-1 signs and letters.
_LEGACY = re.compile(r"[a-z][¸µ¶¹¨©ª«¬ÖÕÇÞ×][a-z]|®[a-zµ-ÿ]|[aeouö][ùøûïäáàåã](?:ng|nh|ch|[cimnpt])?\b|ñöô")
_LEGACY_MARK = re.compile(r"(?<!\w)[®ñ][a-zµ-ÿ]")  # How those fonts spell đ.


def parse_pdf(data: bytes, settings: ParsingSettings) -> Parsed:
    _check_line_ends(data)
    parser, total = _open(data, settings.passwords)
    check_pages(total, settings, "PDF", "pages")
    pages = _read_pages(data, parser) if total else []
    reader = _open_pypdf(data, settings.passwords)
    if reader and not total:
        with suppress(Exception):
            total = len(reader.pages)
        check_pages(total, settings, "PDF", "pages")
    failed = set(range(1, total + 1)) - {page.number for page in pages}
    if reader and failed:
        pages = sorted([*pages, *_read_with_pypdf(reader, failed)], key=lambda page: page.number)
        failed -= {page.number for page in pages}
    if not pages:
        raise DocumentError("parse", "the PDF is damaged: none of its pages could be read")

    warnings = [f"could not read {name_pages(failed)}"] if failed else []
    problems, ocr, reported = _repair_pages(data, parser, pages, settings)
    warnings += problems
    if blank := {page.number for page in pages if not page.pieces} - reported:
        warnings.append(f"no text on {name_pages(blank)}")
    remove_running_lines(pages)
    if reader:
        apply_outline(pages, reader)
    blocks = [block for page in pages for block in page_blocks(page)]
    if not blocks:
        reason = f"the PDF gave no text: {'; '.join(warnings)}"
        raise (tesseract.OcrError if problems else DocumentError)("parse", reason)
    return Parsed(blocks, properties=_properties(reader) if reader else {}, warnings=warnings, ocr=ocr)


def _check_line_ends(data: bytes) -> None:
    """Refuses a file whose binary streams had LF turned into CRLF, since parsers silently drop their text.

    Many valid files end their lines with CRLF too, but the offsets of their xref tables are still right.
    """
    if _BARE_LF.search(data) or all(_TABLE.match(data, int(at)) for at in _TABLE_OFFSET.findall(data)):
        return
    if any(b"\r\n" in stream.strip() and not stream.isascii() for stream in _STREAM.findall(data)):
        reason = "the PDF is damaged: its line ends were converted to CRLF, as by Git or by FTP in text mode"
        raise DocumentError("parse", f"{reason}. Copy the original again as a binary file")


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


def _open_pypdf(data: bytes, passwords: Sequence[str]) -> PdfReader | None:
    # A truncated file opens once it is given an ending: pypdf then rebuilds its xref table.
    for ending in (b"", b"\nstartxref\n0\n%%EOF\n"):
        with suppress(Exception):
            reader = PdfReader(io.BytesIO(data + ending))
            return reader if not reader.is_encrypted or any(map(reader.decrypt, ["", *passwords])) else None
    return None


def _read_with_pypdf(reader: PdfReader, numbers: Iterable[int]) -> list[Page]:
    """Returns those of the numbered pages that give any text."""
    pages = []
    for number in numbers:
        with suppress(Exception):
            parts = re.split(r"\n\s*\n", reader.pages[number - 1].extract_text())
            lines = ([Line(line.strip()) for line in part.strip().splitlines()] for part in parts)
            pages.append(Page(number, [Piece("paragraph", part) for part in lines if part]))
    return [page for page in pages if page.pieces]


def _properties(reader: PdfReader) -> dict[str, object]:
    found = {}
    for key in ("title", "author", "created", "modified"):
        with suppress(Exception):
            found[key] = getattr(reader.metadata, _DATE_NAMES.get(key, key))
    return found


def has_unmapped_glyphs(text: str) -> bool:
    """Whether many glyphs map to no letter. Symbol bullets do not count, since they are of few kinds."""
    if not _UNMAPPED.search(text):
        return False
    text = _DRAWN.sub("", "".join(text.split()))
    found = _UNMAPPED.findall(text)
    return len(found) > 0.1 * len(text) and (len(set(found)) > 4 or len(found) > max(3, 0.5 * len(text)))


def is_broken_vietnamese(text: str) -> bool:
    if text.isascii():
        return False
    words = len(text.split())
    if len(_DISPLACED.findall(text)) > max(2, 0.05 * words):
        return True
    return len(_LEGACY_MARK.findall(text)) > 1 and len(_LEGACY.findall(text)) > max(4, 0.15 * words)


def _lacks_vowels(text: str) -> bool:
    """Whether Latin text has too few vowels, as it does when a font maps each letter to another."""
    letters = re.sub(r"[\W\d_]+", "", text[:2000]).lower()
    return len(letters) > 100 and letters.isascii() and sum(map(letters.count, "aeiou")) < 0.15 * len(letters)


def _repair_pages(
    data: bytes, parser: Parser, pages: Sequence[Page], settings: ParsingSettings
) -> tuple[list[str], str | None, set[int]]:
    """Replaces unreadable text by OCR, in place. Returns warnings, `Parsed.ocr` and the pages warned of."""
    if not (needs := _pages_needing_ocr(data, parser, pages)):
        return [], None, set()
    languages = tesseract.languages(settings)
    by_number = {page.number: page for page in pages}
    unread: defaultdict[Need, list[int]] = defaultdict(list)
    wanted = {}
    for number, need in sorted(needs.items()):
        if need != "scanned":
            _drop_garbled(by_number[number])
        if not languages or (need == "garbled Vietnamese" and "vie" not in languages.split("+")):
            unread[need].append(number)
        else:
            wanted[number] = "vie" if need == "garbled Vietnamese" else languages

    def pictures() -> Iterator[Picture]:
        for number, codes in wanted.items():
            dpi = min(_DPI, _MAX_PIXELS * 72 / max(by_number[number].width, by_number[number].height))
            with suppress(ParseError):
                shots = parser(target_pages=str(number), extract_screenshots=True, dpi=dpi).parse(data)
                yield from (Picture(number, shot.image_bytes, codes) for shot in shots.screenshots)

    failed, doubted = set(wanted), []
    for number, reading in read_pictures(pictures(), settings):
        page = by_number[number]
        if not reading.failed:
            failed.remove(number)
        if reading.partial:
            doubted.append(number)
        # A page's own text is exact, so it stays unless OCR found clearly more.
        if reading.sure > sum(map(str.isalnum, page.text)) * (1.2 if needs[number] == "scanned" else 1):
            words = set(Page(number, reading.pieces).text.split())
            # Keep the pieces of the page's own text whose words OCR mostly missed.
            own = ((piece, piece.text.split()) for piece in page.pieces)
            missed = [piece for piece, text in own if 2 * len(words.intersection(text)) < len(text)]
            page.pieces = [*reading.pieces, *missed]
    warnings = [
        f"left out the {need} text of {name_pages(numbers)}, which needs OCR. "
        + tesseract.remedy(settings, ["vie"] if need == "garbled Vietnamese" else [])
        for need, numbers in unread.items()
    ]
    warnings += [f"OCR failed on {name_pages(failed)}"] if failed else []
    warnings += illegible_warnings(doubted, languages)
    warnings += tesseract.missing_warnings(settings, languages)
    return warnings, languages, failed.union(doubted, *unread.values())


def _pages_needing_ocr(data: bytes, parser: Parser, pages: Sequence[Page]) -> dict[int, Need]:
    needs: dict[int, Need] = {}
    suspects = {}
    for page in pages:
        text = page.text
        if is_broken_vietnamese(text):
            needs[page.number] = "garbled Vietnamese"
        elif has_unmapped_glyphs(text):
            needs[page.number] = "garbled"
        elif len(text) < _LITTLE_TEXT or _lacks_vowels(text):
            suspects[page.number] = text
    # liteparse's analysis of images and drawings adds a fifth to a page's time, so only suspects get it.
    numbers = list(suspects)
    for start in range(0, len(numbers), 250):
        with suppress(ParseError):
            targets = ",".join(map(str, numbers[start : start + 250]))
            for found in parser(target_pages=targets, include_complexity=True).parse(data).pages:
                text, stats = suspects[found.page_num], found.complexity
                if stats is None:
                    continue
                pictured = stats.full_page_image or stats.image_coverage > (0.4 if len(text) > 20 else 0.05)
                if stats.is_garbled and _lacks_vowels(text):
                    needs[found.page_num] = "garbled"
                elif len(text) < _LITTLE_TEXT and pictured:
                    needs[found.page_num] = "scanned"
    # A page with neither text nor images is blank, or has its letters drawn as shapes.
    bare = [page for page in pages if not page.pieces and page.number not in needs]
    for start in range(0, len(bare), 50):
        with suppress(ParseError):
            targets = ",".join(str(page.number) for page in bare[start : start + 50])
            shots = parser(target_pages=targets, extract_screenshots=True, dpi=20).parse(data).screenshots
            needs.update((shot.page_num, "scanned") for shot in shots if not shot.is_solid_fill)
    return needs


def _drop_garbled(page: Page) -> None:
    """Removes a page's garbled text. If only some fonts are unmapped, the text in the others stays."""
    partly = has_unmapped_glyphs(page.text) and not is_broken_vietnamese(page.text)
    page.pieces = [piece for piece in page.pieces if partly and not has_unmapped_glyphs(piece.text)]
    if sum(map(str.isalpha, page.text)) < 20 or _lacks_vowels(page.text):
        page.pieces = []
