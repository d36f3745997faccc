import io
import zipfile
from datetime import UTC, datetime

import docx
import openpyxl
import pptx
import pytest
from msoffcrypto.format.ooxml import OOXMLFile
from PIL import Image

from ragline.pipeline.parse import supported
from ragline.schemas.errors import DocumentError, Skipped
from tests.parse.kit import parse
from tests.parse.office_kit import deck, open_document, saved, strict, unzipped, word, zipped


def test_docx_structure_and_properties() -> None:
    file = docx.Document()
    file.core_properties.author = "People team"
    file.core_properties.created = datetime(2024, 5, 1)
    file.add_heading("Nghỉ phép", 1)
    for step in ("Ask", "Wait"):
        file.add_paragraph(step, "List Number")
    table = file.add_table(3, 2)
    table.cell(1, 0).merge(table.cell(2, 0))
    for row, column, text in [(0, 0, "Team"), (0, 1, "Days"), (1, 0, "IT"), (1, 1, "1"), (2, 1, "2")]:
        table.cell(row, column).text = text
    section = file.sections[0]
    section.different_first_page_header_footer = True
    section.header.paragraphs[0].text = section.first_page_header.paragraphs[0].text = "Form HR-7"
    section.footer.paragraphs[0].text = "Page 1 of 9"
    document = parse(saved(file), ".docx")
    assert (document.title, document.author) == ("Nghỉ phép", "People team")
    assert document.created == datetime(2024, 5, 1, tzinfo=UTC)
    assert [(block.kind, block.text) for block in document.blocks] == [
        ("heading", "Nghỉ phép"),
        ("list", "1. Ask\n2. Wait"),
        ("table", "| Team | Days |\n| --- | --- |\n| IT | 1 |\n| IT | 2 |"),
        ("paragraph", "Form HR-7"),
    ]


def test_slides_are_pages_and_keep_their_notes() -> None:
    blocks = parse(deck(), ".pptx").blocks
    assert [(b.page, b.text) for b in blocks] == [(1, "Plan"), (3, "Costs"), (3, "Mention the rent.")]


def test_a_strict_deck_keeps_its_tables() -> None:
    file = pptx.Presentation(io.BytesIO(deck()))
    table = file.slides[1].shapes.add_table(2, 2, 0, 0, 900, 900).table
    for cell, text in zip(table.iter_cells(), "abcd", strict=True):
        cell.text = text
    document = parse(strict(saved(file)), ".pptx")
    assert "| a | b |\n| --- | --- |\n| c | d |" in document.markdown
    assert document == parse(saved(file), ".pptx")


@pytest.mark.parametrize("damage", ["empty", "zeroed", "cut in a tag", "cut after a tag", "missing"])
def test_a_damaged_slide_is_named(damage: str) -> None:
    parts, name = unzipped(deck()), "ppt/slides/slide1.xml"
    whole = parts.pop(name)
    cut = whole[: whole.index(b"<a:t>")]
    left = {"empty": b"", "zeroed": bytes(len(whole)), "cut in a tag": cut[:-1], "cut after a tag": cut}
    if damage in left:
        parts[name] = left[damage]
    document = parse(zipped({**parts}), ".pptx")
    assert [(b.page, b.text) for b in document.blocks] == [(3, "Costs"), (3, "Mention the rent.")]
    assert document.warnings == ("damaged slides were left out: 1",)


@pytest.mark.parametrize("padding", [b"\xef\xbb\xbf", b"\r\n ", b"\xef\xbb\xbf\n"])
@pytest.mark.parametrize("suffix", [".docx", ".pptx"])
def test_padding_before_the_file_changes_nothing(padding: bytes, suffix: str) -> None:
    data = deck() if suffix == ".pptx" else word("Ask first.")
    assert supported("", padding + data[:4000])
    assert parse(padding + data, suffix) == parse(data, suffix)


def test_impress_slides_are_pages() -> None:
    box = "<draw:frame><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>".format
    last = f"{box('Costs')}<presentation:notes>{box('Mention the rent.')}</presentation:notes>"
    body = "".join(f"<draw:page>{content}</draw:page>" for content in (box("Plan"), "", last))
    document = parse(open_document("presentation", body), ".odp")
    assert [(b.page, b.text) for b in document.blocks] == [
        (1, "Plan"),
        (3, "Costs"),
        (3, "Mention the rent."),
    ]
    assert document.author == "Lan"


def test_writer_and_calc() -> None:
    assert parse(open_document("text", "<text:p>Ask first.</text:p>"), ".odt").markdown == "Ask first."
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in ("ab", "cd"))
    sheet = open_document("spreadsheet", f'<table:table table:name="Stock">{rows}</table:table>')
    assert parse(sheet, ".ods").markdown == "## Stock\n\n| a | b |\n| --- | --- |\n| c | d |"


def test_epub() -> None:
    book = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
        '<rootfiles><rootfile full-path="a.opf"/></rootfiles></container>',
        "a.opf": '<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">'
        "<metadata><dc:title>Tides</dc:title><dc:creator>Lan</dc:creator></metadata><manifest>"
        '<item id="a" href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
        '<spine><itemref idref="a"/></spine></package>',
        "a.xhtml": '<html xmlns="http://www.w3.org/1999/xhtml"><body><p>The sea rose.</p></body></html>',
    }
    document = parse(zipped({**book}), ".epub")
    assert (document.title, document.author, document.blocks[-1].text) == ("Tides", "Lan", "The sea rose.")


def test_rtf_properties_and_fragments() -> None:
    document = parse(rb"{\rtf1\ansi{\info{\title Caf\'e9}{\author Lan}}\pard Open at nine.\par}", ".doc")
    assert (document.title, document.author, document.markdown) == ("Café", "Lan", "Open at nine.")
    assert parse(rb"{\pard \ql Open at nine.\par}", ".rtf").markdown == "Open at nine."
    with pytest.raises(DocumentError, match="cut short"):
        parse(rb"{\rtf1\ansi Open at ni", ".rtf")


def test_a_sheet_keeps_its_name_header_formats_and_filtered_rows() -> None:
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Rates")
    for row in (["Tax by town"], [], ["Town", "Rate"], ["Hue", 0.15], [], ["Vinh", 2]):
        sheet.append(row)
    sheet["B4"].number_format = "0%"
    sheet.row_dimensions[6].hidden = True
    assert [block.text for block in parse(saved(book), ".xlsx").blocks] == [
        "Rates",
        "Tax by town",
        "| Town | Rate |\n| --- | --- |\n| Hue | 15% |\n| Vinh | 2 |",
    ]


@pytest.mark.parametrize("count", [10_001, 200_000])
def test_a_long_sheet_keeps_every_row(count: int) -> None:
    archive = zipfile.ZipFile(io.BytesIO(saved(openpyxl.Workbook())))
    rows = "".join(f"<row><c><v>{n}</v></c><c><v>7</v></c></row>" for n in range(count))
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    parts: dict[str, str | bytes] = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"] = (
        f'<worksheet xmlns="{space}"><sheetData>{rows}</sheetData></worksheet>'
    )
    lines = parse(zipped(parts), ".xlsx").blocks[-1].text.split("\n")
    assert (len(lines), lines[-1]) == (count + 1, f"| {count - 1} | 7 |")


@pytest.mark.parametrize("suffix", [".doc", ".DOCX", ".txt", ".xlsx", ".pdf", ".dat", ""])
def test_the_real_type_decides(suffix: str) -> None:
    data = word("Ask first.")
    assert supported(suffix, data[:4096])
    assert parse(data, suffix).markdown == "Ask first."


def test_an_archive_is_no_document() -> None:
    data = zipped({"notes.txt": "words"})
    assert not supported(".zip", data)
    with pytest.raises(DocumentError, match="is not DOCX"):
        parse(data, ".docx")


@pytest.mark.parametrize(
    "suffix", [".docx", ".xlsx", ".pptx", ".doc", ".xls", ".ppt", ".odt", ".epub", ".msg"]
)
@pytest.mark.parametrize("data", [word("Cut")[:300], bytes(range(256)) * 9], ids=["cut", "noise"])
def test_a_damaged_file_fails(data: bytes, suffix: str) -> None:
    with pytest.raises(DocumentError, match="damaged"):
        parse(data, suffix)


@pytest.mark.parametrize("suffix", [".docx", ".pptx", ".xlsx", ".pdf", ".png", ".md", ".csv", ".doc", ".py"])
def test_a_git_lfs_pointer_says_so(suffix: str) -> None:
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 37069\n"
    with pytest.raises(DocumentError, match="git lfs pull"):
        parse(pointer, suffix)
    assert "is a pointer" in parse(f"{pointer}\nThat is a pointer.", ".md").markdown


def test_an_encrypted_file_says_so() -> None:
    OOXMLFile(io.BytesIO(word("Secret"))).encrypt("word", out := io.BytesIO())
    with pytest.raises(DocumentError, match="encrypted"):
        parse(out.getvalue(), ".docx")


def test_only_a_file_with_nothing_in_it_is_empty() -> None:
    with pytest.raises(Skipped, match="empty"):
        parse(word(" "), ".docx")
    Image.new("L", (9, 9)).save(picture := io.BytesIO(), "PNG")
    file = docx.Document()
    file.add_picture(picture)
    with pytest.raises(DocumentError, match="no text in a file that has content"):
        parse(saved(file), ".docx")


def test_limits_name_their_setting() -> None:
    with pytest.raises(DocumentError, match=r"parsing\.max_expanded_mb"):
        parse(word("a" * 2**21), ".docx", max_expanded_mb=1)
    with pytest.raises(DocumentError, match=r"parsing\.max_pages"):
        parse(deck(), ".pptx", max_pages=2)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(type("PanicException", (BaseException,), {}), DocumentError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_rust_panic_fails_the_file_and_ctrl_c_passes(
    monkeypatch: pytest.MonkeyPatch, raised: type[BaseException], seen: type[BaseException]
) -> None:
    def fail(*_: object) -> None:
        raise raised

    monkeypatch.setattr("anydoc.to_document", fail)
    with pytest.raises(seen):
        parse(word("Words"), ".docx")
