"""Any operation's report, as one line and as Markdown."""

import json
from collections.abc import Iterator
from typing import Any

from ragline.pipeline.operations.dispatch import Report

_MOST_ITEMS = 200
_MOST_CHARACTERS = 1000


def summary(report: Report) -> str:
    counts = ", ".join(f"{name} {value}" for name, value in _fields(report) if type(value) is int and value)
    return f"{_outcome(report)}: {counts or 'nothing to do'}"


def as_markdown(report: Report) -> str:
    """Numbers go in a table. All else may be a user's text, and goes in code blocks that it cannot end."""
    table, sections = [f"# {_outcome(report)}", "", "| Field | Value |", "|---|---|"], []
    for name, value in _fields(report):
        if isinstance(value, int | float):
            table.append(f"| {name} | {value} |")
        elif value:
            items = value if isinstance(value, list | tuple) else [value]
            sections += ["", f"## {name}", "", "```", *map(_line, items[:_MOST_ITEMS]), "```"]
            if len(items) > _MOST_ITEMS:
                sections += ["", f"And {len(items) - _MOST_ITEMS:,} more, which `--json` lists."]
    return "\n".join(table + sections)


def _outcome(report: Report) -> str:
    return "Needs a person" if report.needs_a_person else "Done"


def _fields(report: Report) -> Iterator[tuple[str, Any]]:
    for name, value in report.model_dump().items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _line(item: object) -> str:
    """JSON is one line, and never starts with a backtick."""
    text = json.dumps(item, ensure_ascii=False, default=str)
    text = text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
