"""Reads a golden set: JSON Lines of queries, each with the documents that answer it."""

from pathlib import Path

from pydantic import ValidationError

from ragline.pipeline.config import explain
from ragline.schemas.errors import RaglineError
from ragline.schemas.evaluation import GoldenQuery

_EXAMPLE = '{"query": "...", "relevant": [{"doc": "hr/leave.md"}]}'


def load_golden(file: str | Path) -> list[GoldenQuery]:
    try:
        text = Path(file).read_text("utf-8-sig")
    except OSError as error:
        raise RaglineError(f"Cannot read the golden set {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RaglineError(f"Cannot read the golden set {file}. Save it as UTF-8.") from error
    golden = []
    # Not splitlines, which also cuts at separators that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                golden.append(GoldenQuery.model_validate_json(line))
            except ValidationError as error:
                cause = explain(error, GoldenQuery).replace("at line 1 column", "at column")
                raise RaglineError(f"{file}, line {number}: {cause}\nEach line is like {_EXAMPLE}") from error
    if not golden:
        raise RaglineError(f"The golden set {file} has no queries. Each line is like {_EXAMPLE}")
    return golden
