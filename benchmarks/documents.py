"""Chooses the PDFs and Office files that every system is timed on.

A file qualifies if no page of it needs OCR and every system's reader gets at least 200 bytes of text from it.
So that no file dominates, Ragline's text of it may be a quarter of the budget at most. The four types take
turns, each in the order of its files' SHA-256, until the text reaches the budget.
"""

import hashlib
import itertools
from pathlib import Path

from benchmarks.measure import attempt
from benchmarks.systems import PEERS, text_sizes
from ragline.pipeline.parse import parse_document
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings

SUFFIXES = (".pdf", ".docx", ".pptx", ".xlsx")
_LEAST_BYTES = 200


def _text_size(file: Path) -> int:
    try:
        document = parse_document(file.read_bytes(), file.suffix, ParsingSettings(ocr_languages=()))
    except (DocumentError, Skipped):
        return 0
    return len(document.markdown.encode()) if document.ocr is None else 0


def choose(folder: Path, budget: int, python: Path | None, failed: list[str]) -> list[Path]:
    by_hash = {
        hashlib.sha256(file.read_bytes()).digest(): file
        for file in folder.absolute().rglob("*")
        if file.suffix in SUFFIXES
    }
    sizes = {file: _text_size(file) for _, file in sorted(by_hash.items())}
    files = [file for file, size in sizes.items() if _LEAST_BYTES <= size <= budget / 4]
    for peer in PEERS:
        if python:
            with attempt(f"{peer}'s readers", failed):
                theirs = zip(files, text_sizes(python, peer, files), strict=True)
                read = [file for file, size in theirs if size >= _LEAST_BYTES]
                print(f"{peer} reads {len(read)} of {len(files)} candidates.", flush=True)
                files = read or files
    chosen: list[Path] = []
    turns = itertools.zip_longest(*([file for file in files if file.suffix == suffix] for suffix in SUFFIXES))
    for file in filter(None, itertools.chain.from_iterable(turns)):
        if sum(sizes[taken] for taken in chosen) < budget:
            chosen.append(file)
    return chosen
