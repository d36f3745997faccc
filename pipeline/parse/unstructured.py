"""Parses with the optional `unstructured` package, where a rule asks for it. It never uses the network."""

import importlib
import io
import os
from importlib.util import find_spec
from typing import Any

from ragline.pipeline.parse.blocks import Parsed, code_block
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.html import parse_html
from ragline.pipeline.parse.office.package import properties_of
from ragline.pipeline.parse.text.plain import read_body
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

# For most other formats unstructured needs LibreOffice, pandoc or a model, so they keep their usual parser.
FORMATS: dict[Format, str] = {"PDF": "pdf", "DOCX": "docx", "PPTX": "pptx", "XLSX": "xlsx", "HTML": "html"}
_OPTIONS: dict[Format, dict[str, Any]] = {"PDF": {"strategy": "fast"}, "PPTX": {"include_slide_notes": True}}
INSTALL = {
    "unstructured": "pip install '.[unstructured]'",
    # unstructured would download this model if it were missing.
    "en_core_web_sm": "python -m spacy download en_core_web_sm",
    # Its own dependencies are needed only by the layout models, which are not used.
    "unstructured_inference": "pip install --no-deps unstructured-inference",
}


def partition(data: bytes, kind: Format) -> list[Any]:
    """Returns unstructured's elements for a file, or fails with the commands that install what is missing."""
    needed = [name for name in INSTALL if kind == "PDF" or name != "unstructured_inference"]
    if missing := [INSTALL[name] for name in needed if not find_spec(name)]:
        commands = " && ".join(missing)
        reason = f"the unstructured parser is not installed. In Ragline's checkout, run: {commands}"
        raise DocumentError("parse", reason, retryable=True)
    os.environ.update(DO_NOT_TRACK="1", SCARF_NO_ANALYTICS="true", UNSTRUCTURED_DISABLE_NOTICE="1")
    module = importlib.import_module(f"unstructured.partition.{FORMATS[kind]}")
    source = {"text": read_body(data)[1]} if kind == "HTML" else {"file": io.BytesIO(data)}
    return list(getattr(module, f"partition_{FORMATS[kind]}")(**source, **_OPTIONS.get(kind, {})))


def parse_unstructured(data: bytes, kind: Format, settings: ParsingSettings) -> Parsed:
    if kind == "PDF":
        _check_pdf(data, settings)
    blocks: list[Block] = []
    for element in partition(data, kind):
        metadata = element.metadata
        if element.category == "Table" and metadata.text_as_html and element.text.strip():
            content = parse_html(metadata.text_as_html, settings).blocks
        elif element.category == "Title":
            content = [Block(kind="heading", text=element.text, level=(metadata.category_depth or 0) + 1)]
        elif element.category == "ListItem":
            content = [Block(kind="list", text=f"- {element.text}")]
        elif element.category == "CodeSnippet":
            content = [code_block(element.text)]
        else:
            content = [Block(kind="paragraph", text=element.text)]
        blocks += [block.model_copy(update={"page": metadata.page_number}) for block in content]
    return Parsed(blocks, properties=properties_of(data) if kind.endswith("X") else {})


def _check_pdf(data: bytes, settings: ParsingSettings) -> None:
    """Refuses an encrypted or overlong PDF. unstructured reports no error for one that it cannot open."""
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DocumentError("parse", "the PDF is encrypted: only the `auto` parser tries parsing.passwords")
    if len(reader.pages) > settings.max_pages:
        raise DocumentError("parse", f"the PDF has more pages than parsing.max_pages ({settings.max_pages})")
