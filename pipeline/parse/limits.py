"""Checks of the `[parsing]` limits. Each error names the setting to raise."""

from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings


def too_deep(settings: ParsingSettings) -> DocumentError:
    return DocumentError("parse", f"the file is nested deeper than parsing.max_depth ({settings.max_depth})")


def check_depth(depth: int, settings: ParsingSettings) -> None:
    if depth > settings.max_depth:
        raise too_deep(settings)


def check_pages(count: int, settings: ParsingSettings, what: str, pages: str) -> None:
    if count > settings.max_pages:
        reason = f"the {what} has {count} {pages}, more than parsing.max_pages ({settings.max_pages})"
        raise DocumentError("parse", reason)


def check_expanded(size: int, settings: ParsingSettings) -> None:
    if size > settings.max_expanded_mb * 2**20:
        limit = f"parsing.max_expanded_mb ({settings.max_expanded_mb})"
        raise DocumentError("parse", f"the file unpacks to {size / 2**20:.0f} MB, more than {limit}")
