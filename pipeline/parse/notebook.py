"""Jupyter notebooks: each cell, and the text of its output."""

import json
from typing import Any

from pipeline.parse.blocks import Parsed, code_block
from pipeline.parse.markdown import markdown_blocks
from schemas.document import Block
from schemas.errors import Skipped


def parse_notebook(text: str) -> Parsed:
    notebook = json.loads(text, strict=False)
    about = notebook.get("metadata", {})
    language = about.get("language_info", {}).get("name") or about.get("kernelspec", {}).get("language", "")
    cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
    blocks: list[Block] = []
    for cell in cells:
        source = "".join(cell.get("source") or cell.get("input") or "")
        blocks += [code_block(source, language)] if cell["cell_type"] == "code" else markdown_blocks(source)
        blocks += [code_block(_output(output)) for output in cell.get("outputs", [])]
    if not any(block.text.strip() for block in blocks):
        raise Skipped("empty")
    return Parsed(blocks, properties={"title": about.get("title"), "author": about.get("authors")})


def _output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output.get('evalue', '')}"
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
