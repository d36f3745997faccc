"""Office word recall and HTML article F1, beside unstructured.

python -m benchmarks.formats DATA

DATA/mixed holds Office files and reference pages.
DATA/html-truth holds pages, each with its article in a .txt beside it.
"""

import html
import re
import sys
import time
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean

from lxml import etree

from benchmarks.measure import table
from ragline.pipeline.parse import parse_document
from ragline.pipeline.parse.decode import decode
from ragline.pipeline.parse.formats import SUFFIXES
from ragline.pipeline.parse.unstructured import partition
from ragline.schemas.settings import ParsingSettings

PARTS = re.compile(
    r"word/(document|footnotes|endnotes|header\d*|footer\d*)\.xml"
    r"|ppt/(slides|notesSlides)/\w+\.xml|xl/sharedStrings\.xml"
)


def ragline(path: Path) -> str:
    return parse_document(path.read_bytes(), path.suffix, ParsingSettings()).markdown


def unstructured(path: Path) -> str:
    return "\n".join(element.text for element in partition(path.read_bytes(), SUFFIXES[path.suffix]))


def words(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).replace("\xad", "").lower())


def xml_text(path: Path) -> str:
    """Every run of text in the file's XML, less the second copy of text boxes and slide-number fields."""
    pieces = []
    with zipfile.ZipFile(path) as archive:
        for name in filter(PARTS.fullmatch, archive.namelist()):
            root = etree.fromstring(archive.read(name))
            etree.strip_elements(root, "{*}Fallback", "{*}fld", "{*}rPh")
            breaks = ("{*}p", "{*}si", "{*}tab", "{*}br", "{*}cr", "{*}noBreakHyphen")
            for event, node in etree.iterwalk(root, ("start", "end"), tag=("{*}t", *breaks)):
                if etree.QName(node).localname != "t":
                    pieces.append(" ")
                elif event == "start":
                    pieces.append(node.text or "")
    return "".join(pieces)


def page_text(path: Path) -> str:
    """The paragraphs, cells, definitions and code of a page's main part, or of all of it, less navigation."""
    root = etree.fromstring(decode(path.read_bytes()).encode(), etree.HTMLParser(encoding="utf-8"))
    root = next(root.iter("main"), root)
    for element in root.xpath(".//script | .//style | .//nav | .//footer | .//*[@role='navigation']"):
        element.clear(keep_tail=True)
    for element in root.iter("p", "td", "th", "dd", "dt", "pre", "li", "br", "div"):
        element.text, element.tail = f" {element.text or ''}", f" {element.tail or ''}"
    within = " or ".join(f"ancestor::{tag}" for tag in ("p", "td", "th", "dd", "dt", "pre"))
    return "".join(root.xpath(f".//text()[{within}]"))


def recall(path: Path, text: str) -> list[float]:
    truth = Counter(words(page_text(path) if path.suffix == ".html" else xml_text(path)))
    return [(truth & Counter(words(text))).total() / truth.total()]


def article_scores(path: Path, text: str) -> list[float]:
    """Precision and recall over runs of four words."""
    truth, found = (
        Counter(zip(sequence, sequence[1:], sequence[2:], sequence[3:], strict=False))
        for sequence in (words(html.unescape(path.with_suffix(".txt").read_text())), words(text))
    )
    shared = (truth & found).total()
    return [shared / (found.total() or 1), shared / truth.total()]


def run(
    read: Callable[[Path], str], paths: Sequence[Path], score: Callable[[Path, str], list[float]]
) -> tuple[list[list[float]], float]:
    """Each score for every file, and the CPU seconds, once imports and models are loaded."""
    for path in {path.suffix: path for path in sorted(paths, key=lambda file: -file.stat().st_size)}.values():
        read(path)
    started = time.process_time()
    texts = [read(path) for path in paths]
    seconds = time.process_time() - started
    return [list(column) for column in zip(*map(score, paths, texts), strict=True)], seconds


def main(data: Path) -> None:
    mixed = sorted((data / "mixed").iterdir())
    office = [
        file for file in mixed if file.suffix in (".docx", ".pptx", ".xlsx") and zipfile.is_zipfile(file)
    ]
    reference = [file for file in mixed if file.suffix == ".html"]
    for label, paths in (("Office files", office), ("reference pages", reference)):
        rows = []
        for read in (ragline, unstructured):
            [recalls], seconds = run(read, paths, recall)
            rows.append([read.__name__, f"{mean(recalls):.4f}", f"{min(recalls):.4f}", f"{seconds:.2f}"])
        table([f"{len(paths)} {label}", "Word recall", "Least", "CPU seconds"], rows)
    articles, rows = sorted((data / "html-truth").glob("*.html")), []
    for read in (ragline, unstructured):
        scores, seconds = run(read, articles, article_scores)
        precision, found = map(mean, scores)
        f1 = 2 * precision * found / (precision + found)
        rows.append([read.__name__, *(f"{value:.3f}" for value in (f1, precision, found)), f"{seconds:.2f}"])
    table([f"{len(articles)} articles", "F1", "Precision", "Recall", "CPU seconds"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
