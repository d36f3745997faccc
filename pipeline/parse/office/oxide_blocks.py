"""Reads Office files with office-oxide, and converts its document model to blocks."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from ragline.pipeline.parse.blocks import cell_text, list_block, one_line, table_block, unmerged
from ragline.pipeline.parse.formats import Format
from ragline.schemas.document import Block

Node = dict[str, Any]


def read_oxide(data: bytes, kind: Format) -> Node:
    import office_oxide

    return office_oxide.Document.from_bytes(data, cast("Any", kind.lower())).to_ir()


def oxide_blocks(nodes: Iterable[Node]) -> Iterator[Block]:
    for node in nodes:
        match node.get("type"):
            case "heading":
                yield Block(kind="heading", text=one_line(_text(node)), level=node["level"])
            case "paragraph":
                words = [run for run in node["content"] if any(map(str.isalnum, run.get("text", "")))]
                bold = bool(words) and all(run.get("bold") for run in words)
                yield Block(kind="paragraph", text=_text(node).strip(), bold=bold)
            case "list":
                items = enumerate(map(_item, node["items"]), node.get("start_number") or 1)
                yield list_block((f"{n}." if node.get("ordered") else "-", item) for n, item in items)
            case "table":
                yield table_block(oxide_grid(node))
            case _ if isinstance(node.get("content"), list):
                yield from oxide_blocks(node["content"])
            case _:
                yield Block(kind="paragraph", text=node.get("content") or node.get("alt_text") or "")


def _text(paragraph: Node) -> str:
    runs = paragraph["content"]
    return "".join("\n" if run["type"] == "line_break" else run.get("text", "") for run in runs)


def _item(item: Node) -> Iterator[Block]:
    nested = [item["nested"] | {"type": "list"}] if item.get("nested") else []
    return oxide_blocks([*item["content"], *nested])


def oxide_grid(table: Node) -> list[list[str]]:
    return unmerged([map(_cell, row["cells"]) for row in table["rows"]])


def _cell(cell: Node) -> tuple[str, int, int]:
    return cell_text(oxide_blocks(cell["content"])), cell["row_span"], cell["col_span"]
