"""Reads pictures with tesseract: image files, in which each frame of a TIFF is a page, and scanned pages."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from subprocess import DEVNULL, SubprocessError, check_output
from typing import NamedTuple

from PIL import Image, ImageFilter, ImageOps

from ragline.pipeline.parse import clock
from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.limits import check_pages
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.parse.pages import Line, Page, Piece, page_blocks, remove_running_lines
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_SMALL = 1200  # Pixels. A smaller image, such as a screenshot, is enlarged so that tesseract can read it.
_AT_ONCE = min(4, os.cpu_count() or 1)
_VIETNAMESE = re.compile("[ăđơưĂĐƠƯ\\u1ea0-\\u1ef9]")
_MAX_SECONDS = 120
_MIN_CONFIDENCE = 60  # Out of 100. Writing systems that tesseract does not know score below this.
_NOISE = 20  # Fewer doubtful letters than this are specks, rubber stamps or the edges of a photo.
_MIN_LENGTH, _MAX_WIDTH = 100, 5  # Pixels. A dark line this long and this thin is not part of a letter.


class Picture(NamedTuple):
    number: int  # The page number.
    image: bytes
    languages: str


class Reading(NamedTuple):
    """What OCR found on one page."""

    pieces: list[Piece]
    sure: int = 0  # How many letters and digits were kept.
    doubtful: int = 0  # How many were left out for low confidence.
    failed: bool = False

    @property
    def partial(self) -> bool:
        return self.doubtful >= max(_NOISE, self.sure / 20)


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
    readings = dict(read_pictures(_frames(image, wanted, languages, settings), settings))
    failed = [number for number in range(1, wanted + 1) if number not in readings or readings[number].failed]
    doubted = [number for number, reading in readings.items() if reading.partial]
    problems = [f"could not read {name_pages(failed)}"] if failed else []
    problems += illegible_warnings(doubted, languages)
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


def _frames(image: Image.Image, count: int, languages: str, settings: ParsingSettings) -> Iterator[Picture]:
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
        yield Picture(index + 1, saved.getvalue(), languages)


def read_pictures(pictures: Iterable[Picture], settings: ParsingSettings) -> Iterator[tuple[int, Reading]]:
    """Yields each page's number and reading. Takes a few pictures at a time, in the caller's thread."""
    seconds = min(_MAX_SECONDS, settings.timeout_seconds * 0.3)  # Three runs fit in the parser's time limit.
    waiting = iter(pictures)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while batch := list(islice(waiting, _AT_ONCE)):
            readings = pool.map(lambda picture: _read(picture, seconds), batch)
            for picture, reading in zip(batch, readings, strict=True):
                clock.renew()
                yield picture.number, reading


def name_pages(pages: Iterable[int]) -> str:
    """Returns the page numbers as a warning gives them: "page 2", or "pages 2-4, 9" for several."""
    numbers = sorted(pages)
    runs = [[page for _, page in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    names = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"pages {names}" if len(numbers) > 1 else f"page {names}"


def illegible_warnings(pages: list[int], languages: str) -> list[str]:
    problem = f"OCR ({languages}) could not make out the writing on {name_pages(pages)}, which was left out"
    advice = "If it is in another language, install that for tesseract and add it to parsing.ocr_languages"
    return [f"{problem}. {advice}"] if pages else []


def _read(picture: Picture, seconds: float) -> Reading:
    """Reads a picture, and tries other page segmentation modes (`--psm`) where the first result is poor."""
    image, ruled = _prepare(picture.image)
    picture, mode = picture._replace(image=image), "3"
    reading = _run_tesseract(picture, mode, seconds)
    # Mode 3 takes a table for columns of prose and drops its lone digits. Mode 6 reads row by row.
    if ruled and (by_rows := _run_tesseract(picture, "6", seconds)).sure > reading.sure:
        reading, mode = by_rows, "6"
    if "vie" in picture.languages.split("+") and picture.languages != "vie" and _is_vietnamese(reading):
        # Vietnamese is read again on its own, because it loses accents when English is loaded too.
        alone = _run_tesseract(picture._replace(languages="vie"), mode, seconds)
        return alone if alone.sure > 0.9 * reading.sure else reading
    if reading.doubtful > reading.sure:  # Perhaps it is sideways or upside down, which mode 1 detects.
        return max(reading, _run_tesseract(picture, "1", seconds), key=lambda result: result.sure)
    if not reading.sure and not reading.failed:  # Mode 3 overlooks a few words alone, as on a sign.
        sparse = _run_tesseract(picture, "6", seconds)
        return sparse if sparse.sure > max(3, 3 * sparse.doubtful) else reading
    return reading


def _is_vietnamese(reading: Reading) -> bool:
    words = [word for piece in reading.pieces for word in piece.text.split()]
    return sum(bool(_VIETNAMESE.search(word)) for word in words) > 0.3 * len(words)


def _run_tesseract(picture: Picture, mode: str, seconds: float) -> Reading:
    # If this process is killed, tesseract ends with its one page, or at the latest at the CPU limit.
    limited = ["/bin/sh", "-c", f'ulimit -t {int(seconds) + 1}; exec "$@"', "sh"]
    command = [*limited, shutil.which("tesseract") or "tesseract", "stdin", "stdout"]
    command += ["-l", picture.languages, "--psm", mode, "-c", "tessedit_create_tsv=1"]
    env = {**os.environ, "OMP_THREAD_LIMIT": "1"}
    try:
        tsv = check_output(command, input=picture.image, stderr=DEVNULL, timeout=seconds, env=env)
    except SubprocessError:
        return Reading([], failed=True)
    return _parse_tsv(tsv.decode(errors="replace"))


def _parse_tsv(tsv: str) -> Reading:
    """Reads the columns level, page, block, paragraph, line, word, left, top, width, height, conf, text."""
    rows = [row for line in tsv.split("\n")[1:] if len(row := line.split("\t")) == 12]
    height = int(rows[0][9]) if rows else 1
    pieces, sure, doubtful = [], 0, 0
    for _, paragraph in groupby((row for row in rows if row[11].strip()), lambda row: row[2:4]):
        lines = []
        for _, group in groupby(paragraph, lambda row: row[4]):
            words = list(group)
            scores = [float(word[10]) for word in words for letter in word[11] if letter.isalnum()]
            if sum(scores) <= _MIN_CONFIDENCE * len(scores):
                doubtful += len(scores)
                continue
            sure += len(scores)
            top, bottom = min(int(w[7]) for w in words), max(int(w[7]) + int(w[9]) for w in words)
            lines.append(Line(" ".join(word[11] for word in words), top / height, bottom / height))
        if lines:
            pieces.append(Piece("paragraph", lines))
    if doubtful > 2 * sure:  # Among so much noise, the lines that passed did so by chance.
        return Reading([], 0, sure + doubtful)
    return Reading(pieces, sure, doubtful)


def _prepare(picture: bytes) -> tuple[bytes, bool]:
    """Removes shading and rules, which make tesseract skip cells. Also says if it found a table's columns."""
    import numpy as np

    image = Image.open(io.BytesIO(picture)).convert("L")
    # The background is the lightest shade nearby. A dark one is left dark, to keep the light text on it.
    small = image.resize((image.width // 4 + 1, image.height // 4 + 1), Image.Resampling.BOX)
    paper = small.filter(ImageFilter.MaxFilter(7)).filter(ImageFilter.MinFilter(7)).resize(image.size)
    shade = np.asarray(paper)
    pixels = np.asarray(image, np.uint16) * 255 // np.where(shade < 110, np.uint8(255), shade)
    grey = pixels.clip(0, 255).astype(np.uint8)
    dark = grey < 160
    vertical = set()
    for view, ink in ((grey, dark), (grey.T, dark.T)):
        edges = np.diff(ink, prepend=False, append=False)
        rows, columns = np.nonzero(edges)
        rows, starts, ends = rows[::2], columns[::2], columns[1::2]
        long = ends - starts >= _MIN_LENGTH
        for row, start, end in zip(rows[long], starts[long], ends[long], strict=True):
            beside = [max(row - _MAX_WIDTH, 0), min(row + _MAX_WIDTH, len(ink) - 1)]
            if ink[beside, start:end].mean(axis=1).max() < 0.5:
                view[max(row - 1, 0) : row + 2, start:end] = 255
                if view is not grey:
                    vertical.add(row // _MIN_LENGTH)
    Image.fromarray(grey).save(saved := io.BytesIO(), "PPM")
    return saved.getvalue(), len(vertical) > 2
