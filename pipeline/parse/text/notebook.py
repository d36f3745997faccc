"""Parses Jupyter notebooks: each cell, and the text of its output."""

import json
from typing import Any

from ragline.pipeline.parse.blocks import Parsed, code_block
from ragline.pipeline.parse.text.markdown import markdown_blocks
from ragline.pipeline.parse.text.secrets import Redactor
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped


def parse_notebook(text: str) -> Parsed:
    notebook = json.loads(text, strict=False)
    meta = notebook.get("metadata", {})
    language = meta.get("language_info", {}).get("name") or meta.get("kernelspec", {}).get("language", "")
    cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
    blocks: list[Block] = []
    redactor = Redactor("")
    for cell in cells:
        source = "".join(cell.get("source") or cell.get("input") or "")
        if cell["cell_type"] == "code":
            blocks.append(code_block(redactor.code(source), language))
        else:
            blocks += markdown_blocks(source)
        blocks += [code_block(_output(output)) for output in cell.get("outputs", [])]
    if not any(block.text.strip() for block in blocks):
        raise Skipped("empty")
    properties = {"title": meta.get("title"), "author": meta.get("authors")}
    return Parsed(blocks, properties=properties, warnings=redactor.warnings)


def _output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output.get('evalue', '')}"
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
