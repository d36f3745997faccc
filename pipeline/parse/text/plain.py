"""Parses plain text into paragraphs, and gives the other text parsers a file's text and front matter."""

import re

from pydantic import JsonValue

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.decode import decode
from ragline.pipeline.parse.formats import is_key
from ragline.pipeline.parse.text.front_matter import split_front_matter
from ragline.pipeline.parse.text.secrets import Redactor, holds_settings
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped


def read_text(data: bytes) -> str:
    """Decodes a file. One that holds a private key is skipped."""
    text = decode(data)
    if is_key(text):
        raise Skipped("key file")
    return text


def read_body(data: bytes) -> tuple[dict[str, JsonValue], str]:
    """Returns the front matter and the text after it. A file with no text, title or summary is skipped."""
    fields, body = split_front_matter(read_text(data))
    if not body.strip() and not {"title", "description", "summary"} & set(map(str.lower, fields)):
        raise Skipped("empty")
    return fields, body


def parse_text(data: bytes) -> Parsed:
    fields, body = read_body(data)
    redactor = Redactor(body)
    if holds_settings(body):
        body = redactor.settings(body)
    blocks = [Block(kind="paragraph", text=text) for text in re.split(r"\n\s*\n|\f", body)]
    return Parsed(blocks, stated=fields, warnings=redactor.warnings)
