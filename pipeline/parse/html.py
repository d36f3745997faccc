"""Parses HTML into blocks, without its navigation. An article is narrowed further, to its story."""

import copy
import re
import warnings
from collections.abc import Iterator
from itertools import chain, groupby

import lxml.html
from lxml import etree
from lxml.html import HtmlElement

from ragline.pipeline.enrich import sane_title
from ragline.pipeline.parse.blocks import (
    Parsed,
    cell_text,
    code_block,
    list_item,
    one_line,
    table_block,
    unmerged,
)
from ragline.pipeline.parse.text.xml import check_nesting
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped
from ragline.schemas.settings import ParsingSettings

_META_NAMES = {"title": "og:title", "author": "author"}
_META_NAMES |= {"created": "article:published_time", "modified": "article:modified_time"}
_NOT_CONTENT = ("script", "style", "template", "svg", "iframe", "noscript", "title", "select")
_NAVIGATION = """.//*[
    self::nav or self::dialog
    or self::button[not(ancestor::h2 or ancestor::h3 or ancestor::h4 or @aria-controls or contains(., '?'))]
    or @role='navigation' or @role='banner' or @role='contentinfo' or @role='search'
    or (self::footer or self::aside[.//a] or self::header[.//nav or not(.//h1 or .//p and not(.//a))])
       and not(ancestor::main or ancestor::article or ancestor::section or ancestor::*[@role='main'])
    or self::a[starts-with(@href, '#')][normalize-space()='¶' or normalize-space()='#']
]"""
_NAVIGATION_NAMES = {"nav", "navbar", "navigation", "navbox", "menu", "sidebar", "breadcrumb", "breadcrumbs"}
_NAVIGATION_NAMES |= {"footer", "site-header", "site-footer", "skip-link", "mw-editsection"}

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_CONTAINERS = frozenset(
    {"address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "div", "dl"}
    | {"dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "legend", "li", "main"}
    | {"nav", "option", "p", "section", "summary", "table", "td", "th", "tr", "ul", "ol"}
)
_BREAK = Block(kind="paragraph", text="")  # Ends a run of inline text, and is then dropped.
_STRAY = """(. | ./tbody | ./tr | ./*/tr)/node()[normalize-space()][not(
    self::caption or self::thead or self::tbody or self::tfoot or self::tr or self::td or self::th
)]"""  # The text in a table that is outside its cells.
_MAX_SPAN = 100
_BOLD = "\0"  # Encloses bold text until its paragraph is complete. A parsed page never contains NUL.
_BOLD_RUN = re.compile(f"{_BOLD}[^{_BOLD}]*{_BOLD}")
_WEIGHT = re.compile(r"font-weight\s*:\s*(\w+)", re.I)


def parse_html(source: str, settings: ParsingSettings) -> Parsed:
    # A browser shows what follows </body> and </html>; libxml2 drops it.
    markup = re.sub(r"(?i)</(body|html)\s*>", "", source).encode()
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(markup, parser) if markup.strip() else None
    if root is not None:
        check_nesting(root, settings)
    if root is None or not root.xpath("normalize-space() or //*[@src or @data] or //svg"):
        raise Skipped("empty")
    meta = {(m.get("property") or m.get("name") or "").lower(): m.get("content") for m in root.iter("meta")}
    stated = {"title": sane_title(root.findtext("head/title") or "")}
    properties = {key: meta.get(name) for key, name in _META_NAMES.items()} | {"language": root.get("lang")}
    article = _is_article(root, meta)
    etree.strip_elements(root, *_NOT_CONTENT, with_tail=False)
    whole = copy.deepcopy(root)  # A page that is only navigation is kept whole.
    blocks = _blocks(_main_content(root)) or _blocks(whole)
    return Parsed(_story(blocks, source) if article else blocks, stated, properties)


def _is_article(root: HtmlElement, meta: dict[str, str | None]) -> bool:
    """Whether the page says that it is an article and, unlike a manual, has no code, table or glossary."""
    if root.xpath("//pre | //code | //th") or len(root.findall(".//dt")) > 10:
        return False
    json_ld = "".join(root.xpath("//script[@type='application/ld+json']/text()"))
    open_graph = (meta.get("og:type") or "").lower() == "article" or "article:published_time" in meta
    microdata = "//@itemtype[contains(., '/Article') or contains(., '/NewsArticle')]"
    return open_graph or bool(root.xpath(microdata) or re.search(r'"(\w*NewsArticle|BlogPosting)"', json_ld))


def _main_content(root: HtmlElement) -> HtmlElement:
    """Returns the page's <main> element, or else the whole page, with its navigation removed."""
    mains = root.xpath("//main | //*[@role='main'][not(ancestor::main or .//main)]")
    content: HtmlElement = mains[0] if len(mains) == 1 and _length(mains[0]) else root
    for element in content.xpath(_NAVIGATION):
        element.drop_tree()
    for element in content.xpath(".//*[@class or @id][not(self::body)][.//a]"):
        names = f"{element.get('class', '')} {element.get('id', '')}".lower().split()
        # A class or id is only a hint, so most of the text must be links too: a canteen's "menu" stays.
        named = _NAVIGATION_NAMES.intersection(names)
        if named and 2 * sum(map(_length, element.iter("a"))) > _length(element):
            element.drop_tree()
    return content


def _length(element: HtmlElement) -> int:
    return len("".join(element.text_content().split()))


def _story(blocks: list[Block], source: str) -> list[Block]:
    """Returns the blocks that trafilatura finds to be the story, and the headings and tables among them."""
    # trafilatura's downloader, which is not used, warns on import that SOCKS support is missing.
    with warnings.catch_warnings(record=True):
        import trafilatura

    story = _letters(trafilatura.extract(source, fast=True, include_comments=False) or "")
    found = {index for index, block in enumerate(blocks) if _mostly_in(block.text, story)}
    prose = [index for index in found if len(blocks[index].text) > 60]
    if not prose:
        return blocks
    first, last = min(prose), max(prose)
    while first - 1 in found:
        first -= 1
    while last + 1 in found:
        last += 1
    headline = [block for block in blocks[:first] if block.level == 1][-1:]
    within = enumerate(blocks[first : last + 1], first)
    return headline + [block for at, block in within if at in found or block.kind in ("heading", "table")]


def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]+", "", text)


def _mostly_in(text: str, story: str) -> bool:
    letters = _letters(text)
    pieces = [letters[start : start + 30] for start in range(0, len(letters), 30)]
    return 2 * sum(len(piece) for piece in pieces if piece in story) >= len(letters)


def _blocks(element: HtmlElement) -> list[Block]:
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
        yield Block(kind="heading", text=one_line(cell_text(_blocks(element))), level=int(str(tag)[1]))
    elif tag == "pre":
        yield _code(element)
    elif tag in ("ul", "ol") and not _contains(element, *_HEADINGS):
        yield _list(element)
    elif tag == "table" and (rows := _data_rows(element)):
        for caption in element.iterchildren("caption"):
            yield from _blocks(caption)
        yield table_block(unmerged([map(_cell, row.iterchildren("td", "th")) for row in rows]))
    elif tag in _CONTAINERS:
        yield from chain([_BREAK], _content(element), [_BREAK])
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
    items, number = [one_line(element.text or "")], _int_attribute(element, "start")
    for child in element:
        if child.tag == "li":
            number = _int_attribute(child, "value") if child.get("value") else number
            items.append(list_item(f"{number}." if element.tag == "ol" else "-", _blocks(child)))
            number += 1
        else:
            items.append(list_item(" ", [_list(child)] if child.tag in ("ul", "ol") else _blocks(child)))
        items.append(one_line(child.tail or ""))
    return Block(kind="list", text="\n".join(filter(None, items)))


def _data_rows(table: HtmlElement) -> list[HtmlElement]:
    """Returns the rows, or none if the table only lays out a page or a pipe table cannot hold its cells."""
    if table.get("role") == "presentation" or _contains(table, "pre", *_HEADINGS):
        return []
    if _contains(table, "table") and not table.xpath("./tr/th | ./*/tr/th"):
        return []
    rows = list(table.xpath("./tr | ./thead/tr | ./tbody/tr | ./tfoot/tr"))
    return rows if len(rows) > 1 and any(len(row) > 1 for row in rows) and not table.xpath(_STRAY) else []


def _cell(cell: HtmlElement) -> tuple[str, int, int]:
    height, width = _int_attribute(cell, "rowspan"), min(_int_attribute(cell, "colspan"), _MAX_SPAN)
    return cell_text(_blocks(cell)), height, width


def _int_attribute(element: HtmlElement, attribute: str) -> int:
    value = element.get(attribute, "").strip()
    return int(value) if value.isdecimal() else 1
