"""Converts an HTML tree to blocks."""

import re
from collections.abc import Iterator
from itertools import chain, groupby

from lxml.html import HtmlElement

from ragline.pipeline.parse.blocks import (
    cell_text,
    code_block,
    list_block,
    list_item,
    one_line,
    table_block,
    unmerged,
)
from ragline.schemas.document import Block

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_CONTAINERS = frozenset(
    {"address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "div", "dl"}
    | {"dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "legend", "li", "main"}
    | {"nav", "option", "p", "section", "summary", "table", "td", "th", "tr", "ul", "ol"}
)
_BREAK = Block(kind="paragraph", text="")  # Ends a run of inline text, and is then dropped.
_MAX_SPAN = 100
_BOLD = "\0"  # Encloses bold text until its paragraph is complete. A parsed page never contains NUL.
_BOLD_RUN = re.compile(f"{_BOLD}[^{_BOLD}]*{_BOLD}")
_WEIGHT = re.compile(r"font-weight\s*:\s*(\w+)", re.I)


def html_blocks(element: HtmlElement) -> list[Block]:
    """Returns the blocks inside an element. Each run of inline text is a paragraph."""
    blocks: list[Block] = []
    for inline, run in groupby(_content(element), key=lambda piece: isinstance(piece, str)):
        if inline:
            for text in re.split(r"\n\s*\n", "".join(map(str, run))):
                lines = map(one_line, text.replace(_BOLD, "").split("\n"))
                bold = _BOLD in text and not any(map(str.isalnum, _BOLD_RUN.sub("", text)))
                blocks.append(Block(kind="paragraph", text="\n".join(filter(None, lines)), bold=bold))
        else:
            blocks.extend(piece for piece in run if isinstance(piece, Block))
    return [block for block in blocks if block.text]


def _content(element: HtmlElement) -> Iterator[str | Block]:
    if element.text:
        yield _mark_bold(element.text, element)
    for child in element:
        yield from _element(child)
        if child.tail:
            yield _mark_bold(child.tail, element)


def _mark_bold(text: str, parent: HtmlElement) -> str:
    text = text.replace("\n", " ")
    return f"{_BOLD}{text}{_BOLD}" if text.strip() and _is_bold(parent) else text


def _is_bold(element: HtmlElement) -> bool:
    for node in chain([element], element.iterancestors()):
        if weight := _WEIGHT.search(node.get("style", "")):
            return weight[1].lower() in ("bold", "bolder", "600", "700", "800", "900")
        if node.tag in ("b", "strong"):
            return True
    return False


def _element(element: HtmlElement) -> Iterator[str | Block]:
    tag = element.tag
    if tag == "br":
        yield "\n"
    elif tag in _HEADINGS:
        yield Block(kind="heading", text=one_line(cell_text(html_blocks(element))), level=int(str(tag)[1]))
    elif tag == "pre":
        yield _code(element)
    elif tag in ("ul", "ol") and not _contains(element, *_HEADINGS):
        yield _list(element)
    elif tag == "table" and _is_data_table(element):
        yield from _table(element)
    elif tag in _CONTAINERS:
        yield _BREAK
        yield from _content(element)
        yield _BREAK
    elif tag in ("del", "s", "strike") and element.text_content().strip():
        yield from ("~~", *_content(element), "~~")  # Unmarked, an old price would read as current.
    else:
        if tag == "sup" and (element.text or "").lstrip("-−").isdigit():
            yield "^"  # Otherwise 10<sup>6</sup> would read 106.
        yield from _content(element)


def _contains(element: HtmlElement, *tags: str) -> bool:
    return next(element.iterdescendants(*tags), None) is not None


def _code(element: HtmlElement) -> Block:
    for line in element.iter("br", "div"):
        if not (line.text_content().endswith("\n") or _contains(line, "br", "div")):
            line.tail = "\n" + (line.tail or "").removeprefix("\n")
    classes = " ".join(node.get("class", "") for node in element.iter("pre", "code"))
    language = re.search(r"\blang(?:uage)?-([\w+#-]+)", classes)
    return code_block(element.text_content(), language[1] if language else "")


def _list(element: HtmlElement) -> Block:
    number = _int_attribute(element, "start")
    items = [one_line(element.text or "")]
    for child in element:
        if child.tag == "li":
            number = _int_attribute(child, "value") if child.get("value") else number
            items.append(list_item(f"{number}." if element.tag == "ol" else "-", html_blocks(child)))
            number += 1
        else:
            items.append(list_item(" ", [_list(child)] if child.tag in ("ul", "ol") else html_blocks(child)))
        items.append(one_line(child.tail or ""))
    return list_block(items)


def _is_data_table(table: HtmlElement) -> bool:
    """Returns False for a table that only lays out a page, or whose cells a pipe table cannot hold."""
    if table.get("role") == "presentation" or _contains(table, "pre", *_HEADINGS):
        return False
    if _contains(table, "table") and not table.xpath("./tr/th | ./*/tr/th"):
        return False
    rows = _rows(table)
    stray = table.xpath("(. | ./tbody | ./tr | ./*/tr)/text()[normalize-space()]")
    stray += table.xpath(
        "(. | ./tbody | ./tr | ./*/tr)/*[normalize-space()][not(self::caption or self::thead or self::tbody"
        " or self::tfoot or self::tr or self::td or self::th)]"
    )
    return not stray and len(rows) > 1 and any(len(row) > 1 for row in rows)


def _rows(table: HtmlElement) -> list[HtmlElement]:
    return list(table.xpath("./tr | ./thead/tr | ./tbody/tr | ./tfoot/tr"))


def _table(table: HtmlElement) -> Iterator[Block]:
    for caption in table.iterchildren("caption"):
        yield from html_blocks(caption)
    yield table_block(unmerged([map(_cell, row.iterchildren("td", "th")) for row in _rows(table)]))


def _cell(cell: HtmlElement) -> tuple[str, int, int]:
    height, width = _int_attribute(cell, "rowspan"), min(_int_attribute(cell, "colspan"), _MAX_SPAN)
    return cell_text(html_blocks(cell)), height, width


def _int_attribute(element: HtmlElement, attribute: str) -> int:
    value = element.get(attribute, "").strip()
    return int(value) if value.isdecimal() else 1
