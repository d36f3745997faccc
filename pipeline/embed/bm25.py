"""BM25 as sparse vectors. One analyser serves documents and queries, and never guesses a language.

A document's vector holds BM25's term-frequency weights; Qdrant multiplies them by the IDF.
"""

import re
import threading
import unicodedata
import zlib
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

import Stemmer

# Part of the recipe: raise it with any change to the terms, their hashes or their weights.
VERSION: int = 2
K1 = 0.9
B = 0.4
PAIR_WEIGHT = 0.5  # The weight of a pair of syllables in a query. Each syllable also counts alone.
# The number of terms in a child chunk of at most 300 tokens: about 130 in English and 450 in Vietnamese.
AVERAGE_LENGTH: float = 200.0

# Scripts with no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han. Hangul is here too,
# because Korean joins particles to its words.
_UNSPACED = (
    "\u0e01-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
# `\w` leaves out combining marks, and Hebrew, Arabic and Indic words are full of them.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TONES = "\u0300\u0301\u0303\u0309\u0323"
_SYLLABLE = re.compile(  # A Vietnamese syllable, without its accents.
    r"(?:ngh?|[cgknpt]h|tr|qu|gi|[bcdghklmnprstvx])?"
    r"(?:uye|uya|uo|ie|ye|oa|oe|ua|ue|uy|ia|oo|[aeiouy])(?:ch|ng|nh|[cmnptiouy])?"
)
# Question words are rare in documents, so their IDF would be high. English words that also spell a
# Vietnamese syllable (an, the, to) are kept, and left to the IDF.
_STOP_LIST = """and are as but by for if into is of or such that their there these they this was will with s
    what which who whom how when where why does did gì nào đâu"""
_STOP_WORDS = frozenset(_STOP_LIST.split())
# Invisible characters, typographic hyphens, and the Icelandic Ð that often stands in for Đ.
_LOOKALIKES = str.maketrans("\u2010\u2011\u2012Ð", "---Đ", "\xad\u200b\u200c\u200d\u2060\ufeff")
_LONGEST_TERM = 128

_JOINER = re.compile(r"[-./:]+")
_BORDER = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
# snake_case, __dunder__, camelCase, HTTPServer
_NAME = re.compile(r"[^\W_]_+[^\W_]|^__[a-z]+__$|[a-z][A-Z]|[A-Z]{2}[a-z]{3}")
_SERIAL_OR_SYMBOL = re.compile(r"\d{3}|_|\b[a-z]{2,}[A-Z][a-z]|(?:[A-Z][a-z]+){3}|\d[a-f]+\d")
_SHORT_QUERY = 4
_NUMBERED = re.compile(r"\b[A-Za-z]+-\d+\b")
# mid-1990s, 19th-century, 30-day
_WORDY_NUMBER = re.compile(r"(?:[^\W\d_]+-)?\d+(?:st|nd|rd|th|s)(?:-[a-z]+)*|\d+(?:-[a-z]{3,})+")

_local = threading.local()


class _Word(NamedTuple):
    terms: tuple[str, ...] = ()
    # If the word could be a Vietnamese syllable, these are its spellings without accents and with them.
    plain: str = ""
    accented: str = ""
    identifier: str = ""


_BREAK = _Word()


def terms(text: str) -> list[str]:
    """The text's terms, with repeats."""
    found: list[str] = []
    plain = accented = ""
    for token in text.split():
        for word in _cached_words(token) if len(token) <= 64 else _words(token):
            found += word.terms
            if plain and word.plain:
                found.append(f"{plain} {word.plain}")
                if accented != plain or word.accented != word.plain:
                    found.append(f"{accented} {word.accented}")
            _, plain, accented, _ = word
    return found


def document_vector(text: str, average_length: float) -> dict[int, float]:
    found = terms(text)
    damping = K1 * (1 - B + B * len(found) / average_length)
    return {index: n * (K1 + 1) / (n + damping) for index, n in _counts(found).items()}


def query_vector(text: str) -> dict[int, float]:
    """The weights of a query's terms. A word that the query repeats counts once."""
    return {zlib.crc32(term.encode()): PAIR_WEIGHT if " " in term else 1.0 for term in terms(text)}


def identifier_vector(text: str) -> dict[int, float]:
    """The identifiers that a query is about, such as E1027, ABX-4421 or validate_jwt_expiry.

    A name such as TypeScript or SHP-2 counts only in a short query, because a sentence is about more.
    """
    tokens = text.split()
    meant = tokens if len(tokens) <= _SHORT_QUERY else filter(_SERIAL_OR_SYMBOL.search, tokens)
    found = [word.identifier for token in meant for word in _words(token) if word.identifier]
    return dict.fromkeys(_counts(found), 1.0)


def fingerprint(text: str) -> dict[int, float]:
    """One term that stands for the whole text, by which the index finds a chunk's copies. No query has it."""
    return {zlib.crc32(f"\0{text}".encode()): 1.0}


def _counts(found: list[str]) -> Counter[int]:
    """Counts the terms by their hashes. Terms whose hashes collide are counted as one."""
    return Counter(map(zlib.crc32, map(str.encode, found)))


@cache
def _pieces() -> re.Pattern[str]:
    word = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+"
    return re.compile(rf"([{_UNSPACED}]+)|({word}(?:[-./:]{word}|::{word})*)|.")


def _words(token: str) -> tuple[_Word, ...]:
    """Splits a token into words. Punctuation gives an empty word, so that no pair of syllables spans it."""
    if token.isascii():
        if token.isalpha() and token[1:].islower():
            return (_simple(token),)
    else:
        token = unicodedata.normalize("NFKC", token).translate(_LOOKALIKES)
    words = []
    for unspaced, word in _pieces().findall(token.replace("\\_", "_")):
        if unspaced:
            # Most Han characters are words by themselves; a letter of the other scripts is not.
            singles = [c for c in unspaced if c >= "\u3400" or len(unspaced) == 1]
            words.append(_Word((*singles, *map(str.__add__, unspaced, unspaced[1:]))))
        elif not word:
            words.append(_BREAK)
        else:
            words.append(_simple(word) if word.isalpha() and not _is_code(word) else _compound(word))
    return tuple(words)


_cached_words = lru_cache(maxsize=1 << 16)(_words)


def _simple(word: str) -> _Word:
    return _folded(word.casefold()[:_LONGEST_TERM])


@lru_cache(maxsize=1 << 15)
def _folded(word: str) -> _Word:
    plain = accented = word
    if not word.isascii():
        letters = unicodedata.normalize("NFD", word)
        plain = re.sub("[\u0300-\u036f]", "", letters).replace("đ", "d")
        # The tone goes last, so that hoà and hòa are one spelling.
        accented = "".join(sorted(letters, key=_TONES.__contains__))
    found: tuple[str, ...] = () if word in _STOP_WORDS or not plain else (_stem(plain),)
    if found and accented != plain:
        found += (accented,)
    return _Word(found, plain, accented) if _SYLLABLE.fullmatch(plain) else _Word(found)


def _compound(word: str) -> _Word:
    """Analyses a word such as `orders/ABX-4421`.

    Its terms are its parts, any codes within it, and the whole word if that is a code or a number.
    """
    names = _JOINER.split(word)
    parts = [part for name in names for part in _BORDER.split(name) if part]
    found = [term for part in parts for term in _simple(part).terms]
    if word.isalpha():
        found += _simple(word).terms  # so that javascript finds JavaScript
    if not _is_code(word):
        number = len(names) > 1 and word[0].isdigit() and word[-1].isdigit()
        return _Word((*found, word[:_LONGEST_TERM]) if number else tuple(found))
    inner = [*re.split("[./:]+", word), *names, *_NUMBERED.findall(word)] if len(names) > 1 else []
    # A code is not stemmed, so it is marked, or it could be taken for another word's stem.
    codes = [f"={code.strip('_').casefold()[:_LONGEST_TERM]}" for code in (word, *filter(_is_code, inner))]
    return _Word((*found, *dict.fromkeys(codes)), identifier=codes[0])


def _is_code(word: str) -> bool:
    if _NAME.search(word):
        return True
    return any(map(str.isdigit, word)) and any(map(str.isalpha, word)) and not _WORDY_NUMBER.fullmatch(word)


def _stem(word: str) -> str:
    # A stemmer may not be shared between threads.
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 0)
    return str(_local.stemmer.stemWord(word))
