"""PDFs and pictures, made on the spot."""

import io
import os
from pathlib import Path
from typing import Any

import pytest
from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont

from ragline.pipeline.parse.ocr import tesseract
from ragline.schemas.settings import ParsingSettings

FONT = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")
needs_ocr = pytest.mark.skipif(
    not os.environ.get("CI") and not (FONT.exists() and tesseract.languages(ParsingSettings()) == "eng+vie"),
    reason="needs tesseract with eng and vie, and the DejaVu fonts",
)


def blank(orientation: str = "portrait") -> FPDF:
    file = FPDF(orientation)
    file.set_font("helvetica", size=11)
    return file


def write(file: FPDF, text: str, x: float = 20, y: float = 100) -> None:
    for index, line in enumerate(text.splitlines()):
        file.text(x, y + 5 * index, line)


def pdf(*pages: str | Image.Image, title: str = "", password: str | None = None) -> bytes:
    file = blank()
    file.set_title(title)
    if password is not None:
        file.set_encryption("owner", password)
    for page in pages:
        file.add_page()
        if isinstance(page, str):
            write(file, page)
        else:
            file.image(page, 0, 0, file.w)
    return bytes(file.output())


def picture(text: str, mode: str = "RGB", paper: Any = "white") -> Image.Image:
    image = Image.new(mode, (1400, 500), paper)
    ImageDraw.Draw(image).text((60, 120), text, "black", ImageFont.truetype(FONT, 32), spacing=14)
    return image


def saved(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
