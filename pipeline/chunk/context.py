"""Joins a chunk's text to its heading context (`Title > Section`)."""

Path = tuple[str, ...]  # The headings above a block, outermost first.


def embedded_text(context: str, text: str) -> str:
    return f"{context}\n\n{text}" if context else text
