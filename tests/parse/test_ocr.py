import random
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

from ragline.schemas.errors import DocumentError, Skipped
from tests.parse.kit import parse
from tests.parse.pdf_kit import FONT, blank, needs_ocr, pdf, picture, saved

pytestmark = needs_ocr
ENGLISH = "Visitors must sign in at the front desk."
VIETNAMESE = "Hệ thống thông tin được bảo vệ bằng mật khẩu"


def displaced() -> bytes:
    """Looks right, but the accented letters are drawn after the others, in a second font."""
    file = blank()
    file.add_font("main", fname=FONT.with_name("DejaVuSansMono.ttf"))
    file.add_font("fallback", fname=FONT)
    file.add_page()
    file.set_font("main", size=12)
    width = file.get_string_width(" ")
    file.text(20, 100, "".join(" " if letter > "\u1e00" else letter for letter in VIETNAMESE))
    file.set_font("fallback", size=12)
    for index, letter in enumerate(VIETNAMESE):
        if letter > "\u1e00":
            file.text(20 + width * index, 100, letter)
    return bytes(file.output())


def test_only_the_scanned_page_is_read_with_ocr() -> None:
    document = parse(pdf("Typed text.", picture(ENGLISH), picture(VIETNAMESE)), ".pdf")
    assert [(b.page, b.text) for b in document.blocks] == [(1, "Typed text."), (2, ENGLISH), (3, VIETNAMESE)]
    assert (document.ocr, document.warnings) == ("eng+vie", ())


def test_displaced_vietnamese_is_read_again_or_refused() -> None:
    assert parse(displaced(), ".pdf").markdown == VIETNAMESE
    with pytest.raises(DocumentError, match=r"garbled Vietnamese.*tesseract-ocr-vie"):
        parse(displaced(), ".pdf", ocr_languages=("eng",))


def test_without_tesseract_the_install_command_is_given(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    document = parse(pdf("Typed text.", picture(ENGLISH)), ".pdf")
    [warning] = document.warnings
    assert (document.markdown, document.ocr) == ("Typed text.", "")
    assert "page 2" in warning and "apt install tesseract-ocr" in warning
    for data, suffix in ((pdf(picture(ENGLISH)), ".pdf"), (saved(picture(ENGLISH)), ".png")):
        with pytest.raises(DocumentError, match="apt install tesseract-ocr"):
            parse(data, suffix)


def test_a_tesseract_that_hangs_costs_only_its_page(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    program = tmp_path / "tesseract"
    program.write_text('#!/bin/sh\n[ "$1" = --list-langs ] && echo eng || while :; do :; done\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    document = parse(pdf("Typed text.", picture(ENGLISH)), ".pdf", timeout_seconds=0.5)
    assert (document.markdown, document.warnings) == ("Typed text.", ("OCR failed on page 2",))


def test_a_configured_language_that_is_missing_is_reported() -> None:
    document = parse(saved(picture(ENGLISH)), ".png", ocr_languages=("eng", "chi_tra_vert"))
    assert (document.markdown, document.ocr) == (ENGLISH, "eng")
    assert "tesseract-ocr-chi-tra-vert" in document.warnings[0]


@pytest.mark.parametrize("kind", ["jpeg", "webp", "bmp", "gif"])
def test_image_formats(kind: str) -> None:
    assert parse(saved(picture(ENGLISH), kind), f".{kind}", ocr_languages=("eng",)).markdown == ENGLISH


def test_exif_rotation_and_transparency() -> None:
    exif = Image.Exif()
    exif[0x0112] = 3
    assert parse(saved(picture(ENGLISH).rotate(180), "JPEG", exif=exif), ".jpg").markdown == ENGLISH
    assert parse(saved(picture(ENGLISH, "RGBA", (0, 0, 0, 0))), ".png").markdown == ENGLISH


def test_every_page_of_a_tiff_is_read_up_to_the_limit() -> None:
    data = saved(picture(ENGLISH), "TIFF", save_all=True, append_images=[picture("Return the badge.")])
    assert [(b.page, b.text) for b in parse(data, ".tiff").blocks] == [(1, ENGLISH), (2, "Return the badge.")]
    with pytest.raises(DocumentError, match=r"parsing\.max_pages"):
        parse(data, ".tiff", max_pages=1)


def test_shaded_and_ruled_cells_are_read() -> None:
    image = picture("")
    draw = ImageDraw.Draw(image)
    for row, cells in enumerate([("Team", "Place"), ("Sales", "Hanoi"), ("Legal", "Paris")]):
        for column, text in enumerate(cells):
            x, y = 100 + 500 * column, 60 + 120 * row
            draw.rectangle((x, y, x + 500, y + 120), "white" if row else "#8db3e2", "black", 2)
            draw.text((x + 30, y + 40), text, "black", ImageFont.truetype(FONT, 32))
    assert set(parse(saved(image), ".png").markdown.split()) == {
        "Team",
        "Place",
        "Sales",
        "Hanoi",
        "Legal",
        "Paris",
    }


def test_a_picture_without_words_is_skipped() -> None:
    image = picture("", paper="skyblue")
    ImageDraw.Draw(image).ellipse((500, 100, 800, 400), "orange")
    with pytest.raises(Skipped, match="image without text"):
        parse(saved(image), ".png")


def test_an_unknown_script_is_reported_and_not_indexed() -> None:
    choose = random.Random(1).choices
    lines = (" ".join("".join(choose("აბგდევზთკლმნჟრტფქღყშჩცძწჭ", k=6)) for _ in range(7)) for _ in range(4))
    with pytest.raises(DocumentError, match=r"could not make out.*parsing\.ocr_languages"):
        parse(saved(picture("\n".join(lines))), ".png", ocr_languages=("eng",))
