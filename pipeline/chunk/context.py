"""Builds the heading context (`Title > Section`) that is embedded with a chunk."""

from collections.abc import Iterable

from ragline.pipeline.chunk.token_counts import Count, count_all

Path = tuple[str, ...]  # The headings above a block, outermost first.

_LONGEST_NAME = 400


def embedded_text(context: str, text: str) -> str:
    return f"{context}\n\n{text}" if context else text


def contexts(title: str, paths: Iterable[Path], limit: int, count: Count) -> dict[Path, str]:
    """Returns `Title > Section > Subsection` for each path, with long names clipped to fit `limit` tokens."""
    found: dict[Path, str] = {}
    pending, width = list(dict.fromkeys(paths)), _LONGEST_NAME
    while pending:
        found |= {path: _context(title, path, width) for path in pending}
        # No token is shorter than a byte, so short contexts need no count.
        long = [path for path in pending if len(found[path].encode(errors="replace")) > limit]
        sizes = count_all((found[path] for path in long), count)
        pending = [path for path, size in zip(long, sizes, strict=True) if size > limit]
        width = width * 2 // 3
    return found


def _context(title: str, path: Path, width: int) -> str:
    names = (name[:width].strip() for name in (title, *path))
    return " > ".join({name.casefold(): name for name in names if name}.values())
