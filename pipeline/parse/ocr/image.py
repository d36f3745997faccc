"""Parses image files with OCR. Each frame of a TIFF is a page."""

import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.limits import check_pages
from ragline.pipeline.parse.ocr import recognise, tesseract
from ragline.pipeline.parse.pages import Page, page_blocks, remove_running_lines
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_SMALL = 1200  # Pixels. A smaller image, such as a screenshot, is enlarged so that tesseract can read it.


def parse_image(data: bytes, settings: ParsingSettings) -> Parsed:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise DocumentError("parse", f"the image is too large to unpack ({error})") from error
    count = getattr(image, "n_frames", 1)
    check_pages(count, settings, "image", "frames")
    wanted = count if image.format == "TIFF" else 1  # Other formats' frames are an animation or previews.
    languages = tesseract.languages(settings)
    if settings.ocr_languages == ():
        raise Skipped("image, and OCR is turned off")
    if not languages:
        raise tesseract.OcrError("parse", f"an image needs OCR. {tesseract.remedy(settings)}")
    readings = dict(recognise.read_pictures(_frames(image, wanted, languages, settings), settings))
    failed = [number for number in range(1, wanted + 1) if number not in readings or readings[number].failed]
    doubted = [number for number, reading in readings.items() if reading.partial]
    problems = [f"could not read {recognise.name_pages(failed)}"] if failed else []
    problems += recognise.illegible_warnings(doubted, languages)
    pages = [Page(number, reading.pieces) for number, reading in readings.items()]
    remove_running_lines(pages)
    blocks = [block for page in pages for block in page_blocks(page)]
    if not blocks and not problems:
        raise Skipped("image without text")
    missing = tesseract.missing_warnings(settings, languages)
    problems += missing
    if not blocks:
        raise (tesseract.OcrError if doubted or missing else DocumentError)("parse", "; ".join(problems))
    warnings = problems + ([] if wanted == count else [f"only the first of {count} frames was read"])
    return Parsed(blocks, warnings=warnings, ocr=languages)


def _frames(
    image: Image.Image, count: int, languages: str, settings: ParsingSettings
) -> Iterator[recognise.Picture]:
    """Yields each frame upright, in grey and on a white background. A damaged frame is left out."""
    for index in range(count):
        try:
            image.seek(index)
            if image.width * image.height * 4 > settings.max_expanded_mb * 2**20:
                limit = f"parsing.max_expanded_mb ({settings.max_expanded_mb})"
                raise DocumentError("parse", f"the image unpacks to more than {limit}")
            frame = ImageOps.exif_transpose(image)
        except (OSError, EOFError):
            if count == 1:
                raise
            continue
        if frame.mode.startswith("I;16"):
            frame = frame.convert("I").point(lambda value: value / 256)
        elif frame.has_transparency_data:
            frame = Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame.convert("RGBA"))
        frame = frame.convert("L")
        if max(frame.size) < _SMALL:
            frame = ImageOps.scale(frame, 2)
        frame.save(saved := io.BytesIO(), "PPM")
        yield recognise.Picture(index + 1, saved.getvalue(), languages)
