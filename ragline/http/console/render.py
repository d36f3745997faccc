"""Turns a template and its values into a response. Every value is escaped."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import humanize
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse

from ragline.http.console.visit import Visit
from ragline.schemas.ledger import document_id, position_of, shown_metadata
from ragline.text import visible

FOLDER = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page(name: str, visit: Visit | None, status_code: int = 200, **values: object) -> HTMLResponse:
    html = _templates.get_template(f"{name}.html").render(visit=visit, **values)
    return HTMLResponse(html, status_code, _HEADERS)


def link(path: str, /, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return f"/console{path}{'?' * bool(given)}{given}"


def _moment(at: datetime | float) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)


def _counts(summary: Mapping[str, Any]) -> str:
    """Says what a run did in a few words, such as "2 added, 14 chunks embedded"."""
    words = []
    if "swapped" in summary:
        words.append(f"generation {summary['generation']}{' live' * summary['swapped']}")
    for key, value in summary.items():
        for name, count in (value if isinstance(value, dict) else {key: value}).items():
            if type(count) is int and count and name not in ("generation", "previous", "tokens_embedded"):
                unit = "chunks " if key == "chunks" and isinstance(value, dict) else ""
                words.append(f"{count:,} {unit}{name.replace('_', ' ')}")
    return ", ".join(words)


_templates = Environment(
    loader=FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
)
_templates.globals |= {helper.__name__: helper for helper in (link, document_id, position_of, shown_metadata)}
_templates.filters |= {
    "number": "{:,}".format,
    "moment": _moment,
    "ago": lambda at: humanize.naturaltime(datetime.now(UTC) - _moment(at)),
    "counts": _counts,
}
