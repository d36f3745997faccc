import json
import math
import unicodedata

import pytest
from rank_bm25 import BM25Okapi

from ragline.pipeline.embed import bm25
from tests.kit import prose


def test_a_hit_has_its_parent_and_a_citation(home):
    home.write("hr/leave.md", f"# Leave\n\n## Sick days\n\n{prose(1, 8)}\n\nBring a doctor's note.")
    home.sync()
    hit = home.hits("doctor", "--mode", "bm25")[0]
    assert (hit["title"], hit["section"][-1], hit["page"]) == ("Leave", "Sick days", None)
    assert hit["text"] in hit["parent_text"] and len(hit["parent_text"]) > len(hit["text"])
    assert hit["citation"].startswith("docs/hr/leave.md") and hit["citation"].endswith("Sick days")


def test_bm25_scores_agree_with_rank_bm25_after_deletions(home):
    for n in range(60):
        home.write(f"{n}.txt", prose(n, 1 + n % 3))
    home.sync()
    for n in range(25):
        (home.docs / f"{n}.txt").unlink()
    home.sync()

    points = home.points()
    oracle = BM25Okapi(
        [bm25.terms(f"{point.payload['path'][:-4]}\n{point.payload['text']}") for point in points],
        k1=bm25.K1,
        b=bm25.B,
    )
    oracle.avgdl = bm25.AVERAGE_LENGTH
    for term in oracle.idf:
        holders = sum(term in frequencies for frequencies in oracle.doc_freqs)
        oracle.idf[term] = math.log(1 + (len(points) - holders + 0.5) / (holders + 0.5))
    for query in ["balo kemi", "tura dotu dotu vimi", prose(30, 1)[:60]]:
        expected = zip(points, oracle.get_scores(set(bm25.terms(query))), strict=True)
        scores = {hit["chunk_id"]: hit["score"] for hit in home.hits(query, "--mode", "bm25", "--top-k", 100)}
        assert scores and scores == pytest.approx({it.id: score for it, score in expected if score}, rel=1e-4)


def test_vietnamese_is_found_in_any_form_and_exact_accents_rank_first(home):
    home.write("a.txt", unicodedata.normalize("NFD", "Quy định nghỉ phép năm"))
    home.write("b.txt", "Quy định nghi phép năm")
    home.write("c.txt", "员工退款申请流程")
    home.sync()
    assert home.hits("nghỉ phép", "--mode", "bm25")[0]["path"] == "a.txt"
    assert home.found("nghi phep") == ["a.txt", "b.txt"]
    assert home.found("退款") == ["c.txt"]


@pytest.mark.parametrize(
    ("code", "decoy"),
    [("E1027", "E 1027 E1072"), ("ABX-4421", "ABX 4421"), ("validate_jwt_expiry", "validate jwt expiry")],
)
def test_the_chunk_that_holds_an_identifier_ranks_first(home, code, decoy):
    home.write("holder.txt", f"{prose(1, 1)} See {code}.")
    for n in range(8):
        home.write(f"{n}.txt", f"what does {decoy} mean {n}")
    home.sync()
    for query in [code, f"what does {code} mean", f"what does it mean if I am shown {code} at 7"]:
        assert home.hits(query)[0]["path"] == "holder.txt"


def test_filters(home):
    home.configure('[[sources.docs.rules]]\nglob = "hr/**"\nmetadata = { category = "hr" }')
    home.write("hr/old/a.md", "---\nyear: 2024\ntags: [x, y]\nsource: elsewhere\n---\nwords")
    home.write("b.md", "words")
    home.write("b.md.meta.json", {"metadata": {'odd."key': "a=b", "year": 2025}})
    home.sync()
    for wanted in ["category=hr", "year=2024", "tags=y", "folder=hr", "folder=./hr/old/", "path=hr/old/a.md"]:
        assert home.found("words", "--filter", wanted) == ["hr/old/a.md"]
    assert home.found("words", "--filter", 'odd."key=a=b') == ["b.md"]
    assert len(home.found("words", "--filter", "year=2024", "--filter", "year=2025")) == 2
    assert home.found("words", "--filter", "year=2025", "--filter", "category=hr") == []
    assert home.found("words", "--filter", "source=elsewhere") == []
    assert len(home.found("words", "--filter", "folder=/")) == 2
    assert "!=" in home.run("search", "x", "--filter", "folder!=hr", status=2).stderr


def test_the_name_of_a_file_is_found_but_not_embedded(home, model):
    home.write("quarterly-budget.txt", "numbers")
    home.sync()
    assert home.found("budget") == ["quarterly-budget.txt"] and model.embedded == ["numbers"]


def test_queries_from_stdin_give_one_object_a_line(home):
    home.write("a.md", "words")
    home.sync()
    lines = home.run("search", "-", "--json", input="words\r\n\n?!\n").stdout.splitlines()
    assert [json.loads(line)["query"] for line in lines] == ["words", "", "?!"]


def test_a_name_cannot_steer_the_terminal(home):
    home.write("\x1b]0;x\x07[bold]\na.md", "words")
    home.sync()
    assert "\\x1b]0;x\\x07[bold]\\na.md" in home.run("search", "words").stdout


def test_filters_on_what_a_document_states(home):
    home.write(
        "a.md", "---\nauthor: Finance\ndate: 2024-12-31\n---\n# Budget\n\nThese words are about money."
    )
    home.write("b.md", "---\ndate: 2025-01-01\nlang: vi\n---\nwords")
    home.sync()
    for wanted in [
        "author=Finance",
        "title=Budget",
        "created=2024",
        "created=2024-12",
        "created<=2024-12-31",
    ]:
        assert home.found("words", "--filter", wanted) == ["a.md"]
    for wanted in ["language=vi", "created>=2025", "created=2025-01-01"]:
        assert home.found("words", "--filter", wanted) == ["b.md"]
    assert len(home.found("words", "--filter", "indexed>=2020")) == 2
    assert "2025-03" in home.run("search", "x", "--filter", "created=1/2/2024", status=2).stderr
