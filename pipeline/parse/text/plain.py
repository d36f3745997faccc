"""A text file's text and front matter. Plain text is paragraphs, with no markup read into them."""

import re

from pydantic import JsonValue

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import is_key
from ragline.pipeline.parse.text.decode import decode
from ragline.pipeline.parse.text.front_matter import split_front_matter
from ragline.pipeline.parse.text.secrets import Redactor, holds_settings
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped


def read_text(data: bytes) -> str:
    """The text of a file, unless it is a private key."""
    text = decode(data)
    if is_key(text):
        raise Skipped("key file")
    return text


def read_body(data: bytes) -> tuple[dict[str, JsonValue], str]:
    """The front matter, and the text after it."""
    fields, body = split_front_matter(read_text(data))
    if not body.strip() and not {"title", "description", "summary"} & set(map(str.lower, fields)):
        raise Skipped("empty")
    return fields, body


def parse_text(data: bytes) -> Parsed:
    fields, body = read_body(data)
    redactor = Redactor(body)
    if holds_settings(body):
        body = redactor.settings(body)
    paragraphs = re.split(r"\n\s*\n|\f", body)
    return Parsed(
        [Block(kind="paragraph", text=text) for text in paragraphs], stated=fields, warnings=redactor.warnings
    )
