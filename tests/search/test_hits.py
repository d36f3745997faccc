"""What becomes a hit: parents, equal texts, phrasings, budgets and reranking."""

import pytest

from ragline.pipeline.search.hits import matches
from ragline.pipeline.search.passage import read_passage
from ragline.pipeline.search.ranking import fuse
from ragline.pipeline.store import Found
from ragline.schemas.access import Reader
from ragline.schemas.search import PassageRequest
from tests.kit import prose
from tests.parse.pdf_kit import pdf

NOTICE = "Visitors wear a badge at all times."


def words(hits):
    return sum(len(hit["parent_text"].split()) for hit in hits)


@pytest.mark.parametrize("mode", ["hybrid", "dense", "bm25"])
def test_a_parent_is_returned_once_with_all_that_matched(home, mode):
    home.write(
        "a.md", f"# A\n\n## One\n\nZebra stripes.\n\n## Two\n\nLions.\n\n## 3\n\nZebra herds.\n\n{prose(1)}"
    )
    home.write("b.md", f"A zebra. {prose(2, 1)}")
    home.sync()
    first, second = home.hits("zebra", "--mode", mode)
    hit = first if first["path"] == "a.md" else second
    assert {first["path"], second["path"]} == {"a.md", "b.md"}
    assert "Zebra stripes." in hit["text"] and "Zebra herds." in hit["text"]
    assert hit["text"] in hit["parent_text"]


@pytest.mark.parametrize("mode", ["hybrid", "dense", "bm25"])
def test_equal_texts_are_one_hit_that_names_the_places_that_the_reader_may_see(home, mode):
    home.configure('[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["hr"]')
    for path in ["a.md", "b/a.md", "hr/a.md"]:
        home.write(path, NOTICE)
    home.write("other.md", "A badge opens the door.")
    home.sync()

    def places(*arguments):
        hits = home.hits("visitors badge", "--mode", mode, *arguments)
        return [sorted(it["path"] for it in [hit, *hit["also_in"]]) for hit in hits]

    assert places() == [["a.md", "b/a.md"], ["other.md"]]
    assert places("--principal", "hr")[0] == ["a.md", "b/a.md", "hr/a.md"]
    assert places("--filter", "folder=b") == [["b/a.md"]]
    assert "also in docs/" in home.run("search", "visitors").stdout


def test_a_copy_is_named_even_where_it_does_not_match(home):
    home.write("a.md", f"# Zebra\n\n{prose(1, 5)}\n\n{prose(3, 5)}\n\n## Rules\n\n{NOTICE}")
    home.write("b.md", f"# Lion\n\n{prose(2, 5)}\n\n## Rules\n\n{NOTICE}")
    home.write("rules.md", NOTICE)
    home.write("zebra.md", NOTICE)
    home.sync()
    [hit] = [it for it in home.hits("zebra", "--mode", "bm25", "--top-k", 9) if it["path"] == "zebra.md"]
    assert [it["path"] for it in hit["also_in"]] == ["rules.md"]


def test_many_copies_do_not_crowd_out_other_hits(home):
    for n in range(130):
        home.write(f"{n}.txt", NOTICE)
    home.write("other.txt", f"{prose(1, 1)} Return the badge.")
    home.sync()
    first, second = home.hits("visitors badge")
    assert (first["text"], len(first["also_in"]), second["path"]) == (NOTICE, 100, "other.txt")


def test_phrasings_are_fused(home):
    for name, text in {
        "a": "vacation days",
        "b": "nghỉ phép",
        "both": "vacation nghỉ phép",
        "c": "x",
    }.items():
        home.write(f"{name}.txt", text)
    home.sync()
    assert home.found("vacation") == ["a.txt", "both.txt"]
    assert home.found("vacation", "--phrasing", "nghi phep") == ["a.txt", "b.txt", "both.txt"]
    assert "one QUERY" in home.run("search", "-", "--phrasing", "x", status=2).stderr
    assert "at most 8" in home.run("search", "x", *["--phrasing", "y"] * 9, status=2).stderr


def test_an_excluded_hit_takes_its_parent_and_its_copies_with_it(home):
    for path in ["a.md", "copy.md"]:
        home.write(path, "# A\n\n## 1\n\nZebra stripes.\n\n## 2\n\nLion manes.")
    home.write("b.md", "A lion sleeps.")
    home.sync()
    [hit] = home.hits("zebra", "--mode", "bm25")
    assert home.found("lion", "--exclude", hit["chunk_id"], "--exclude", "no id") == ["b.md"]


def test_the_id_of_a_closed_chunk_excludes_nothing(home):
    home.configure('[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["hr"]')
    home.write("hr/a.md", NOTICE)
    home.write("a.md", NOTICE)
    home.sync()
    [closed] = home.hits("badge", "--principal", "hr", "--filter", "folder=hr")
    assert home.found("badge", "--exclude", closed["chunk_id"]) == ["a.md"]


def test_a_budget_keeps_what_matched_before_it_widens_to_parents(home):
    for n in range(3):
        home.write(f"{n}.md", f"# Doc\n\n## 1\n\n{prose(n, 3)}\n\n## 2\n\nThe zebra number {n} is here.")
    home.sync()

    def within(budget):
        hits = home.hits("zebra", "--mode", "bm25", "--max-tokens", budget)
        assert words(hits) <= budget
        return hits

    whole = home.hits("zebra", "--mode", "bm25")
    assert within(words(whole)) == whole
    assert [it["parent_text"] for it in within(30)] == [it["text"] for it in whole]
    assert [it["parent_text"] == it["text"] for it in within(words(whole[:1]) + 20)] == [False, True, True]
    assert len(within(17)) == 2
    [cut] = within(5)
    assert cut["text"].endswith(" …") and whole[0]["text"].startswith(cut["text"][:-2])


def test_pieces_of_a_table_join_under_one_header_and_a_budget_keeps_the_best(home):
    rows = [f"| E{1000 + n} | the printer has fault number {n} |" for n in range(90)]
    home.write("a.md", "\n".join(["| Code | Meaning |", "|---|---|", *rows]))
    home.sync()
    [hit] = home.hits("E1080")
    assert hit["text"].count("Meaning") == 1 and "E1000" in hit["text"] and "E1080" in hit["text"]
    [hit] = home.hits("E1080", "--max-tokens", 320)
    assert "E1080" in hit["text"] and "Meaning" in hit["text"] and "E1000" not in hit["text"]


def test_a_chunk_that_joined_one_hit_still_finds_its_other_document(home):
    for name in ["zebra", "lion"]:
        home.write(f"{name}.md", f"# Care\n\n## 1\n\nFeed the {name}, {name}.\n\n## 2\n\n{NOTICE}")
    home.sync()
    assert home.found("zebra badge") == ["lion.md", "zebra.md"]


def test_a_chunk_whose_text_its_parent_repeats_joins_where_it_stands(home):
    rules = f"### Rules\n\n{NOTICE}"
    zebras = f"## Zebras\n\nStripes.\n\n{rules}"
    for path in ["a.md", "copy.md"]:
        home.write(path, f"# Zoo\n\n## Lions\n\nManes.\n\n{rules}\n\n## Parking\n\nCars.\n\n{zebras}")
    home.sync()
    [hit] = home.hits("zebras", "--mode", "bm25")
    assert hit["text"] == zebras


def test_a_stretch_does_not_start_at_an_earlier_equal_text():
    texts = [f"Rules. {NOTICE}", "Parking.", NOTICE, "Zebras.", NOTICE]
    parent = "\n\n".join(texts)
    ranking = [Found(str(at), 1, {"text": texts[at], "parent_text": parent, "position": at}) for at in (3, 2)]
    assert [it.text for it in matches(ranking, 5)] == [f"{NOTICE}\n\nZebras."]


def test_a_passage_starts_at_its_chunk_and_not_at_an_earlier_equal_text(home):
    steps = [f"{NOTICE} {prose(1, 1)}", prose(2, 1)] * 3
    home.configure("[chunking]\nchild_tokens = 32")
    home.write("a.txt", "\n\n".join(steps))
    home.sync()
    last = home.points()[-1]
    assert last.payload["parent_text"].count(last.payload["text"]) > 1
    with home.open() as kb:
        passage = read_passage(kb, PassageRequest(chunk_id=last.id, max_tokens=100), Reader())
    assert (passage.text, passage.next_offset) == (last.payload["text"], None)


def test_a_chunk_beside_a_good_one_rises():
    def found(id, parent, position):
        return Found(id, -len(id), {"parent_id": parent, "position": position})

    ranking = [found("a", "p", 4), found("bb", "q", 5), found("ccc", "r", 5), found("dddd", "p", 5)]
    assert [it.id for it in fuse([ranking, ranking], [])] == ["a", "bb", "dddd", "ccc"]


def test_the_real_cross_encoder_finds_the_answer_across_languages(home):
    home.write("answer.txt", "Nhân viên được nghỉ phép 12 ngày mỗi năm.")
    for n in range(4):
        home.write(
            f"{n}.txt", f"How many days of rain did the town get in year {n}? The staff did not count."
        )
    home.write("code.txt", "Printers report E1027.")
    home.sync()
    query = "How many days of leave do the staff get each year?"
    assert home.hits(query)[0]["path"] != "answer.txt"
    hits = home.hits(query, "--rerank")
    assert hits[0]["path"] == "answer.txt" and 0 < hits[-1]["score"] < hits[0]["score"] < 1
    assert home.hits(f"{query} E1027", "--rerank")[0]["path"] == "code.txt"


def test_a_model_that_is_no_cross_encoder_is_refused(home):
    home.configure('[search]\nrerank_model = "sentence-transformers/all-MiniLM-L6-v2"')
    home.write("a.md", "words")
    home.sync()
    assert "not a cross-encoder" in home.run("search", "words", "--rerank", status=2).stderr


def test_a_hit_that_spans_pages_cites_them_all(home):
    home.write("a.pdf", pdf("Zebras have stripes.", "Zebras live in herds."))
    home.sync()
    [hit] = home.hits("zebras")
    assert "stripes" in hit["text"] and "herds" in hit["text"] and hit["citation"] == "docs/a.pdf, pages 1-2"
