"""Parses Markdown and Jupyter notebooks. Blocks are slices of the source, so no markup is rewritten."""

import json
import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ragline.pipeline.parse.blocks import Parsed, code_block, one_line
from ragline.pipeline.parse.text.plain import read_body
from ragline.pipeline.parse.text.secrets import Redactor
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped

_BLOCKS = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])
_INLINE = MarkdownIt("commonmark")
_COMMENT = re.compile(r"\s*<!--(?:(?!-->).)*-->\s*", re.S)
# A base64 picture in the source, as Google Docs and Jupyter save one, would fill hundreds of chunks.
_PICTURE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_ANCHOR = re.compile(r"\{:? ?#[^{}]*\}$")
# Only these tags are removed from a heading. Other angle brackets are text, as in `Vec<T>`.
_TAG = re.compile(r"<!--|</?(a|b|br|code|em|i|img|kbd|small|span|strong|sub|sup)[\s/>]")


def parse_markdown(data: bytes) -> Parsed:
    fields, body = read_body(data)
    return Parsed(list(markdown_blocks(body)), stated=fields)


def markdown_blocks(text: str) -> Iterator[Block]:
    text = _PICTURE.sub("", text)
    lines = text.split("\n")
    tokens = _BLOCKS.parse(text)
    done = 0
    for index, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        start, end = token.map
        if start > done:  # Keep lines with no token: link definitions, and footnotes that look like them.
            yield Block(kind="paragraph", text="\n".join(lines[done:start]))
        done = end
        source = "\n".join(lines[start:end])
        match token.type:
            case "heading_open":
                yield Block(kind="heading", text=_heading_text(tokens[index + 1]), level=int(token.tag[1]))
            case "fence":
                closed = end - start == token.content.count("\n") + 2 and token.markup in lines[end - 1]
                yield Block(kind="code", text=source if closed else f"{source.rstrip()}\n{token.markup}")
            case "code_block":
                yield code_block(token.content)
            case "table_open":
                yield Block(kind="table", text=source)
            case "bullet_list_open" | "ordered_list_open":
                yield Block(kind="list", text=source)
            case _ if token.type != "hr" and not _COMMENT.fullmatch(source):
                yield Block(kind="paragraph", text=source)
    yield Block(kind="paragraph", text="\n".join(lines[done:]))


def _heading_text(heading: Token) -> str:
    parts = _INLINE.parseInline(_ANCHOR.sub("", heading.content))[0].children or []
    words = (part for part in parts if not (part.type == "html_inline" and _TAG.match(part.content)))
    return one_line("".join(" " if part.type.endswith("break") else part.content for part in words))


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
