"""Articles found in Vietnamese laws, and how parsing and chunking grow with a document.

python -m benchmarks.structure DATA, where DATA holds the folder `mixed`.
"""

import multiprocessing
import random
import re
import sys
import textwrap
import time
import unicodedata
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import docx
from fpdf import FPDF

from benchmarks.measure import table
from ragline.pipeline.chunk import chunk_document
from ragline.pipeline.embed import embedder
from ragline.pipeline.parse import parse_document
from ragline.pipeline.recipe import make_recipe
from ragline.schemas.config import Config
from ragline.schemas.document import Document

ARTICLE = re.compile(r"\s*Điều\s+(\d+)")
LARGE = ("book-war-and-peace-1225p.txt", "handbook-872p.docx")


def parse(file: Path) -> Document:
    return parse_document(file.read_bytes(), file.suffix, Config().parsing)


def true_articles(file: Path) -> dict[str, str]:
    """By python-docx: the paragraphs that open with Điều 1, Điều 2 and so on, without a gap."""
    articles: dict[str, str] = {}
    for paragraph in docx.Document(str(file)).paragraphs:
        text = unicodedata.normalize("NFC", paragraph.text)
        if (match := ARTICLE.match(text)) and int(match[1]) == len(articles) + 1:
            articles[match[1]] = letters(text)
    return articles


def letters(text: str) -> str:
    return re.sub(r"\W", "", text)


def articles(folder: Path) -> None:
    rows = []
    for law in sorted(folder.glob("vi_*.docx")):
        truth = true_articles(law)
        for file in [law, *sorted(folder.glob(f"{law.stem}_*.pdf"))]:
            headings = [block.text for block in parse(file).blocks if block.kind == "heading"]
            named = [(match[1], letters(text)) for text in headings if (match := ARTICLE.match(text))]
            found = (Counter(number for number, _ in named) & Counter(truth.keys())).total()
            exact = len(set(named) & set(truth.items()))
            rows.append(
                [file.name, len(truth), f"{found} ({found / len(truth):.0%})", exact, len(named) - found]
            )
    table(["File", "Articles", "Found", "With the exact name", "False"], rows)


def generate(file: Path, pages: int) -> None:
    """A numbered heading and about 450 words a page."""
    rng = random.Random(0)
    words = [
        "the",
        "a",
        "staff",
        "leave",
        "claim",
        "must",
        "may",
        "within",
        "days",
        "manager",
        "approve",
        "travel",
        "cost",
        "report",
        "of",
        "each",
    ]
    pdf, document = FPDF(), docx.Document()
    pdf.set_font("helvetica", size=10)
    for page in range(1, pages + 1):
        texts = [f"Article {page}. Rules for {rng.choice(words)} {rng.choice(words)}"]
        for _ in range(6):
            texts.append(" ".join(" ".join(rng.choices(words, k=15)).capitalize() + "." for _ in range(5)))
        pdf.add_page()
        for text in texts:
            if file.suffix == ".docx":
                document.add_paragraph(text)
                continue
            for line in [*textwrap.wrap(text, 105), ""]:
                pdf.cell(0, 5, line, new_x="LMARGIN", new_y="NEXT")
    save = document.save if file.suffix == ".docx" else pdf.output
    save(str(file))


def cost(file: Path, warm_up: Path) -> list[object]:
    """Runs in a fresh process. Imports and the tokenizer's loading are not counted."""
    recipe = make_recipe(Config())
    count = partial(embedder.count_tokens, recipe.embedding)
    parse(warm_up)
    count(["a " * 20] * 50_001)  # Long documents leave the tokenizer's lookup table; all should start alike.
    Path("/proc/self/clear_refs").write_text("5")  # Linux: start the peak afresh.
    base, started = memory("VmRSS"), time.process_time()
    document = parse(file)
    parsed = time.process_time()
    chunks = chunk_document(document, recipe.chunking, count, recipe.embedding.max_tokens)
    seconds = [f"{span:.2f}" for span in (parsed - started, time.process_time() - parsed)]
    return [file.name, len(chunks.children), *seconds, f"{memory('VmHWM') - base:.0f}"]


def memory(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def growth(folder: Path) -> None:
    with TemporaryDirectory() as name:
        work = Path(name)
        files = []
        for suffix in (".pdf", ".docx"):
            for pages in (1, 100, 1000):
                generate(work / f"{pages}-pages{suffix}", pages)
            files += [work / f"{pages}-pages{suffix}" for pages in (100, 1000)]
        for rows in (1, 20_000, 200_000):
            lines = (f"{n},Part {n * 7},{n % 97}.50,Hanoi\n" for n in range(rows))
            (work / f"{rows}-rows.csv").write_text("Id,Name,Price,Store\n" + "".join(lines))
        files += [work / "20000-rows.csv", work / "200000-rows.csv", *(folder / name for name in LARGE)]
        warm_ups = [next(work.glob(f"1-*{file.suffix}"), work / "1-rows.csv") for file in files]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            header = ["File", "Chunks", "Parse, CPU s", "Chunk, CPU s", "Peak memory added, MB"]
            table(header, list(pool.map(cost, files, warm_ups)))


if __name__ == "__main__":
    mixed = Path(sys.argv[1]) / "mixed"
    articles(mixed)
    growth(mixed)
