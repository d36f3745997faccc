"""The `unstructured` extra, for the files that a rule gives it. It is kept off the network."""

import importlib
import io
import os
from importlib.util import find_spec
from typing import Any

from ragline.pipeline.parse.blocks import Parsed, code_block
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.html.parser import parse_html
from ragline.pipeline.parse.office.properties import properties_of
from ragline.pipeline.parse.text.plain import read_body
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

# It needs LibreOffice, pandoc or a downloaded model for most others, which keep their usual parser.
FORMATS: dict[Format, str] = {"PDF": "pdf", "DOCX": "docx", "PPTX": "pptx", "XLSX": "xlsx", "HTML": "html"}
INSTALL = {
    "unstructured": "pip install '.[unstructured]'",
    # Without it unstructured would download it.
    "en_core_web_sm": "python -m spacy download en_core_web_sm",
    # Its dependencies serve only the layout models.
    "unstructured_inference": "pip install --no-deps unstructured-inference",
}


def partition(data: bytes, kind: Format) -> list[Any]:
    """unstructured's own elements."""
    needed = [name for name in INSTALL if kind == "PDF" or name != "unstructured_inference"]
    if missing := [INSTALL[name] for name in needed if not find_spec(name)]:
        reason = (
            f"the unstructured parser is not installed. In Ragline's checkout, run: {' && '.join(missing)}"
        )
        raise DocumentError("parse", reason, retryable=True)
    os.environ.update(DO_NOT_TRACK="1", SCARF_NO_ANALYTICS="true", UNSTRUCTURED_DISABLE_NOTICE="1")
    module = importlib.import_module(f"unstructured.partition.{FORMATS[kind]}")
    source = {"text": read_body(data)[1]} if kind == "HTML" else {"file": io.BytesIO(data)}
    options = (
        {"strategy": "fast"} if kind == "PDF" else {"include_slide_notes": True} if kind == "PPTX" else {}
    )
    return list(getattr(module, f"partition_{FORMATS[kind]}")(**source, **options))


def parse_unstructured(data: bytes, kind: Format, settings: ParsingSettings) -> Parsed:
    if kind == "PDF":
        _check_pdf(data, settings)
    blocks: list[Block] = []
    for element in partition(data, kind):
        about = element.metadata
        if element.category == "Table" and about.text_as_html and element.text.strip():
            content = parse_html(about.text_as_html, settings).blocks
        elif element.category == "Title":
            content = [Block(kind="heading", text=element.text, level=(about.category_depth or 0) + 1)]
        elif element.category == "ListItem":
            content = [Block(kind="list", text=f"- {element.text}")]
        elif element.category == "CodeSnippet":
            content = [code_block(element.text)]
        else:
            content = [Block(kind="paragraph", text=element.text)]
        blocks += [block.model_copy(update={"page": about.page_number}) for block in content]
    return Parsed(blocks, properties=properties_of(data) if kind.endswith("X") else {})


def _check_pdf(data: bytes, settings: ParsingSettings) -> None:
    """unstructured gives no elements, and no error, for a PDF that it cannot open."""
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DocumentError("parse", "the PDF is encrypted: only the `auto` parser tries parsing.passwords")
    if len(reader.pages) > settings.max_pages:
        raise DocumentError("parse", f"the PDF has more pages than parsing.max_pages ({settings.max_pages})")
