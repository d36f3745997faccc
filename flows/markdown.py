"""Writes a report for Prefect: one line for the run's state, and Markdown for its artifact."""

import json
from collections.abc import Iterator
from typing import Any

from ragline.schemas.reports import Report

_MOST_ITEMS = 200
_MOST_CHARACTERS = 1000


def summary(report: Report) -> str:
    counts = ", ".join(f"{name} {value}" for name, value in _fields(report) if type(value) is int and value)
    causes = [*report.problems, *(failure.path for failure in getattr(report, "failures", ()))]
    return f"{_outcome(report)}: {counts or 'no changes'}" + (f". See {as_line(causes)}" if causes else "")


def as_markdown(report: Report) -> str:
    """Puts numbers in a table. All else may be a user's text, so it goes in code blocks."""
    table, sections = [f"# {_outcome(report)}", "", "| Field | Value |", "|---|---|"], []
    for name, value in _fields(report):
        if isinstance(value, int | float):
            table.append(f"| {name} | {value} |")
        elif value:
            items = value if isinstance(value, list | tuple) else [value]
            sections += ["", f"## {name}", "", "```", *map(as_line, items[:_MOST_ITEMS]), "```"]
            if len(items) > _MOST_ITEMS:
                sections += ["", f"And {len(items) - _MOST_ITEMS:,} more."]
    return "\n".join(table + sections)


def _outcome(report: Report) -> str:
    return "Needs a person" if report.needs_a_person else "Done"


def _fields(report: Report) -> Iterator[tuple[str, Any]]:
    for name, value in report.model_dump().items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def as_line(value: object) -> str:
    """Returns one short, printable line of JSON. It cannot forge a log line or end a code block."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    text = text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
