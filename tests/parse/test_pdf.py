import gc
import re
from pathlib import Path
from typing import Any

import psutil
import pytest
from liteparse import LiteParse, ParseError

from ragline.pipeline.parse.pages import Line, Page, Piece, page_blocks
from ragline.pipeline.parse.pdf import parser as pdf_module
from ragline.pipeline.parse.pdf.parser import has_unmapped_glyphs, is_broken_vietnamese
from ragline.schemas.errors import DocumentError
from tests.parse.kit import parse
from tests.parse.pdf_kit import blank, pdf, write

SAMPLE = Path(__file__).parents[2] / "data" / "sample"
BODY = "Claims are filed within the month.\nA manager approves each of them.\nFinance pays on Fridays."


def test_blocks_have_pages_and_pages_without_text_are_named() -> None:
    document = parse(pdf("Set max_size to a * b.", "", "", "Then restart.", ""), ".pdf")
    assert [(b.page, b.text) for b in document.blocks] == [
        (1, "Set max_size to a * b."),
        (4, "Then restart."),
    ]
    assert (document.warnings, document.ocr) == (("no text on pages 2-3, 5",), None)


def test_three_thousand_pages_are_read_unless_the_limit_is_lower() -> None:
    data = pdf(*(f"This is sheet {n}." for n in range(1, 3001)))
    assert [(b.page, b.text) for b in parse(data, ".pdf").blocks] == [
        (n, f"This is sheet {n}.") for n in range(1, 3001)
    ]
    with pytest.raises(DocumentError, match=r"3000 pages.*parsing\.max_pages"):
        parse(data, ".pdf", max_pages=2999)


@pytest.mark.parametrize(("recorded", "title"), [("Travel", "Travel"), ("Microsoft Word - v2.doc", "")])
def test_title_property_is_used_if_sane(recorded: str, title: str) -> None:
    assert parse(pdf("Some text here.", title=recorded), ".pdf").title == title


@pytest.mark.parametrize("password", ["", "word"])
def test_passwords_open_text_and_properties(password: str) -> None:
    document = parse(pdf("Not for all.", title="Pay", password=password), ".pdf", passwords=("wrong", "word"))
    assert (document.markdown, document.title) == ("Not for all.", "Pay")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf("", ""), "no text"),
        (pdf("Secret", password="word"), "parsing.passwords"),
        (pdf("Cut")[:200], "damaged"),
    ],
    ids=["blank", "encrypted", "cut"],
)
def test_a_bad_file_fails_with_its_cause(data: bytes, cause: str) -> None:
    with pytest.raises(DocumentError, match=cause) as caught:
        parse(data, ".pdf")
    assert (caught.value.stage, caught.value.retryable) == ("parse", False)


@pytest.mark.parametrize("padding", [b"\xef\xbb\xbf", b"\r\n\r\n\r\n    "])
def test_padding_before_the_header_changes_nothing(padding: bytes) -> None:
    file = blank()
    file.add_page()
    file.start_section("Travel")
    write(file, BODY)
    data = bytes(file.output())
    document = parse(padding + data, ".pdf")
    assert document.blocks[0].text == "Travel"
    assert document == parse(data, ".pdf")


@pytest.mark.parametrize("line_end", [rb"\n", rb"\r?\n"])
def test_converted_line_ends_fail_with_their_cause(line_end: bytes) -> None:
    data = pdf(*(f"Claim {number**5}.\n{BODY}" for number in range(40)))
    with pytest.raises(DocumentError, match="line ends were converted"):
        parse(re.sub(line_end, b"\r\n", data), ".pdf")


def test_converted_line_ends_pass_where_no_stream_is_binary() -> None:
    file = blank()
    file.set_compression(False)
    file.add_page()
    write(file, BODY)
    data = bytes(file.output())
    assert parse(data.replace(b"\n", b"\r\n"), ".pdf").blocks == parse(data, ".pdf").blocks


def test_pypdf_reads_what_liteparse_cannot(monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(*_: Any) -> None:
        raise ParseError("invalid format")

    monkeypatch.setattr(LiteParse, "parse", fail)
    assert [(b.page, b.text) for b in parse(pdf("One.", "Two."), ".pdf").blocks] == [(1, "One."), (2, "Two.")]


def test_pages_that_both_parsers_fail_on_are_named(monkeypatch: pytest.MonkeyPatch) -> None:
    read = pdf_module._read_pages
    monkeypatch.setattr(pdf_module, "_read_pages", lambda *args: read(*args)[:1])
    document = parse(pdf("One.", "", "Three."), ".pdf")
    assert (document.markdown, document.warnings) == ("One.\n\nThree.", ("could not read page 2",))


def test_columns_are_read_one_after_the_other() -> None:
    file = blank()
    file.add_page()
    for x, side in ((15, "left"), (110, "right")):
        write(
            file, "\n".join(f"the {side} column goes on and on with its line {n}" for n in range(30)), x, 50
        )
    text = parse(bytes(file.output()), ".pdf").markdown
    assert text.rindex("left") < text.index("right")


def test_a_table_over_several_pages_keeps_every_cell() -> None:
    file = blank()
    file.add_page()
    with file.table([["Team", "Days", "Place"], *(["Sales", str(n), "Hanoi"] for n in range(120))]):
        pass
    document = parse(bytes(file.output()), ".pdf")
    assert re.findall(r"\| Sales \| (\d+) \| Hanoi \|", document.markdown) == list(map(str, range(120)))


def test_the_outline_gives_headings_and_their_levels() -> None:
    file = blank()
    for title, level, printed in (("Travel", 0, True), ("By train", 1, True), ("Meals", 0, False)):
        file.add_page()
        file.start_section(title, level)
        write(file, f"{title}\n{BODY}" if printed else BODY)
    blocks = parse(bytes(file.output()), ".pdf").blocks
    assert [(b.text, b.level) for b in blocks[::2]] == [("Travel", 1), ("By train", 2), ("Meals", 1)]
    assert [b.text for b in blocks[1::2]] == [BODY.replace("\n", " ")] * 3


@pytest.mark.parametrize("footer", ["{}", "- {} -", "Page {} of 5", "Staff handbook | {}"])
def test_running_lines_stay_once_and_page_numbers_go(footer: str) -> None:
    file = blank()
    for page in range(1, 6):
        file.add_page()
        file.text(20, 12, "Staff handbook")
        write(file, BODY)
        file.text(90, 288, footer.format(page))
    texts = [block.text for block in parse(bytes(file.output()), ".pdf").blocks]
    assert texts == ["Staff handbook", *[BODY.replace("\n", " ")] * 5]


@pytest.mark.parametrize(
    ("orientation", "top"), [("landscape", "Roadmap"), ("portrait", "Invoice 100{}"), ("portrait", BODY)]
)
def test_content_at_the_top_of_every_page_stays(orientation: str, top: str) -> None:
    file = blank(orientation)
    for page in range(5):
        file.add_page()
        write(file, f"{top.format(page)}\n" * (3 if top == BODY else 1), y=15)
        write(file, "Something else.")
    text = parse(bytes(file.output()), ".pdf").markdown
    assert text.count(top.split()[0]) == (15 if top == BODY else 5)


def test_contents_go_and_hyphens_are_mended() -> None:
    file = blank()
    file.add_page()
    file.text(20, 50, "Contents")
    titles = ["Travel", "Meals", "Hotels", "Advances"]
    for index, title in enumerate(titles):
        file.text(20, 60 + 6 * index, title)
        file.text(180, 60 + 6 * index, str(index + 2))
    for title in titles:
        file.add_page()
        write(file, title, y=80)
        write(file, "All of the infor-\nmation is in the self-\nservice portal.")
    texts = [block.text for block in parse(bytes(file.output()), ".pdf").blocks]
    assert texts == [
        text for title in titles for text in (title, "All of the information is in the self-service portal.")
    ]


def test_articles_start_their_own_blocks_and_references_do_not() -> None:
    lines = ["Hết điều trước.", "Điều 2. Phạm vi", "Áp dụng theo quy định tại", "Điều 5 của Luật này."]
    blocks = page_blocks(Page(1, [Piece("paragraph", [Line(line) for line in lines])]))
    assert [block.text for block in blocks] == [*lines[:2], " ".join(lines[2:])]


def test_garbled_text_is_told_from_sound_text() -> None:
    assert is_broken_vietnamese("H th ng truy n d n ệ ố ề ẫ")
    assert is_broken_vietnamese(
        "Céng hßa x· héi chñ nghÜa ViÖt Nam, ®éc lËp, ®iÒu kiÖn ®Ó ph¸t triÓn c«ng nghÖ"
    )
    assert not is_broken_vietnamese("Nhà ở, đất ở và nơi ở của người ở trọ")
    assert has_unmapped_glyphs("\x04\x05\x06\x07 \x08\x0e\x0f ab")
    assert not has_unmapped_glyphs("\uf0b7 Tea\n\uf0b7 Milk\n\uf0b7 Rice")


def test_vietnamese_pdf_of_the_sample() -> None:
    document = parse((SAMPLE / "finance" / "cong-tac-phi.pdf").read_bytes(), ".pdf")
    assert (document.title, document.language) == ("Quy định công tác phí", "vi")
    assert ("heading", "Tạm ứng", 2) in [(block.kind, block.text, block.page) for block in document.blocks]


def test_memory_levels_off_over_two_hundred_files() -> None:
    sizes = []
    for number in range(200):
        parse(pdf(*[f"Claim {number}.\n{BODY}"] * 3), ".pdf")
        if number in (49, 199):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 10 * 2**20


@pytest.mark.parametrize(
    "line",
    [
        "* Deliveries are shown in brackets",
        "In May we gave all of our stock to a fund that is run by others.",
    ],
)
def test_a_footnote_or_sentence_in_large_type_is_no_heading(line: str) -> None:
    file = blank()
    file.add_page()
    for y, size, text in [(30, 15, "Results"), (100, 15, line)]:
        file.set_font("helvetica", size=size)
        write(file, text, y=y)
        file.set_font("helvetica", size=10)
        write(
            file,
            "The company sold more of its goods than in the year before, at a higher price.\n" * 6,
            y=y + 12,
        )
    document = parse(bytes(file.output()), ".pdf")
    assert [block.text for block in document.blocks if block.kind == "heading"] == ["Results"]
    assert line.lstrip("* ") in document.markdown
