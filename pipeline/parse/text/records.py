"""Parses JSON and JSON Lines. Each record becomes a list of `path: value` items."""

import json
import re
from collections.abc import Iterator
from itertools import groupby

from ragline.pipeline.parse.blocks import Parsed, code_block, list_block
from ragline.pipeline.parse.limits import check_depth
from ragline.pipeline.parse.text.secrets import Redactor
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped
from ragline.schemas.settings import ParsingSettings

# Numbers stay as they were written. An object is a tuple of pairs, so a repeated key keeps both values.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple, strict=False
)
_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_SPACE = re.compile(r"\s*")

Field = tuple[str, str]  # A path and its value.


def parse_fields(fields: Iterator[Field | None], text: str, *warnings: str) -> Parsed:
    """Returns a list block for each record of the file `text`, without secrets. None ends a record."""
    redactor = Redactor(text)
    records = (record for found, record in groupby(redactor.fields(fields), bool) if found)
    blocks = [list_block(_item(*field) for field in record if field) for record in records]
    return Parsed(blocks, warnings=[*warnings, *redactor.warnings])


def parse_source(text: str, language: str) -> Parsed:
    """Keeps a file of settings as it was written, with its comments and without its secrets."""
    redactor = Redactor(text)
    return Parsed([code_block(redactor.settings(text), language)], warnings=redactor.warnings)


def _item(path: str, value: str) -> tuple[str, list[Block]]:
    return "-", [Block(kind="paragraph", text=f"{path}: {value}" if path else value)]


def parse_json(text: str, settings: ParsingSettings) -> Parsed:
    try:
        values = list(_values(_TRAILING_COMMA.sub(r"\1", text) if re.search(r",\s*[\]}]", text) else text))
    except json.JSONDecodeError:
        if _is_json(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))):
            return parse_source(text, "json")  # Its comments are worth keeping.
        lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        bad = {number for number, line in lines.items() if not (line[0] in "{[" and _is_json(line))}
        if 2 * len(bad) > len(lines):
            raise
        values = [line if number in bad else _DECODER.decode(line) for number, line in lines.items()]
        warning = f"lines that are not JSON were kept as text: {len(bad)}, from line {min(bad)}"
        return parse_fields(_fields(values, "", 0, settings), text, warning)
    if values in ([[]], [()]):
        raise Skipped("empty")
    return parse_fields(_fields(values, "", 0, settings), text)


def _values(text: str) -> Iterator[object]:
    """Yields the JSON values that follow one another in the text."""
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = _DECODER.raw_decode(text, space.end())
        yield value


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError:
        return False
    return True


def _fields(value: object, path: str, depth: int, settings: ParsingSettings) -> Iterator[Field | None]:
    """Yields every scalar under `value` with its dotted path, and None after each record."""
    if not isinstance(value, list | tuple):
        yield path, value if isinstance(value, str) else json.dumps(value)
        return
    check_depth(depth, settings)
    if not value and path:
        yield path, ""
    for item in value:
        if isinstance(value, tuple):
            yield from _fields(item[1], f"{path}.{item[0]}" if path else item[0], depth + 1, settings)
        else:
            yield from _fields(item, path, depth + 1, settings)
            if isinstance(item, list | tuple) and "." not in path:
                yield None
