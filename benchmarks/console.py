"""How long each page of the console takes to load in Chromium: `python -m benchmarks.console DOCS`.

DOCS is a folder of Markdown, which is cut into many small documents and built into two generations with
stand-in vectors. The server embeds questions with the real model.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.measure import STAND_IN, measure, table
from benchmarks.scale import write_notes
from ragline.schemas.ledger import document_id
from tests.http.running import Server

_LOADS = 10
_QUESTIONS = ["gas price", "who may transfer a token", "signature", "block time", "EIP-1559 base fee"]


def pages(size: int) -> dict[str, list[str]]:
    return {
        "Overview": [""],
        "Documents, first page": ["/documents"],
        "Documents, middle page": [f"/documents?page={size // 100}"],
        "Documents, filtered by path": ["/documents?path=77", "/documents?path=nghỉ+phép"],
        "One document": [f"/documents/{document_id('docs', f'0/{n}.md')}" for n in range(_LOADS)],
        "Search, three modes": [f"/search?query={question}" for question in _QUESTIONS],
        "Generations": ["/generations"],
    }


def time_pages(folder: Path, size: int) -> None:
    (folder / "ragline.toml").touch()
    with Server(folder, module="ragline") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page()
        page.goto(f"{server.url}/console")
        page.get_by_label("Token").press_sequentially(f"{server.admin}\n")
        page.get_by_role("button", name="Sign out").wait_for()

        def load(path: str) -> float:
            answer = page.goto(f"{server.url}/console{path}")
            assert answer and answer.ok
            return float(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))

        times = {
            name: [load(paths[n % len(paths)]) for n in range(_LOADS)] for name, paths in pages(size).items()
        }
    rows = [
        [name, f"{statistics.median(loads):.0f} ms", f"{max(loads):.0f} ms"] for name, loads in times.items()
    ]
    table(["Page", "Median", "Slowest"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path)
    parser.add_argument("--size", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        write_notes(options.docs, folder := Path(temporary), options.size)
        measure([*STAND_IN, "sync", "docs"], folder)
        measure([*STAND_IN, "rebuild", "--force"], folder)
        time_pages(folder, options.size)


if __name__ == "__main__":
    main()
