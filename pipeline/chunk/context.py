"""The heading context that is embedded with a chunk."""

from collections.abc import Iterable

from ragline.pipeline.chunk.token_counts import Count, count_all

Path = tuple[str, ...]

_WIDEST = 400


def embedded_text(context: str, text: str) -> str:
    return f"{context}\n\n{text}" if context else text


def contexts(title: str, paths: Iterable[Path], limit: int, count: Count) -> dict[Path, str]:
    """`Title > Section > Subsection` for each path, with the longest names clipped to fit `limit` tokens."""
    found: dict[Path, str] = {}
    pending, width = list(dict.fromkeys(paths)), _WIDEST
    while pending:
        found |= {path: _trail(title, path, width) for path in pending}
        # No token is shorter than a byte, so short trails need no count.
        long = [path for path in pending if len(found[path].encode(errors="replace")) > limit]
        sizes = count_all((found[path] for path in long), count)
        pending = [path for path, size in zip(long, sizes, strict=True) if size > limit]
        width = width * 2 // 3
    return found


def _trail(title: str, path: Path, width: int) -> str:
    names = (name[:width].strip() for name in (title, *path))
    return " > ".join({name.casefold(): name for name in names if name}.values())
