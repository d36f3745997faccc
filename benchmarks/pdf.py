"""PDF parsing and cleaning beside unstructured and pypdf: `python -m benchmarks.pdf DATA [PART ...]`.

DATA holds pdf-truth/ (NAME.pdf with NAME.md) and mixed/ (NAME_fontfallback.pdf with NAME.docx).
The parts are quality, ocr and growth; by default all run.
"""

import html
import io
import os
import re
import resource
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import psutil
from rapidfuzz.distance import Indel

from benchmarks.measure import table
from ragline.pipeline.parse import parse_document
from ragline.schemas.settings import ParsingSettings


def with_ragline(data: bytes) -> str:
    return parse_document(data, ".pdf", ParsingSettings(ocr_languages=())).markdown


def with_pypdf(data: bytes) -> str:
    from pypdf import PdfReader

    return "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)


def with_unstructured(data: bytes) -> str:
    os.environ.update(DO_NOT_TRACK="true", SCARF_NO_ANALYTICS="true", UNSTRUCTURED_DISABLE_NOTICE="1")
    from unstructured.partition.pdf import partition_pdf

    elements = partition_pdf(file=io.BytesIO(data), strategy="fast")
    return "\n\n".join(("# " if element.category == "Title" else "") + element.text for element in elements)


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def headings(text: str) -> list[Hashable]:
    return [" ".join(words(line)) for line in re.findall(r"^#+ (.*)", text, re.M)]


def neighbours(text: str) -> list[Hashable]:
    """Each pair of cells that stand side by side, or one above the other, in a table."""
    pairs: list[Hashable] = []
    for found in re.findall(r"(?:^\|.*\n?)+", text, re.M):
        rows = [[" ".join(words(cell)) for cell in row.split("|")] for row in found.splitlines()]
        rows = [row for row in rows if any(row)]
        for way, lines in (("across", rows), ("down", list(zip(*rows, strict=False)))):
            pairs += [(way, *pair) for line in lines for pair in pairwise(filter(None, line))]
    return pairs


def shared(truth: Iterable[Hashable], found: Iterable[Hashable]) -> int:
    return (Counter(truth) & Counter(found)).total()


def recall(truth: str, found: str) -> float:
    return shared(words(truth), words(found)) / len(words(truth))


def mean_f1(parts: Callable[[str], list[Hashable]], pairs: Iterable[tuple[str, str]]) -> float:
    """Over the documents whose truth has any such part."""
    lists = [(parts(truth), parts(found)) for truth, found in pairs]
    return mean(2 * shared(truth, found) / (len(truth) + len(found)) for truth, found in lists if truth)


def quality(data: Path) -> None:
    from pypdf import PdfReader

    files = sorted((data / "pdf-truth").glob("*.pdf"))
    pdfs = [file.read_bytes() for file in files]
    texts = (file.with_suffix(".md").read_text() for file in files)
    truths = [html.unescape(re.sub(r"!\[.*?\]\(.*?\)|<!--.*?-->|<br>", " ", text)) for text in texts]
    pages = sum(len(PdfReader(file).pages) for file in files)
    rows = []
    for name, parse in {
        "Ragline": with_ragline,
        "unstructured": with_unstructured,
        "pypdf": with_pypdf,
    }.items():
        parse(pdfs[0])  # Imports and models are not timed.
        started = time.process_time()
        pairs = list(zip(truths, map(parse, pdfs), strict=True))
        speed = pages / (time.process_time() - started)
        order = mean(Indel.normalized_similarity(words(truth), words(found)) for truth, found in pairs)
        scores = [
            order,
            mean_f1(neighbours, pairs),
            mean_f1(headings, pairs),
            mean(recall(*pair) for pair in pairs),
        ]
        rows.append([name, f"{speed:.1f}", *(f"{score:.3f}" for score in scores)])
    print(f"{len(files)} PDFs, {pages} pages\n")
    table(["", "Pages per CPU second", "Reading order", "Tables", "Headings", "Word recall"], rows)


def ocr(data: Path) -> None:
    rows = []
    for file in sorted((data / "mixed").glob("*_fontfallback.pdf")):
        source = file.with_name(file.name.replace("_fontfallback.pdf", ".docx"))
        truth = parse_document(source.read_bytes(), ".docx", ParsingSettings()).markdown
        started = sum(os.times()[:4])
        found = parse_document(file.read_bytes(), ".pdf", ParsingSettings()).markdown
        seconds = sum(os.times()[:4]) - started
        others = (recall(truth, parse(file.read_bytes())) for parse in (with_unstructured, with_pypdf))
        rows.append(
            [
                file.name,
                f"{recall(truth, found):.3f}",
                f"{seconds:.0f}",
                *(f"{other:.3f}" for other in others),
            ]
        )
    table(["Word recall", "Ragline", "Its CPU seconds", "unstructured", "pypdf"], rows)


def generated(pages: int) -> bytes:
    from fpdf import FPDF

    file = FPDF()
    for page in range(1, pages + 1):
        file.add_page()
        file.set_font("helvetica", size=16)
        file.start_section(f"Topic {page}")
        file.text(20, 35, f"Topic {page}")
        file.set_font("helvetica", size=10)
        file.text(20, 12, "Staff handbook")
        file.text(100, 288, str(page))
        for line in range(45):
            file.text(
                20, 45 + 5 * line, f"Rule {page}.{line} asks each team to file its claims within the month."
            )
    return bytes(file.output())


def cost(warm_up: bytes, data: bytes) -> tuple[float, float]:
    """CPU seconds, and the megabytes that the peak adds to a warm process. For a process of its own."""
    with_ragline(warm_up)
    before, started = psutil.Process().memory_info().rss, time.process_time()
    with_ragline(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - started, (peak - before) / 2**20


def growth(_: Path) -> None:
    rows = []
    for pages in (100, 1000, 3000):
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            seconds, megabytes = pool.submit(cost, generated(2), generated(pages)).result()
        rows.append([pages, f"{seconds:.2f}", f"{1000 * seconds / pages:.1f}", f"{megabytes:.0f}"])
    table(["Pages", "CPU seconds", "ms a page", "Added peak memory, MB"], rows)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for part in (quality, ocr, growth):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            part(Path(sys.argv[1]))
