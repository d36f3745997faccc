"""A file reads as its author saw it: nothing hidden comes out, and nothing shown changes its meaning."""

import io
from zipfile import ZipFile

import docx
import openpyxl
import pptx
import pytest

from tests.parse.kit import parse
from tests.parse.office_kit import ODF, deck, open_document, saved, strict, zipped


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
@pytest.mark.parametrize("formatted_bytes", [0, 2**20])
def test_hidden_sheets(state: str, formatted_bytes: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("ragline.pipeline.parse.office.sheets._MAX_FORMATTED_BYTES", formatted_bytes)
    book = openpyxl.Workbook()
    book.worksheets[0].append(["Rates"])
    sheet = book.create_sheet("Pay")
    sheet.append(["Salaries"])
    sheet.sheet_state = state
    document = parse(saved(book), ".xlsx")
    assert document.markdown == "## Sheet\n\nRates"
    assert document.warnings == ("hidden sheets were left out: 1",)
    assert parse(strict(saved(book)), ".xlsx") == document


def test_hidden_slides() -> None:
    file = pptx.Presentation(io.BytesIO(deck()))
    file.slides[0].element.set("show", "0")
    document = parse(saved(file), ".pptx")
    assert [(b.page, b.text) for b in document.blocks] == [(3, "Costs"), (3, "Mention the rent.")]
    assert document.warnings == ("hidden slides were left out: 1",)


def test_hidden_impress_slides() -> None:
    page = "<draw:page {}><draw:frame><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>"
    page += "</draw:page>"
    body = page.format('draw:style-name="off"', "Salaries") + page.format("", "Costs")
    style = f"""<office:automatic-styles xmlns:style="{ODF}style:1.0"><style:style style:name="off">
    <style:drawing-page-properties presentation:visibility="hidden"/></style:style>
    </office:automatic-styles><office:body>"""
    archive = ZipFile(io.BytesIO(open_document("presentation", body)))
    data = zipped(
        {name: archive.read(name).decode().replace("<office:body>", style) for name in archive.namelist()}
    )
    assert [(b.page, b.text) for b in parse(data, ".odp").blocks] == [(2, "Costs")]


def test_word_runs() -> None:
    file = docx.Document()
    paragraph = file.add_paragraph("Rooms 10")
    run = paragraph.add_run()._r
    run.append(run.makeelement(run.tag.removesuffix("r") + "noBreakHyphen"))
    paragraph.add_run("20 cost 10").font.hidden = False
    paragraph.add_run("6").font.superscript = True
    paragraph.add_run(" but we would take less").font.hidden = True
    file.sections[0].header.paragraphs[0].add_run("Draft").font.hidden = True
    assert parse(saved(file), ".docx").markdown == "Rooms 10-20 cost 10^6"
    assert parse(strict(saved(file)), ".docx") == parse(saved(file), ".docx")


def test_writer_comments_deletions_and_hidden_sections() -> None:
    body = """<text:tracked-changes><text:changed-region text:id="a"><text:deletion><text:p>Old</text:p>
    </text:deletion></text:changed-region></text:tracked-changes>
    <text:p>Ask<office:annotation><text:p>Really?</text:p></office:annotation> first.</text:p>
    <text:section text:display="none"><text:p>Salaries</text:p></text:section>"""
    assert parse(open_document("text", body), ".odt").markdown == "Ask first."


def test_calc_cells_read_as_shown() -> None:
    cell = '<table:table-cell office:value-type="{}" office:{}="{}">{}</table:table-cell>'.format
    row = cell("percentage", "value", 0.15, "<text:p>15%</text:p>") + cell("float", "value", 7, "")
    row += cell("date", "date-value", "2024-05-01", "<text:p>May 2024</text:p>")
    row += cell("time", "time-value", "PT39H30M00S", "<text:p>39:30</text:p>")
    body = f'<table:table table:name="Tax"><table:table-row>{row}</table:table-row></table:table>'
    assert parse(open_document("spreadsheet", body), ".ods").blocks[-1].text == "15% | 7 | May 2024 | 39:30"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("Nghỉ phép 日本 🙂".encode(), "Nghỉ phép 日本 🙂"),
        ("Café".encode("cp1252"), "Café"),
        (rb"Pay {\deleted 9\'e9\u233? {\b old}}{\revised 12} days", "Pay 12 days"),
        (rb"Pay \v less \v0 12\v  or\plain  days", "Pay 12 days"),
        (rb"Open C:\\v now", r"Open C:\v now"),
    ],
)
def test_rtf(body: bytes, text: str) -> None:
    assert parse(rb"{\rtf1\ansi %b\par}" % body, ".rtf").markdown == text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<p>Now <del>$10</del> $8", "Now ~~$10~~ $8"),
        ("<ol><li value=5>Ask<li>Wait</ol>", "5. Ask\n6. Wait"),
        ("<button>How do I claim?</button><div>By mail.</div>", "How do I claim?\n\nBy mail."),
        ("<header><p>For all staff.</p></header><p>Ask first.", "For all staff.\n\nAsk first."),
    ],
)
def test_html(page: str, text: str) -> None:
    assert parse(page.encode(), ".html").markdown == text


def test_a_pasted_picture_is_not_text() -> None:
    source = f"See ![chart](data:image/png;base64,{'iVBO' * 9000}) here."
    assert parse(source.encode(), ".md").markdown == "See ![chart](data:image/png;base64,) here."
