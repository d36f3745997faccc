"""Draws the figures that benchmarks.sync saved: a panel of bars for each time."""

import argparse
import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.measure import ROOT

FIGURES = ROOT / "build/benchmarks"
TIMES = ("First sync", "No change", "One edit")
_CASES = {"markdown": "Markdown", "documents": "PDF and Office"}
_WIDTH, _HEIGHT, _LONGEST_BAR = 420, 160, 240  # Of one panel.
_INK, _GREY, _OURS, _THEIRS = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def _text(x: float, y: float, text: str, colour: str = _INK, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}" {more}>{escape(text)}</text>'


def _panel(title: str, files: str, seconds: dict[str, float], x: int, y: int) -> Iterator[str]:
    yield _text(x, y + 18, title, more='font-weight="bold" font-size="15"')
    yield _text(x, y + 36, files, _GREY, 'font-size="12"')
    for row, (name, value) in enumerate(seconds.items()):
        top, width = y + 48 + 24 * row, max(1, _LONGEST_BAR * value / max(seconds.values()))
        colour = _OURS if name == "Ragline" else _THEIRS
        yield _text(x, top + 14, name)
        yield f'<rect x="{x + 88}" y="{top}" width="{width:.1f}" height="18" fill="{colour}"/>'
        yield _text(
            x + 94 + width, top + 14, f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} s"
        )


def draw(figures: Path) -> str:
    """The chart has a background of its own, so that it reads the same on light and dark pages."""
    cases = {
        label: json.loads(file.read_text())
        for case, label in _CASES.items()
        if (file := figures / f"{case}.json").exists()
    }
    panels = [
        (f"{column}: {label}", case["files"], seconds)
        for column in TIMES
        for label, case in cases.items()
        if (seconds := {name: row[column] for name, row in case["systems"].items() if column in row})
    ]
    if not panels:
        sys.exit(f"{figures} holds no figures. Run benchmarks.sync first.")
    width, height = 2 * _WIDTH + 20, (len(panels) + 1) // 2 * _HEIGHT + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" role="img">',
        "<title>Seconds that Ragline and its peers take to sync</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#ffffff"/>',
    ]
    for at, panel in enumerate(panels):
        parts += _panel(*panel, 20 + at % 2 * _WIDTH, 14 + at // 2 * _HEIGHT)
    note = "Whole processes, same model. Shorter is better. Each panel has its own scale."
    return "\n".join([*parts, _text(20, height - 14, note, _GREY, 'font-size="12"'), "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/benchmarks.svg")
    options = parser.parse_args()
    options.out.write_text(draw(options.figures))
    print(f"Wrote {options.out}.")


if __name__ == "__main__":
    main()
