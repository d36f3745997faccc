"""What the parsers' tests share."""

from typing import Any

from ragline.pipeline.parse import parse_document
from ragline.schemas.document import Document
from ragline.schemas.settings import ParsingSettings


def parse(content: str | bytes, suffix: str, **settings: Any) -> Document:
    data = content.encode() if isinstance(content, str) else content
    return parse_document(data, suffix, ParsingSettings(**settings))
