"""Parses source code into a section for each function and class, found by keywords and indentation."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ragline.pipeline.parse.blocks import Parsed, code_block
from ragline.pipeline.parse.formats import LANGUAGES
from ragline.pipeline.parse.text.plain import read_text
from ragline.pipeline.parse.text.secrets import Redactor
from ragline.schemas.document import Block

_HASH_COMMENTS = {"bash", "elixir", "julia", "perl", "powershell", "python", "r", "ruby"}
_NO_FUNCTION_KEYWORD = {"c", "cpp", "csharp", "dart", "groovy", "java", "js", "ts"}
_STRINGS = r"(?<!\\)(?:(\"{3}|'{3})[\s\S]*?\1|([\"'])(?:\\.|(?!\2)[^\\\n])*\2)"
_MODIFIERS = (
    r"(?:(?:export|default|declare|public|private|protected|internal|static|final|abstract|sealed|partial"
    r"|async|pub(?:\(\w+\))?|unsafe|const|extern|open|override|data|case|inline|suspend|local|typedef"
    r"|mutating|readonly|@\w+) +)*"
)
_CONTAINER = (
    _MODIFIERS + r"(?:(?:class|interface|struct|enum(?: class)?|trait|object|module|defmodule|mod|namespace"
    r"|record|protocol|extension|contract|message|service) +|impl(?:<.*?>)? +(?:.+ for )?)"
    r"(?P<name>[^\W\d][\w.]*(?:::\w+)*)(?! *[*=]| +\w+ *[=;(]|[\w.]|.*;$)"
)
_FUNCTIONS = (
    _MODIFIERS + r"(?:def|defp|defmacro|fn|fun|func|function\*?|sub) +(?:\([^)]*\) *|<.*?> *)?"
    r"(?P<name>[\w$]+(?:[.:-]\w+)*[?!]?)",
    r"type +(?P<name>\w+)\S* +(?:struct|interface)\b",
    _MODIFIERS + r"(?:let +|var +)?(?P<name>[\w$.]+)(?: *:[^=]+)? *(?:=|<-) *(?:async +)?"
    r"(?:function\b|(?:\(.*\)(?::[^=]+)?|\w+) *=>)",
    r"(?P<name>[\w-]+) *\(\) *\{",
    r"(?i:create +(?:or +replace +)?(?:function|procedure|view|table|trigger) +(?:if not exists +)?)"
    r"(?P<name>[\w.]+)",
    r"(?P<name>[a-z][\w']*) :: ",
)
# A definition such as `int main(void) {` has no keyword, so only the body after it tells it from a call.
_SIGNATURE = (
    r"(?!(?:if|else|for|foreach|while|switch|catch|return|new|throw|using|lock|do|await|function)\b)"
    r"(?:[\w:<>\[\],.?*&]+ +){0,8}[*&]*(?P<name>[\w$:~]+)(?:<[\w, ]*>)? *"
    r"\((?:[^(){};]|\([^(){};]*\)){0,600}\)[^(){};=\n]{0,120}\s{0,80}\{"
)
_COMMENT_OR_DECORATOR = ("#", "//", "/*", "*", "@", "--", "[", "template")
# Lines that neither start a definition nor end the one above them.
_NEUTRAL = r"[\[\](){}#@]|(?:end|where|template)\b|(?:public|private|protected):"
_LONGEST_LINE = 400
_LONGEST_BLOCK = 4000


class _Definition(NamedTuple):
    indent: int
    name: str
    container: bool  # A class or the like, whose members become sections too.


def parse_code(data: bytes, suffix: str) -> Parsed:
    language, text = LANGUAGES[suffix], read_text(data)
    redactor = Redactor(text)
    text = redactor.code(text, shell=language == "bash")
    lines = text.split("\n")
    blocks = []
    borders = [(0, 0, ""), *_sections(text, language), (len(lines), 0, "")]
    for (start, depth, name), (end, _, _) in pairwise(borders):
        if name:
            # Level 1 would make the first function the file's title.
            blocks.append(Block(kind="heading", text=name, level=depth + 1))
        code = "\n".join(lines[start:end])
        blocks += [code_block(piece, language) for piece in _split_long_code(code, language)]
    return Parsed([block for block in blocks if block.text], warnings=redactor.warnings)


def _sections(text: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Yields the first line, depth and name of each definition, and of the code that resumes after one."""
    lines, bare = text.split("\n"), _without_comments_and_strings(text, language).expandtabs(4).split("\n")
    stack: list[_Definition] = []
    floor = 0  # The comments above a definition are not looked for before this line.
    for at, line in enumerate(bare):
        if not (code := line.strip()) or re.match(_NEUTRAL, code):
            continue
        indent = len(line) - len(line.lstrip())
        around = [outer for outer in stack if outer.indent < indent]
        if around and not around[-1].container:
            continue
        if found := _definition(code, bare[at + 1 : at + 12], indent, language):
            stack = [*around, found]
        # The clauses of a Haskell function, and the body of a SQL one, need not be indented.
        elif len(around) < len(stack) and language not in ("haskell", "sql"):
            stack = around
        else:
            continue
        start = at
        while start > floor and lines[start - 1].lstrip().startswith(_COMMENT_OR_DECORATOR):
            start -= 1
        floor = at + 1
        yield start, max(len(stack), 1), stack[-1].name if stack else "(top level)"


def _definition(code: str, following: list[str], indent: int, language: str) -> _Definition | None:
    if len(code) > _LONGEST_LINE:
        return None
    if match := re.match(_CONTAINER, code):
        return _Definition(indent, match["name"], container=True)
    match = next(filter(None, (re.match(pattern, code) for pattern in _FUNCTIONS)), None)
    if not match and language in _NO_FUNCTION_KEYWORD and "(" in code:
        match = re.match(_SIGNATURE, "\n".join([code, *following]))
    return _Definition(indent, match["name"], container=False) if match else None


def _without_comments_and_strings(text: str, language: str) -> str:
    """Removes comments and strings, which may look like definitions, and keeps the number of lines."""
    line_comment = r"--.*" if language in ("haskell", "lua", "sql") else r"//.*|`[^`]*`"
    comments = r"#.*" if language in _HASH_COMMENTS else rf"{line_comment}|/\*[\s\S]*?(?:\*/|\Z)"
    # Each line break inside a match leaves a `)`, so that the rest of its last line starts no statement.
    return re.sub(f"{comments}|{_STRINGS}", lambda match: "\n)" * match[0].count("\n"), text)


def _split_long_code(code: str, language: str) -> list[str]:
    """Splits an overlong definition between lines, at LangChain's separators for its language."""
    if len(code) <= _LONGEST_BLOCK:
        return [code]
    from langchain_text_splitters import Language, RecursiveCharacterTextSplitter

    known = language in {member.value for member in Language}
    starts = RecursiveCharacterTextSplitter.get_separators_for_language(Language(language)) if known else []
    separators = [*(start for start in starts if start.startswith("\n") and start.strip()), "\n\n", "\n"]
    return RecursiveCharacterTextSplitter(
        separators, chunk_size=_LONGEST_BLOCK, chunk_overlap=0, strip_whitespace=False
    ).split_text(code)
