"""The BM25 analyser, scored as Qdrant scores it."""

import math
import unicodedata
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragline.pipeline.embed.bm25 import (
    AVERAGE_LENGTH,
    K1,
    B,
    document_vector,
    identifier_vector,
    query_vector,
    terms,
)


def search(query: str, *texts: str) -> list[str]:
    vectors = {text: document_vector(text, AVERAGE_LENGTH) for text in texts}
    scores = dict.fromkeys(texts, 0.0)
    for index, weight in query_vector(query).items():
        holders = [text for text in texts if index in vectors[text]]
        idf = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for text in holders:
            scores[text] += weight * idf * vectors[text][index]
    return sorted((text for text in texts if scores[text]), key=lambda text: -scores[text])


def test_english_is_stemmed() -> None:
    assert terms("What are Refunded policies?") == terms("refund policy") == ["refund", "polici"]


def test_vietnamese_is_found_without_accents_and_exact_accents_rank_first() -> None:
    leave, other = unicodedata.normalize("NFD", "Quy định nghỉ phép"), "Quy định nghi phép"
    assert search("nghỉ phép", other, leave, "Bảng lương") == [leave, other]
    assert search("nghi phep", "Bảng lương", leave) == [leave]
    assert search("dinh", "Bảng lương", leave) == [leave]
    assert search("the", "Bảng lương", "Thẻ") == ["Thẻ"]


def test_syllable_pairs_rank_the_word_above_its_syllables() -> None:
    assert search("hoc sinh", "sinh học", "học, sinh", "học sinh")[0] == "học sinh"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("hoà bình", "hòa bình"),
        ("THUỶ", "thủy"),
        ("Ðiều", "điều"),
        ("Ｅ１０２７", "E1027"),
        ("re\xadfund", "refund"),
    ],
)
def test_spellings_of_one_word_agree(one: str, other: str) -> None:
    assert terms(one) == terms(other) != []


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("员工退款申请流程", "退款"),
        ("员工退款申请流程", "款"),
        ("返金のリクエストを送る", "リクエスト"),
        ("환불을 신청합니다", "환불"),
        ("ขั้นตอนการขอคืนเงิน", "คืนเงิน"),
        ("错误E1027表示超时", "e1027"),
        ("छुट्टी की नीति", "नीति"),
        ("Written in JavaScript", "javascript"),
        ("call validateJwtExpiry()", "jwt"),
    ],
)
def test_found(text: str, query: str) -> None:
    assert search(query, "年假规定", "नाता", text) == [text]


@pytest.mark.parametrize(
    ("code", "holder", "near_miss"),
    [
        ("E1027", "It fails with `E1027`.", "E 1027 or E1028"),
        ("ABX-4421", "See orders/ABX-4421-draft.pdf", "ABX-4422 and ABY-4421"),
        ("validate_jwt_expiry", "Call auth.validate_jwt_expiry(token)", "Validate the JWT expiry"),
        ("validate_jwt_expiry", r"Call validate\_jwt\_expiry", "validate_jwt and expiry"),
        ("maxRetries", "Set maxRetries: 3", "max retries"),
    ],
)
def test_an_identifier_finds_only_its_holder(code: str, holder: str, near_miss: str) -> None:
    assert search(code, near_miss, holder) == [holder, near_miss]
    (index,) = identifier_vector(f"what does {code} mean?")
    assert index in document_vector(holder, AVERAGE_LENGTH)
    assert index not in document_vector(near_miss, AVERAGE_LENGTH)


def test_plain_words_and_numbers_are_not_identifiers() -> None:
    assert identifier_vector("A well-known 30-day PDFs rule, 2024-01-05, 3.14, 2nd, 1990s, nghỉ 退款") == {}


def test_a_name_is_an_identifier_only_in_a_short_query() -> None:
    assert identifier_vector("what is SHP-2?") and identifier_vector("TypeScript client")
    assert not identifier_vector("Mice that lack SHP-2 are studied in TypeScript these days")
    for code in ["E1027", "max_retries", "maxRetries", "NullPointerException", "3fa9c1e"]:
        assert identifier_vector(f"What should I do when the log shows {code} twice?")


def test_weights_are_bm25_under_a_fixed_hash() -> None:
    damping = K1 * (1 - B + B * 3 / 10)
    assert document_vector("refund refund travel", 10) == pytest.approx(
        {zlib.crc32(b"refund"): 2 * (K1 + 1) / (2 + damping), zlib.crc32(b"travel"): (K1 + 1) / (1 + damping)}
    )


def test_colliding_terms_are_summed(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(zlib, "crc32", len)
    assert document_vector("refund travel", 2) == document_vector("refund refund", 2)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=["Cs"])) | st.text("aB_-./:1 ế\u0301退"))
def test_any_text_gives_a_valid_vector_in_either_normal_form(text: str) -> None:
    vector = document_vector(text, AVERAGE_LENGTH)
    assert all(0 <= index < 2**32 and 0 < weight < K1 + 1 for index, weight in vector.items())
    assert identifier_vector(text).keys() <= vector.keys() == query_vector(text).keys()
    assert terms(unicodedata.normalize("NFD", text)) == terms(text)
