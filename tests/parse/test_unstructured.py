import io
import os
import socket
from importlib.util import find_spec

import docx
import pytest
from fpdf import FPDF

from ragline.pipeline.parse import parse_document
from ragline.pipeline.parse.unstructured import INSTALL
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

SENTENCE = "Employees get fifteen days of paid leave a year."


@pytest.mark.skipif(not os.getenv("CI") and not all(map(find_spec, INSTALL)), reason="needs unstructured")
def test_pdf_and_docx_are_read_with_no_network(monkeypatch: pytest.MonkeyPatch) -> None:
    lookups: list[object] = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: lookups.append(address) or [])
    pdf = FPDF()
    pdf.set_font("helvetica", size=11)
    pdf.add_page()
    pdf.add_page()
    pdf.text(20, 100, SENTENCE)
    document = parse_document(bytes(pdf.output()), ".pdf", ParsingSettings(), "unstructured")
    assert [(block.page, block.text) for block in document.blocks] == [(2, SENTENCE)]

    file = docx.Document()
    file.add_heading("Leave", 1)
    file.add_paragraph(SENTENCE)
    table = file.add_table(2, 2)
    for index, text in enumerate(("Team", "Days", "IT", "15")):
        table.cell(*divmod(index, 2)).text = text
    file.save(saved := io.BytesIO())
    document = parse_document(saved.getvalue(), ".docx", ParsingSettings(), "unstructured")
    assert document.markdown == f"# Leave\n\n{SENTENCE}\n\n| Team | Days |\n| --- | --- |\n| IT | 15 |"
    assert not lookups


def test_the_error_gives_the_install_command(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("ragline.pipeline.parse.unstructured.find_spec", lambda _: None)
    with pytest.raises(DocumentError, match=r"pip install '\.\[unstructured\]'"):
        parse_document(b"<p>Words", ".html", ParsingSettings(), "unstructured")
