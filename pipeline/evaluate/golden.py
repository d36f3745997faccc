"""Reads a golden set."""

import json
from pathlib import Path

from pydantic import ValidationError

from ragline.pipeline.config import explain
from ragline.schemas.errors import RaglineError
from ragline.schemas.evaluation import GoldenQuery

_EXAMPLE = '{"query": "...", "relevant": [{"doc": "hr/leave.md"}]}'


def load_golden(file: str | Path) -> list[GoldenQuery]:
    try:
        data = Path(file).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise RaglineError(f"Cannot read the golden set {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        number = error.object[: error.start].count(b"\n") + 1
        raise RaglineError(f"{file}, line {number}: not valid Unicode. Save the file as UTF-8.") from error
    golden = []
    # Not splitlines, which also cuts at separators that JSON allows inside a string.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():  # Joined files have a BOM each.
            try:
                golden.append(GoldenQuery.model_validate_json(line))
            except ValidationError as error:
                cause = explain(error, GoldenQuery).replace("at line 1 column", "at column")
                raise RaglineError(f"{file}, line {number}: {cause}\nEach line is like {_EXAMPLE}") from error
    if not golden:
        raise RaglineError(f"The golden set {file} has no queries. Each line is like {_EXAMPLE}")
    return golden
