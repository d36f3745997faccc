import io
import json
from email.message import EmailMessage
from pathlib import Path

import pytest
from PIL import Image

from ragline.pipeline.parse import parse_document, registry, supported
from ragline.pipeline.parse.text.front_matter import read_front_matter
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings
from tests.parse.kit import parse

CSV = "Team,Town,Cups\nBlues,Huế,1\nReds,Đà Nẵng,2\n"
TABLE = "| Team | Town | Cups |\n| --- | --- | --- |\n| Blues | Huế | 1 |\n| Reds | Đà Nẵng | 2 |"
KEY = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
CLOSED = "---\nacl: [hr]\n---\nSalaries, by team"


def mail(attachments: dict[str, bytes]) -> EmailMessage:
    message = EmailMessage()
    message["Subject"], message["From"] = "Lịch họp", "lan@example.com"
    message["Date"] = "Wed, 01 May 2024 09:00:00 +0000"
    message.set_content("See HTML.")
    message.add_alternative("<p>We meet on Monday at nine.</p>", subtype="html")
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message


@pytest.mark.parametrize(
    ("data", "suffix"),
    [
        (CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"), ".CSV"),
        (CSV.replace(",", "\t").encode("utf-16"), ".xls"),
        (CSV.replace("\n", "\n,,\n\n").encode(), ".csv"),
        (f"sep=|\n{CSV.replace(',', '|')}".encode(), ".csv"),
        (f"Results\nExported,today\n\n{CSV}".encode(), ".tsv"),
        (f"<table><tr><td>{CSV.strip()}".replace(",", "<td>").replace("\n", "<tr><td>").encode(), ".xls"),
    ],
)
def test_a_table_saved_another_way_is_the_same(data: bytes, suffix: str) -> None:
    assert parse(data, suffix).blocks[-1].text == TABLE


def test_tables_on_one_sheet_have_their_own_headers() -> None:
    blocks = parse("a,b,,,\n1,2,,c,d\n3,4,,5,6\n,,,,\ne,f,,,\n7,8,,,\n", ".csv").blocks
    assert [block.text.split("\n")[0] for block in blocks] == ["| a | b |", "| e | f |", "| c | d |"]


def test_a_stray_quote_costs_no_row() -> None:
    assert parse('a,b\n"x,1\ny,2\nz,3\n', ".csv").markdown.endswith("| y | 2 |\n| z | 3 |")


@pytest.mark.parametrize(
    ("text", "suffix", "expected"),
    [
        ('{"a": {"b": [1.50, "Hu\\u1ebf"]}, "c": null}', ".json", "- a.b: 1.50\n- a.b: Huế\n- c: null"),
        ('{"a": 1}\n\n{"a": 2}\n', ".jsonl", "- a: 1\n\n- a: 2"),
        ('{"a": ",}",}', ".json", "- a: ,}"),
        ('{"a": 1, // why\n}', ".json", '```json\n{"a": 1, // why\n}\n```'),
        ('<r><t id="7"><n>B<i>lu</i>es</n></t></r>', ".xml", "- t.id: 7\n- t.n: Blues"),
        ('<!DOCTYPE r [<!ENTITY c "Acme">]><r>By &c; Ltd</r>', ".xml", "- r: By Acme Ltd"),
        ("a:\n  b: 1  # why\n", ".yml", "```yaml\na:\n  b: 1  # why\n```"),
        (
            "Use\n===\n\nCall :func:`go`::\n\n  go()\n    x",
            ".rst",
            "# Use\n\nCall go:\n\n```\ngo()\n  x\n```",
        ),
        ("<!doctype html><p>Ask first.", ".txt", "Ask first."),
        ("7", ".txt", "7"),
    ],
)
def test_structured_text(text: str, suffix: str, expected: str) -> None:
    assert parse(text, suffix).markdown == expected


def test_one_bad_line_is_a_warning_and_a_cut_file_a_failure() -> None:
    document = parse('{"a": 1}\n{"a": 2}\n{"a": "cut', ".jsonl")
    assert "cut" in document.markdown and "line 3" in document.warnings[0]
    with pytest.raises(DocumentError, match="is not JSON"):
        parse('{"a": [1,\n', ".json")


def test_notebook() -> None:
    cells = [
        {"cell_type": "markdown", "source": ["# Sums"]},
        {
            "cell_type": "code",
            "source": "1 + 1",
            "outputs": [{"data": {"text/plain": "2", "image/png": "AA"}}],
        },
    ]
    notebook = json.dumps({"cells": cells, "metadata": {"language_info": {"name": "python"}}})
    assert parse(notebook, ".ipynb").markdown == "# Sums\n\n```python\n1 + 1\n```\n\n```\n2\n```"


def test_no_other_file_is_read_in(tmp_path: Path) -> None:
    (other := tmp_path / "other.txt").write_text("elsewhere")
    xml = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{other.as_uri()}">]><r>Own &e;</r>'
    assert parse(xml, ".xml").markdown == "- r: Own"
    rst = (
        f"Own\n\n.. include:: {other}\n\n.. raw:: html\n\n   <b>raw</b>\n\n.. function:: go\n\n   Starts it."
    )
    assert parse(rst, ".rst").markdown == "Own\n\n```rst\n.. function:: go\n\n   Starts it.\n```"


@pytest.mark.parametrize("depth", [201, 50_000])
@pytest.mark.parametrize(
    ("opening", "closing", "suffix"), [("[", "]", ".json"), ("<a>", "</a>", ".xml"), ("<div>", "", ".html")]
)
def test_deep_nesting_is_refused(opening: str, closing: str, suffix: str, depth: int) -> None:
    with pytest.raises(DocumentError, match=r"parsing\.max_depth"):
        parse(f"{opening * depth}1{closing * depth}", suffix)


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (json.dumps({"type": "service_account", "private_key": KEY}), ".json"),
        (json.dumps({"type": "service_account", "private_key": KEY}), ".txt"),
        (json.dumps({"keys": [{"kty": "EC", "d": "AAAA"}]}), ".json"),
        *((KEY, suffix) for suffix in (".yaml", ".csv", ".html", ".py", ".doc", ".eml")),
    ],
)
def test_key_files_are_skipped(text: str, suffix: str) -> None:
    with pytest.raises(Skipped, match="key file"):
        parse(text, suffix)


@pytest.mark.parametrize(
    ("data", "suffix"),
    [(b"<script>app()</script>", ".html"), (b"<img src=a.png>", ".html"), (b"<a/>", ".xml")],
)
def test_content_without_text_is_a_failure(data: bytes, suffix: str) -> None:
    with pytest.raises(DocumentError, match="no text in a file that has content"):
        parse(data, suffix)


@pytest.mark.parametrize(
    "suffix", [".MD", ".txt", ".rst", "", ".html", ".doc", ".xls", ".csv", ".json", ".eml"]
)
def test_an_acl_holds_under_any_extension(suffix: str) -> None:
    assert read_front_matter(CLOSED.encode(), suffix) == {"acl": ["hr"]}
    assert parse(CLOSED, suffix).markdown == "Salaries, by team"


@pytest.mark.parametrize("suffix", [".bak", ".orig"])
def test_a_backup_of_a_text_file_is_unsupported(suffix: str) -> None:
    assert not supported(suffix, CLOSED.encode()) and not supported(suffix, b"<html><p>Salaries")


def test_mail_with_good_and_bad_attachments() -> None:
    files = {
        "Cups.CSV": CSV.encode(),
        "cut.docx": b"PK\x03\x04",
        "id": KEY.encode(),
        "pay.md": CLOSED.encode(),
    }
    document = parse(mail(files).as_bytes(), ".eml")
    assert (document.title, document.author) == ("Lịch họp", "lan@example.com")
    assert str(document.created) == "2024-05-01 09:00:00+00:00"
    assert document.markdown.endswith(f"We meet on Monday at nine.\n\n## Attachment: Cups.CSV\n\n{TABLE}")
    causes = (
        "cut.docx was left out: the file is damaged",
        "id was left out: key file",
        "pay.md was left out",
    )
    assert all(cause in warning for cause, warning in zip(causes, document.warnings, strict=True))


@pytest.mark.parametrize("ending", [b"\r", b"\r\n", b"\n"])
def test_mail_saved_another_way_is_the_same(ending: bytes) -> None:
    data = mail({"cups.csv": CSV.encode()}).as_bytes()
    assert parse(data.replace(b"base64\n", b"base64 \n").replace(b"\n", ending), ".eml") == parse(
        data, ".eml"
    )


def test_forwarded_mail_is_read_to_the_depth_allowed() -> None:
    message = mail({"a.txt": b"Innermost words."})
    for _ in range(5):
        message, inner = mail({}), message
        message.add_attachment(inner)
    assert parse(message.as_bytes(), "").blocks[-1].text == "Innermost words."
    assert "parsing.max_depth" in parse(message.as_bytes(), ".eml", max_depth=4).warnings[0]


@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_an_attachment_that_waits_for_ocr_marks_its_message(
    kind: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PATH", "")
    Image.new("L", (99, 99)).save(scan := io.BytesIO(), kind)
    document = parse(mail({f"scan.{kind}": scan.getvalue()}).as_bytes(), ".eml")
    assert document.ocr == "" and "tesseract" in document.warnings[0]
    assert parse(mail({f"scan.{kind}": scan.getvalue()[:20]}).as_bytes(), ".eml").ocr is None


def test_wholly_bold_html_paragraphs_are_marked() -> None:
    page = b'<p><b>One</b> <span style="font-weight: 700">two</span>.<p><b>One</b> two'
    blocks = registry.read(page, ".html", ParsingSettings()).blocks
    assert [(block.text, block.bold) for block in blocks] == [("One two.", True), ("One two", False)]


def test_the_lower_row_of_a_two_row_header_names_the_columns() -> None:
    data = "Details,,Values\nName,Town,Days\nLan,Huế,12\nJosé,Köln,15\n".encode()
    blocks = parse_document(data, ".csv", ParsingSettings()).blocks
    assert [block.text.split("\n")[0] for block in blocks] == ["Details | Values", "| Name | Town | Days |"]


def test_a_few_names_in_a_table_give_no_language() -> None:
    data = "Name,Town,Days\nLan,Huế,12\nJosé,Köln,15\nAnn,York,9\n".encode()
    assert parse_document(data, ".csv", ParsingSettings()).language is None
