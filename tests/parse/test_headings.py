"""Headings that are only wording, numbers or bold type."""

import random
import re
from collections.abc import Iterable

import pytest

from ragline.pipeline.enrich import enrich
from ragline.schemas.document import Block

BODY = "Nội dung được quy định như sau."


def text(line: str, bold: bool = False, page: int | None = None) -> Block:
    return Block(kind="paragraph", text=line, bold=bold, page=page)


def heading(line: str, level: int = 1, page: int | None = None) -> Block:
    return Block(kind="heading", text=line, level=level, page=page)


def words(blocks: Iterable[Block]) -> list[str]:
    return re.findall(r"\w+|\S", " ".join(block.text for block in blocks))


def outline(*given: Block | str) -> list[str]:
    blocks = [text(item) if isinstance(item, str) else item for item in given]
    found = enrich(blocks, {}, {}, ()).blocks
    assert words(found) == words(blocks)
    return [block.markdown for block in found if block.kind == "heading"]


LAW = [
    "Phần thứ nhất",
    "QUY ĐỊNH CHUNG",
    "Chương I",
    "NGHỈ PHÉP",
    "Mục 1: NGÀY NGHỈ",
    "Tiểu mục 1. Nghỉ năm",
    "Điều 1. Phạm vi",
    "1. Người lao động",
    BODY,
    "2. Người sử dụng lao động",
    "Điều 1 của Luật này không áp dụng.",
    "Điều 9 Luật Đất đai được sửa đổi",
    "Chương II",
    "THI HÀNH",
    "Điều 2.Hiệu lực",
    BODY,
]


@pytest.mark.parametrize("blocks", [LAW, ["\n".join(LAW)]], ids=["paragraphs", "lines"])
def test_a_vietnamese_law(blocks: list[str]) -> None:
    assert outline(*blocks) == [
        "# Phần thứ nhất QUY ĐỊNH CHUNG",
        "## Chương I NGHỈ PHÉP",
        "### Mục 1: NGÀY NGHỈ",
        "#### Tiểu mục 1. Nghỉ năm",
        "##### Điều 1. Phạm vi",
        "## Chương II THI HÀNH",
        "### Điều 2.Hiệu lực",
    ]


def test_headings_that_wrap_or_run_on() -> None:
    assert outline(
        "Điều 1. Quyền của tổ chức tham gia\nhoạt động xây dựng\n"
        "1. Tổ chức có quyền theo quy định tại\nĐiều 7. Hết.",
        f"Điều 2. Giải thích từ ngữ 1. {BODY} Điều 3. Hiệu lực Luật này có hiệu lực từ hôm nay.",
        "Điều 4. Bộ trưởng các bộ chịu trách nhiệm thi hành quyết định này.",
    ) == [
        "# Điều 1. Quyền của tổ chức tham gia hoạt động xây dựng",
        "# Điều 2. Giải thích từ ngữ",
        "# Điều 3. Hiệu lực",
        "# Điều 4.",
    ]


def test_misread_accents_do_not_hide_an_article() -> None:
    assert outline("Điêu 1. Phạm vi", BODY, "\xd0iều 2. Phí", BODY) == [
        "# Điêu 1. Phạm vi",
        "# \xd0iều 2. Phí",
    ]


def test_quoted_articles_belong_to_the_one_that_amends_them() -> None:
    quoted = ["“Điều 7. Thuế", BODY, "Điều 8. Phí", f"{BODY}”"]
    assert outline("Điều 1. Sửa đổi", *quoted, "Điều 2. Hiệu lực", BODY) == [
        "# Điều 1. Sửa đổi",
        "# Điều 2. Hiệu lực",
    ]


def test_a_laws_guessed_levels_are_mended_and_its_letterhead_is_no_title() -> None:
    names = ["QUỐC HỘI", "CỘNG HÒA XÃ HỘI CHỦ NGHĨA VIỆT NAM", "LUẬT", "ĐẤT ĐAI"]
    blocks = [*(heading(name, page=1) for name in names), text("Căn cứ Hiến pháp;", page=1)]
    blocks += [heading(name, page=1) for name in ("Chương I CHUNG Mục 1: ĐẤT", "Điều 1. Phạm vi")]
    assert outline(*blocks, BODY) == ["# Chương I CHUNG", "## Mục 1: ĐẤT", "### Điều 1. Phạm vi"]
    assert enrich(blocks, {}, {}, ()).title == "LUẬT ĐẤT ĐAI"


def test_sections_hold_articles_or_divide_them() -> None:
    assert outline("ARTICLE I", "TERMS", "Section 1.1 Scope", "All.", "Section 1.2. Fees. None are due.") == [
        "# ARTICLE I TERMS",
        "## Section 1.1 Scope",
        "## Section 1.2. Fees.",
    ]
    assert outline("Section 1", "Article 1", "Scope", "All.", "Article 5 of this Act applies.") == [
        "# Section 1",
        "## Article 1 Scope",
    ]


def test_a_table_of_contents_makes_no_sections() -> None:
    names = [f"Chapter {n}" for n in ("One", "Two", "Three")]
    assert outline("\n".join(names), *(line for name in names for line in (name, BODY))) == [
        f"# {n}" for n in names
    ]


def test_an_outline_is_told_from_a_list() -> None:
    assert outline(
        "1. Scope", BODY, "1. Pens\n2. Ink", BODY, "2. Rules", "2.1 Leave", BODY, "3. Go home."
    ) == [
        "# 1. Scope",
        "# 2. Rules",
        "## 2.1 Leave",
    ]


def test_bold_lines_are_headings_but_bold_sentences_and_captions_are_not() -> None:
    names = ["LEAVE", "Sick days", "Tell your manager.", "Table 1 Days"]
    blocks = [block for name in names for block in (text(name, bold=True), BODY)]
    assert outline(*blocks) == ["# LEAVE", "## Sick days"]


def test_real_headings_code_and_tables_stay_as_they_are() -> None:
    blocks = [heading("Terms"), heading("Article 1", 2), text("1. Install"), text(BODY), text("2. Run")]
    blocks += [Block(kind="code", text="```\nĐiều 1. A\n```"), heading("Contact", 2), heading("Article 2", 2)]
    blocks += [text("Note", bold=True), Block(kind="table", text="| A |\n| --- |\n| Điều 2. B |")]
    assert list(enrich(blocks, {}, {}, ()).blocks) == blocks


def test_no_mixture_of_lines_loses_a_word() -> None:
    rng = random.Random(0)
    pool = [*LAW, "Section 2. Fees. None.", "Article 3", "1.1 Scope", "và khác", "Part A", "“Điều 3. Phí"]
    found = 0
    for _ in range(500):
        blocks = [
            Block(
                kind=rng.choice(["paragraph", "paragraph", "heading", "list"]),
                text=rng.choice(" \n").join(rng.choices(pool, k=rng.randint(1, 3))),
                level=1,
                bold=rng.random() < 0.3,
                page=rng.choice([None, 1]),
            )
            for _ in range(6)
        ]
        found += len(outline(*blocks))
    assert found > 500
