"""Chooses the pages of a PDF that need OCR, and replaces their text."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from liteparse import LiteParse, ParseError

from ragline.pipeline.parse.ocr import recognise, tesseract
from ragline.pipeline.parse.pages import Page
from ragline.schemas.settings import ParsingSettings

Need = Literal["scanned", "garbled", "garbled Vietnamese"]  # Why a page needs OCR.
Parser = Callable[..., LiteParse]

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


def repair_pages(
    data: bytes, parser: Parser, pages: Sequence[Page], settings: ParsingSettings
) -> tuple[list[str], str | None, set[int]]:
    """Replaces unreadable text by OCR, in place. Returns warnings, `Parsed.ocr` and the pages warned of."""
    needs = _pages_needing_ocr(data, parser, pages)
    if not needs:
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

    def pictures() -> Iterator[recognise.Picture]:
        for number, codes in wanted.items():
            dpi = min(_DPI, _MAX_PIXELS * 72 / max(by_number[number].width, by_number[number].height))
            with suppress(ParseError):
                shots = parser(target_pages=str(number), extract_screenshots=True, dpi=dpi).parse(data)
                yield from (recognise.Picture(number, shot.image_bytes, codes) for shot in shots.screenshots)

    failed, doubted = set(wanted), []
    for number, reading in recognise.read_pictures(pictures(), settings):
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
        f"left out the {need} text of {recognise.name_pages(numbers)}, which needs OCR. "
        + tesseract.remedy(settings, ["vie"] if need == "garbled Vietnamese" else [])
        for need, numbers in unread.items()
    ]
    if failed:
        warnings.append(f"OCR failed on {recognise.name_pages(failed)}")
    if doubted:
        warnings.append(recognise.illegible_warning(doubted, languages))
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
