import subprocess
import sys
import unicodedata

import pytest

from ragline.pipeline.clean import clean_text
from ragline.pipeline.parse import supported
from ragline.schemas.errors import DocumentError, Skipped
from tests.parse.kit import parse

VIETNAMESE = """# Quy định nghỉ phép

Nhân viên được nghỉ phép mười lăm ngày mỗi năm và hưởng nguyên lương.
Đơn xin nghỉ phải được gửi cho quản lý trước ít nhất năm ngày làm việc.
"""
ENGLISH = "Employees get fifteen days of paid leave a year, and may carry five of them over."


def cp1258(text: str) -> bytes:
    """As Windows writes it: a tone is a combining mark wherever the code page has no whole letter."""
    saved = b""
    for letter in text:
        marks = unicodedata.normalize("NFD", letter)
        tone = "".join(mark for mark in marks if mark in "\u0300\u0301\u0303\u0309\u0323")
        base = unicodedata.normalize("NFC", marks.replace(tone, ""))
        saved += letter.encode("cp1258", "ignore") or (base + tone).encode("cp1258")
    return saved


@pytest.mark.parametrize("suffix", [".md", ".txt", ".html"])
@pytest.mark.parametrize(
    "saved",
    [
        VIETNAMESE.encode("utf-8-sig"),
        VIETNAMESE.encode("utf-16"),
        VIETNAMESE.encode("utf-16-le"),
        cp1258(VIETNAMESE),
        VIETNAMESE.replace("\n", "\r\n").encode(),
        unicodedata.normalize("NFD", VIETNAMESE).encode(),
    ],
    ids=["bom", "utf-16", "utf-16-le", "cp1258", "crlf", "nfd"],
)
def test_a_text_saved_another_way_is_the_same_document(saved: bytes, suffix: str) -> None:
    assert parse(saved, suffix) == parse(VIETNAMESE, suffix)


def test_a_legacy_byte_far_into_the_file_is_read() -> None:
    text = f"{ENGLISH}\n\n" * 4000 + "The café’s “menu” costs €5."
    assert parse(text.encode("cp1252"), ".txt").blocks[-1].text == "The café’s “menu” costs €5."


@pytest.mark.parametrize(
    "code", ["~~~sh\n# a comment\n\nls\n~~~", "```yaml\na:\n  b: 1\n```", "```make\nall:\n\tcc main.c\n```"]
)
def test_fenced_code_is_kept_as_written(code: str) -> None:
    assert [(b.kind, b.text) for b in parse(f"Run:\n\n{code}\n", ".md").blocks[1:]] == [("code", code)]


@pytest.mark.parametrize("source", ["    if a:\n        b()\n", "```\nif a:\n    b()\n"])
def test_indented_and_unclosed_code_gets_whole_fences(source: str) -> None:
    assert parse(source, ".md").markdown == "```\nif a:\n    b()\n```"


def test_markdown_blocks() -> None:
    table, items = "| a | b |\n|---|---|\n| 1 | 2 |", "- one\n  - two"
    source = (
        f"# The *`Vec`* [type](x) {{#id}}\n\n<!-- note -->\n\n{table}\n\n{items}\n\nEnd\n---\n[^1]: Source"
    )
    assert [(b.kind, b.level, b.text) for b in parse(source, ".md").blocks] == [
        ("heading", 1, "The Vec type"),
        ("table", 0, table),
        ("list", 0, items),
        ("heading", 2, "End"),
        ("paragraph", 0, "[^1]: Source"),
    ]


def test_plain_text_is_not_read_as_markdown() -> None:
    document = parse("# of seats: 4\n\n    indented\n-----\n", ".txt")
    assert [(b.kind, b.text) for b in document.blocks] == [
        ("paragraph", "# of seats: 4"),
        ("paragraph", "    indented\n-----"),
    ]
    assert document.title == ""


@pytest.mark.parametrize(
    ("source", "title"),
    [
        ("# A\n\n# B", "A"),
        ("![logo](x)\n\n# A\n\n## B", "A"),
        ("## A\n\n## B", ""),
        ("Text\n\n# A\n\n# B", ""),
    ],
)
def test_only_a_leading_top_heading_is_a_title(source: str, title: str) -> None:
    assert parse(source, ".md").title == title


@pytest.mark.parametrize(
    ("text", "language"),
    [(VIETNAMESE, "vi"), (ENGLISH, "en"), ("E1027 42", None), (f"{VIETNAMESE * 20}\n{ENGLISH * 40}", None)],
    ids=["vi", "en", "too short", "half and half"],
)
def test_language(text: str, language: str | None) -> None:
    assert parse(text, ".md").language == language


def test_cleaning() -> None:
    assert clean_text("\t o\ufb03ce\x07 co\xadop\ud800 e\u0301\fx²") == "\t office coop é x²"


@pytest.mark.parametrize(
    ("data", "suffix", "reason"),
    [
        (b"", ".pdf", "empty"),
        (" \n".encode("utf-16"), ".txt", "empty"),
        (b"\xef\xbb\xbf\r\n", ".md", "empty"),
        (b"<html><body> </body></html>", ".html", "empty"),
        (b"words", ".mp4", "unsupported type"),
        (b"-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n", "", "key file"),
        (b"\n-----BEGIN PGP PRIVATE KEY BLOCK-----\nAAAA\n", ".md", "key file"),
        (b"Bag Attributes\n  id: 1\n-----BEGIN PRIVATE KEY-----\nAAAA\n", ".txt", "key file"),
    ],
)
def test_skipped(data: bytes, suffix: str, reason: str) -> None:
    with pytest.raises(Skipped, match=reason):
        parse(data, suffix)


def test_a_page_about_keys_is_no_key_file() -> None:
    assert parse("# Keys\n\nOne starts with\n-----BEGIN PRIVATE KEY-----", ".md").title == "Keys"


def test_binary_data_is_not_text() -> None:
    binary = bytes(range(256)) * 8
    assert supported("", ENGLISH.encode())
    assert not supported("", binary)
    with pytest.raises(DocumentError, match="binary"):
        parse(binary, ".txt")


def test_importing_loads_no_parser_library() -> None:
    code = "import sys, ragline.pipeline.parse.text.front_matter; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anydoc", "chardet", "liteparse", "lxml", "markdown_it", "pypdf", "yaml"} & set(loaded)


@pytest.mark.parametrize(
    "typed", ["#\xa0Leave\nAsk\xa0first,\nthen go.", "\x1b[32m# Leave\x1b[0m\nAsk first, \nthen go. "]
)
def test_pasted_spaces_and_colour_codes_change_nothing(typed: str) -> None:
    rest = f"\n\n{ENGLISH}" * 5
    assert parse(typed + rest, ".md") == parse("# Leave\nAsk first,\nthen go." + rest, ".md")
