import pytest

from ragline.pipeline.clean import clean_blocks
from ragline.schemas.document import Block

BODY = ["1. Travel", "Go by train.", "2. Meals", "Keep receipts.", "3. Hotels", "Book early."]


def cleaned(*texts: str, page: int | None = None) -> list[str]:
    return [
        block.text for block in clean_blocks(Block(kind="paragraph", text=text, page=page) for text in texts)
    ]


@pytest.mark.parametrize(
    ("printed", "read"),
    [
        ("infor-\nmation", "information"),
        ("infor\xad\nmation", "information"),
        ("self-\nservice", "self-service"),
        ("ABX-\n4421", "ABX-4421"),
        ("state-of-the-\nart", "state-of-the-art"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("a co-\nworker, a co-worker", "a co-worker, a co-worker"),
        ("data-\nbase: data, base, database", "database: data, base, database"),
    ],
)
def test_hyphens_at_line_ends(printed: str, read: str) -> None:
    assert cleaned(printed, page=1) == [read]


def test_a_word_cut_by_the_end_of_a_page_is_mended() -> None:
    assert cleaned("All infor-", "mation is here.", page=1) == ["All information", "is here."]


def test_code_tables_and_unpaged_text_keep_their_lines() -> None:
    blocks = [
        Block(kind="code", text="```\n\tx = a-\nb\n```", page=1),
        Block(kind="paragraph", text="typed-\nso"),
        Block(kind="heading", text="Contents", level=1),
        Block(kind="table", text="| Part | Count |\n| --- | --- |\n| Nut | 1 |\n| Bolt | 2 |\n| Pin | 3 |"),
    ]
    assert clean_blocks(blocks) == blocks


@pytest.mark.parametrize(
    "contents",
    [
        ["Contents", "1. Travel 2", "2. Meals 2", "3. Hotels 5"],
        ["Mục lục", "1. Travel\t2\n2. Meals\t3\n3. Hotels\t5"],
        ["Travel ...... 2", "Meals ...... 3", "Hotels ...... 5"],
        ["Table of Contents", "- [Travel](#travel)\n- [Meals](#meals)\n- [Hotels](#hotels)"],
    ],
)
def test_tables_of_contents_go(contents: list[str]) -> None:
    assert cleaned("Welcome.", *contents, *BODY) == ["Welcome.", *BODY]


@pytest.mark.parametrize(
    "lines",
    [
        ["Tea ...... 2", "Coffee ...... 3", "Cake ...... 5"],
        ["Contents", "Screws 4", "Bolts 8", "Nuts 12"],
        ["Chapter 1", "Chapter 2", "Chapter 3", "Chapter"],
    ],
)
def test_lists_that_look_like_contents_stay(lines: list[str]) -> None:
    assert cleaned(*lines, *BODY) == [*lines, *BODY]


def test_ligatures_control_characters_and_nfc() -> None:
    assert cleaned("o\ufb03ce\x00 phe\u0301p") == ["office phép"]
