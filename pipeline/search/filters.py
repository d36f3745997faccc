"""Turns a search's filter into conditions for Qdrant."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from ragline.pipeline.store import Condition, Period
from ragline.schemas.errors import RaglineError
from ragline.schemas.payload import facet

_DATES = {"created": "created", "modified": "modified", "indexed": "updated_at"}


def conditions(wanted: Mapping[str, Sequence[str]]) -> tuple[list[Condition], list[Period]]:
    """Returns the conditions on facets and on dates. A date key that ends in `>` or `<` includes the date."""
    facets: list[Condition] = []
    periods: list[Period] = []
    for given, values in wanted.items():
        key = given.removesuffix("=")
        if field := _DATES.get(key.rstrip("<>")):
            if len(values) != 1:
                raise RaglineError(f"Filter on {key} once. For a range, use both >= and <=.")
            start, end = _period(key, values[0])
            periods.append((field, None if key.endswith("<") else start, None if key.endswith(">") else end))
        elif key.endswith(("<", ">")):
            raise RaglineError(f"Only {', '.join(_DATES)} can be compared with {key[-1]}=.")
        elif key.endswith("!"):
            raise RaglineError("A filter cannot say `!=`. Name the values that you want.")
        elif key != "folder":
            facets.append(("facets", [facet(key, value) for value in values]))
        elif all(folders := [posixpath.normpath(f"/{value}").strip("/") for value in values]):
            facets.append(("facets", [facet(key, folder) for folder in folders]))  # The root matches all.
    return facets, periods


def _period(key: str, text: str) -> tuple[str, str]:
    """Returns the start of a year, month or day in UTC, and the start of the next."""
    try:
        if not (found := re.fullmatch(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", text.strip())):
            raise ValueError
        year, month, day = found.groups()
        start = datetime(int(year), int(month or 1), int(day or 1), tzinfo=UTC)
        end = start + timedelta(1) if day else (start + timedelta(31 if month else 366)).replace(day=1)
    except (ValueError, OverflowError):
        raise RaglineError(f"The filter {key}= takes 2025, 2025-03 or 2025-03-31, not {text}") from None
    return start.isoformat(), end.isoformat()
