"""The chunker's promises, under tokenizers that agree with its estimate and ones that are far from it."""

import base64
import random
import re
from collections.abc import Callable, Sequence

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragline.pipeline.chunk import chunk_document
from ragline.schemas.document import Block, Chunks, Document
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ChunkingSettings

Count = Callable[[Sequence[str]], list[int]]
STRATEGIES = ["parent-child", "structure", "page", "recursive"]


def subwords(texts: Sequence[str]) -> list[int]:
    return [len(re.findall(r"[a-zA-Z]{1,8}|\S", text)) for text in texts]


def words(texts: Sequence[str]) -> list[int]:
    return [len(text.split()) for text in texts]


def utf8(texts: Sequence[str]) -> list[int]:
    return [len(text.encode()) for text in texts]


def heading(text: str, level: int = 2, page: int | None = None) -> Block:
    return Block(kind="heading", text=text, level=level, page=page)


def paragraph(text: str, page: int | None = None) -> Block:
    return Block(kind="paragraph", text=text, page=page)


def table(rows: int, name: str = "part") -> Block:
    lines = ["| Item | Price |", "| --- | --- |", *(f"| {name} {n} | {n * 7} |" for n in range(rows))]
    return Block(kind="table", text="\n".join(lines))


def sentence(rng: random.Random) -> str:
    made = (
        "".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(2, 8))) for _ in range(rng.randint(8, 35))
    )
    return " ".join(made).capitalize() + "."


def prose(sentences: int, seed: int = 0) -> str:
    rng = random.Random(seed)
    return " ".join(sentence(rng) for _ in range(sentences))


def cut(
    *blocks: Block,
    title: str = "Handbook",
    count: Count = subwords,
    window: int = 512,
    strategy: str = "parent-child",
) -> Chunks:
    return chunk_document(
        Document(blocks=blocks, title=title), ChunkingSettings(strategy=strategy), count, window
    )


def squeeze(text: str) -> str:
    return "".join(text.split())


def unframed(text: str) -> str:
    return re.sub(r"[KJ\W]", "", text)


def on_pages(found: list[Block], paged: bool) -> tuple[Block, ...]:
    return tuple(
        block.model_copy(update={"page": n // 3 + 1 if paged else None}) for n, block in enumerate(found)
    )


phrases = st.builds(
    lambda bits, times: "".join(bits) * times,
    st.lists(
        st.sampled_from(["word ", "Stop. ", "x", "nghỉ ", "退款", "。", "7", ", ", "🙂", "    "]), max_size=12
    ),
    st.sampled_from([1, 1, 3, 25]),
)
lines = st.lists(phrases, min_size=1, max_size=6)
blocks = st.one_of(
    st.builds(heading, phrases, st.integers(1, 8)),
    lines.map(lambda rows: paragraph("\n".join(rows))),
    lines.map(lambda rows: Block(kind="list", text="\n".join(f"- {row}" for row in rows))),
    lines.map(lambda rows: Block(kind="code", text="\n".join(["~~~J", *rows, "~~~"]))),
    lines.map(lambda rows: Block(kind="table", text="\n".join(["|K|\n|-|", *(f"|{row}|" for row in rows)]))),
)


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    st.builds(
        Document, blocks=st.builds(on_pages, st.lists(blocks, max_size=8), st.booleans()), title=phrases
    ),
    st.sampled_from([subwords, words, utf8]),
    st.sampled_from([(32, 32, 512), (64, 200, 40), (300, 1200, 254)]),
)
def test_chunks_hold_all_text_in_order_within_the_limits(
    strategy: str, document: Document, count: Count, sizes: tuple[int, int, int]
) -> None:
    child, parent, window = sizes
    chunking = ChunkingSettings(strategy=strategy, child_tokens=child, parent_tokens=parent)
    if not re.search(r"\w", document.markdown):
        with pytest.raises(DocumentError, match="no words"):
            chunk_document(document, chunking, count, window)
        return
    chunks = chunk_document(document, chunking, count, window)
    text = unframed("".join(block.markdown for block in document.blocks if block.text.strip()))
    assert "".join(unframed(chunk.text) for chunk in chunks.children) == text
    assert "".join(map(unframed, chunks.parents)) == text
    assert all(tokens <= parent for tokens in count(chunks.parents))
    for chunk in chunks.children:
        assert re.search(r"\w", chunk.text)
        assert chunk.embedded_text.endswith(chunk.text)
        assert chunk.tokens == count([chunk.embedded_text])[0] <= min(child, window)
        assert unframed(chunk.text) in unframed(chunks.parents[chunk.parent])


def test_the_smallest_documents() -> None:
    assert [chunk.embedded_text for chunk in cut(paragraph("Yes"), title="").children] == ["Yes"]
    assert [(chunk.text, chunk.section) for chunk in cut(heading("Leave")).children] == [
        ("## Leave", ("Leave",))
    ]


def test_context_names_the_title_and_each_heading_once() -> None:
    first, *rest = cut(heading("Handbook", 1), heading("Leave"), paragraph(prose(60))).children
    assert first.embedded_text.startswith("# Handbook\n\n## Leave\n\n")
    assert first.tokens > 20
    assert {chunk.embedded_text.removesuffix(chunk.text) for chunk in rest} == {"Handbook > Leave\n\n"}
    assert {chunk.section for chunk in (first, *rest)} == {("Handbook", "Leave")}


def test_a_huge_heading_is_clipped_in_the_context_alone() -> None:
    name = prose(40)
    children = cut(heading(name), paragraph(prose(40, seed=1))).children
    assert name in " ".join(chunk.text for chunk in children)
    assert children[-1].section == (name,)
    assert children[-1].embedded_text.startswith(f"Handbook > {name[:50]}")


@pytest.mark.parametrize("count", [subwords, words, utf8])
@pytest.mark.parametrize("rows", [20, 300])
def test_every_piece_of_a_table_has_the_column_names_and_the_section(count: Count, rows: int) -> None:
    children = cut(heading("Prices"), table(rows), count=count).children
    for chunk in children:
        assert "| Item | Price |\n| --- | --- |\n| part" in chunk.text
        assert "Prices" in chunk.embedded_text
    found = [line for chunk in children for line in chunk.text.splitlines() if "part" in line]
    assert found == table(rows).text.splitlines()[2:]


@pytest.mark.parametrize("rows", range(5, 125, 7))
def test_tables_stay_whole_where_they_fit(rows: int) -> None:
    tables = [table(rows), table(rows, "tool")]
    chunks = cut(paragraph(prose(6)), tables[0], paragraph("And:"), tables[1], paragraph(prose(6, seed=1)))
    for block in tables:
        assert any(block.text in parent for parent in chunks.parents)
        fits = subwords([f"Handbook {block.text}"])[0] <= 300
        assert any(block.text in chunk.text for chunk in chunks.children) == fits


def test_split_code_keeps_its_fences_indentation_and_definitions() -> None:
    rules = [f"target{n}:\n\t# build it\n\tcc -o out{n} \\\n    main.c" for n in range(80)]
    children = cut(Block(kind="code", text="~~~make\n" + "\n\n".join(rules) + "\n~~~")).children
    assert len(children) > 3
    assert all(
        chunk.text.startswith("~~~make\ntarget") and chunk.text.endswith("\n~~~") for chunk in children
    )
    assert [rule for chunk in children for rule in chunk.text[8:-4].split("\n\n")] == rules


def test_a_child_keeps_to_one_page() -> None:
    children = cut(
        paragraph("One.", 1), heading("Leave", page=1), paragraph("Two.", 2), paragraph("Three.", 3)
    ).children
    assert [(chunk.text, chunk.page, chunk.section) for chunk in children] == [
        ("One.\n\n## Leave", 1, ()),
        ("Two.", 2, ("Leave",)),
        ("Three.", 3, ("Leave",)),
    ]


def test_one_line_sections_merge_unless_they_are_numbered() -> None:
    def sections(*names: str) -> list[tuple[str, ...]]:
        body = [block for name in names for block in (heading(name), paragraph("Short."))]
        return [chunk.section for chunk in cut(heading("Law", 1), *body).children]

    assert sections("Red", "Green", "Blue") == [("Law",)]
    assert sections("Điều 1", "Điều 2", "Điều 3") == [("Law", f"Điều {n}") for n in (1, 2, 3)]


@pytest.mark.parametrize("per_paragraph", [4, 400])
def test_an_inserted_sentence_changes_only_the_chunks_beside_it(per_paragraph: int) -> None:
    def texts(paragraphs: list[list[str]]) -> set[str]:
        return {chunk.embedded_text for chunk in cut(*(paragraph(" ".join(p)) for p in paragraphs)).children}

    rng = random.Random(1)
    pool = [sentence(rng) for _ in range(360)]
    changed = []
    for _ in range(100):
        rng.shuffle(pool)
        paragraphs = [pool[at : at + per_paragraph] for at in range(0, len(pool), per_paragraph)]
        before = texts(paragraphs)
        assert 30 <= len(before) <= 50
        target = rng.choice(paragraphs[:8])
        target.insert(rng.randrange(min(len(target), 30)), sentence(rng))
        changed.append(len(texts(paragraphs) - before))
    assert sum(n <= 3 for n in changed) >= 95
    assert sum(changed) < 160


@pytest.mark.parametrize(
    "text",
    [
        base64.b64encode(random.Random(0).randbytes(60_000)).decode(),
        "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9000), k=30_000))),
        "a" * 100_000,
        prose(2000),
    ],
    ids=["base64", "chinese", "one letter", "prose"],
)
def test_one_long_block_is_cut_full_and_tokenised_only_a_few_times(text: str) -> None:
    read = []

    def count(texts: Sequence[str]) -> list[int]:
        read.append(sum(map(len, texts)))
        return subwords(texts)

    children = cut(paragraph(text), count=count).children
    assert squeeze("".join(chunk.text for chunk in children)) == squeeze(text)
    assert sum(chunk.tokens for chunk in children) / len(children) > 140
    assert sum(read) < 2.5 * len(text)


def test_a_window_too_small_for_one_character_is_an_error() -> None:
    with pytest.raises(DocumentError, match="over the limit"):
        cut(paragraph("退款"), count=utf8, window=2)


@pytest.mark.parametrize("found", [[], [paragraph("* * *"), paragraph("———")]])
def test_a_document_with_no_words_is_refused(found: list[Block]) -> None:
    with pytest.raises(DocumentError, match="no words") as error:
        cut(*found)
    assert error.value.stage == "chunk"


def test_an_ornament_is_not_embedded() -> None:
    chunks = cut(paragraph("One.", 1), paragraph("* * *", 2), paragraph("Two.", 3), strategy="page")
    pairs = [(child.text, chunks.parents[child.parent]) for child in chunks.children]
    assert pairs == [("One.", "One."), ("Two.", "Two.")]


def test_each_strategy_has_its_own_borders() -> None:
    found = [heading("A", page=1), paragraph("One.", 1), heading("B", page=1), paragraph("Two.", 1)]
    found += [paragraph(prose(30), 2)]
    chunks = {strategy: cut(*found, strategy=strategy) for strategy in STRATEGIES}
    sections, page = ["## A\n\nOne.", "## B\n\nTwo."], "## A\n\nOne.\n\n## B\n\nTwo."
    assert [child.text for child in chunks["structure"].children[:2]] == sections
    assert chunks["page"].parents == (page, prose(30))
    assert chunks["page"].children[0].text == chunks["recursive"].children[0].text == page
    assert len(chunks["parent-child"].parents) < len(chunks["parent-child"].children)
    for strategy in ("structure", "recursive"):
        assert chunks[strategy].parents == tuple(child.text for child in chunks[strategy].children)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("columns", [3, 30, 400])
def test_every_cell_is_under_the_name_of_its_column(strategy: str, columns: int) -> None:
    grid = [[f"name{n}" for n in range(columns)], ["---"] * columns]
    grid += [[f"r{row}c{n}" for n in range(columns)] for row in range(25)]
    block = Block(kind="table", text="\n".join(f"| {' | '.join(row)} |" for row in grid))
    cells = []
    for chunk in cut(block, strategy=strategy).children:
        for piece in chunk.text.split("\n\n"):
            names, *rows = (re.findall(r"\w+", line) for line in piece.split("\n"))
            assert all(name.startswith("name") for name in names)
            for row in rows[1:]:
                assert [f"name{cell.partition('c')[2]}" for cell in row] == names
                cells += row
    assert list(dict.fromkeys(cells)) == [cell for row in grid[2:] for cell in row]


def test_recursive_repeats_nothing_after_runs_of_spaces() -> None:
    text = "  ".join(f"word{n}" for n in range(2000))
    chunks = chunk_document(
        Document(blocks=(paragraph(text),)), ChunkingSettings(strategy="recursive"), words, 512
    )
    assert " ".join(child.text for child in chunks.children).split() == text.split()
