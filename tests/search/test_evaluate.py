"""The metrics on hand-worked cases, golden files as people save them, and the command."""

import json
import unicodedata

import pytest

from ragline.pipeline.evaluate import average, load_golden, measure
from ragline.schemas.errors import RaglineError
from ragline.schemas.evaluation import Relevant
from ragline.schemas.search import Hit
from tests.kit import ROOT, SAMPLE, Home

LINE = '{"query": "nghỉ phép", "id": 7, "relevant": [{"doc": "hr/phép.md", "grade": 1}]}'


def hit(path, text="", page=None, source="docs"):
    return Hit.model_construct(source=source, path=path, page=page, text=text)


def scores(labels, hits, top_k=10):
    return measure([Relevant(**label) for label in labels], hits, top_k)


def golden(home, *lines):
    file = home.root / "golden.jsonl"
    file.write_text("\n".join(map(json.dumps, lines)))
    return file


@pytest.mark.parametrize(
    ("wanted", "found", "top_k", "expected"),
    [
        ("a", "a", 10, (1, 1, 1)),
        ("a", "", 10, (0, 0, 0)),
        ("aa", "xxxaa", 10, (1, 1 / 2, 0.6309)),  # The second document: 1 / log2(3).
        ("abc", "xayb", 10, (2 / 3, 1 / 2, 0.4982)),  # (.6309 + .4307) / (1 + .6309 + .5)
        ("abc", "abc", 2, (2 / 3, 1, 1)),
        ("a", "xya", 2, (0, 0, 0)),
        ("a", "xxa", 2, (0, 1 / 2, 0.6309)),  # Not among two hits, but among two documents.
    ],
)
def test_ranks_are_over_documents(wanted, found, top_k, expected):
    got = scores([{"doc": doc} for doc in wanted], [hit(path) for path in found], top_k)
    assert (got.recall, got.mrr, got.ndcg) == pytest.approx(expected, abs=1e-4)
    assert got.evidence_recall is None


def test_pages_and_sources_count_where_they_are_labelled():
    hits = [hit("a", page=1), hit("a", page=1), hit("a", page=2, source="other"), hit("a", page=2)]
    got = scores([{"doc": "a", "page": 2, "source": "docs"}, {"doc": "a", "page": 9}], hits)
    assert (got.recall, got.mrr, got.ndcg) == pytest.approx((1 / 2, 1 / 3, 0.5 / 1.6309), abs=1e-4)
    assert scores([{"doc": "a"}], hits).ndcg == 1
    assert scores([{"doc": "a"}, {"doc": "a", "page": 1}], hits).ndcg == 1


@pytest.mark.parametrize(
    ("excerpt", "hits", "expected"),
    [
        ("one two three four five", [hit("a", "**One**, two\nthree four. six")], 2 / 3),
        ("one two three", [hit("b", "one two three")], 0),
        ("one two three four", [hit("b", "x" * 3987), hit("a", "one two three four")], 1 / 2),
        ("one two three", [hit("b", "x" * 4001), hit("a", "one two three four")], 0),
        (unicodedata.normalize("NFD", "Nghỉ phép"), [hit("a", "xin nghỉ phép năm")], 1),
        ("退款申请", [hit("a", "员工退款申请流程")], 1),
    ],
)
def test_evidence_is_trigrams_of_the_right_document_within_the_budget(excerpt, hits, expected):
    assert scores([{"doc": "a", "text": excerpt}], hits).evidence_recall == pytest.approx(expected)


def test_evidence_is_averaged_over_the_queries_that_have_an_excerpt():
    got = average([scores([{"doc": "a", "text": "x"}], [hit("a", "x")]), scores([{"doc": "a"}], [])])
    assert dict(got) == {"recall": 0.5, "mrr": 0.5, "ndcg": 0.5, "evidence_recall": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "plain").write_text(f"{LINE}\n{LINE}", "utf-8")
    text = f"\r\n{LINE.replace('hr/', './hr/')}\r\n \r\n" + LINE.replace("hr/", r".\\hr\\")
    (tmp_path / "saved").write_bytes(unicodedata.normalize("NFD", text).encode(encoding))
    assert load_golden(tmp_path / "saved") == load_golden(tmp_path / "plain")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"query": ', "Invalid JSON"),
        (b"[]", "object"),
        (b'{"query": " ", "relevant": [{"doc": "a"}]}', "query"),
        (b'{"query": "a", "relevant": []}', "relevant"),
        (b'{"query": "a", "relevant": [{"doc": "a", "page": 0}]}', "relevant.0.page"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "golden").write_bytes(LINE.encode() + b"\n\n" + line)
    with pytest.raises(RaglineError, match=f"line 3: .*{cause}"):
        load_golden(tmp_path / "golden")


def test_another_encoding_is_refused(tmp_path):
    (tmp_path / "golden").write_text(LINE, "utf-16")
    with pytest.raises(RaglineError, match="Save it as UTF-8"):
        load_golden(tmp_path / "golden")


def test_labels_that_cannot_be_found_are_reported(home):
    home.write("pay.md", "Salary bands.")
    home.write("pay.md.meta.json", {"acl": ["hr"]})
    home.sync()
    pay = {"query": "salary", "relevant": [{"doc": "pay.md"}]}
    file = golden(home, pay, pay | {"principals": ["hr"]}, {"query": "x", "relevant": [{"doc": "gone.md"}]})
    (live,) = home.json("eval", file)["generations"]
    assert [it["recall"] for it in live["by_query"]] == [0, 1, 0]
    assert (live["not_indexed"], live["not_readable"]) == (["gone.md"], ["pay.md"])
    assert "gone.md" in home.run("eval", file).stdout
    assert "no generation 9" in home.run("eval", file, "--generation", 9, status=2).stderr
    assert "no queries" in home.run("eval", golden(home), status=2).stderr
    assert "Cannot read" in home.run("eval", "absent.jsonl", status=2).stderr


def test_generations_are_compared_with_the_first(home):
    home.write("a.md", "Apples are red.")
    home.sync()
    home.run("rebuild")
    home.write("b.md", "Bananas are yellow.")
    home.sync()
    file = golden(home, *({"query": q, "relevant": [{"doc": f"{q[0]}.md"}]} for q in ("apples", "bananas")))
    both = ("eval", file, "--generation", 2, "--generation", 1)
    new, old = home.json(*both)["generations"]
    assert (new["recall"], new["worse"], old["recall"], old["stale_documents"]) == (1, [], 0.5, 1)
    assert [it["query"] for it in old["worse"]] == ["bananas"]
    assert "bananas  (recall 1.000 -> 0.000" in home.run(*both).stdout


def test_the_real_model_answers_the_samples_golden_set(tmp_path):
    home = Home(tmp_path / "home", docs=SAMPLE)
    home.sync()
    (live,) = home.json("eval", ROOT / "data" / "sample-golden.jsonl")["generations"]
    assert live["not_indexed"] == live["not_readable"] == []
    assert min(live["recall"], live["evidence_recall"]) >= 0.9
    assert min(live["mrr"], live["ndcg"]) >= 0.8
