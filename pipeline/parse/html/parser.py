"""Parses HTML without its navigation. An article is narrowed further, to its story."""

import copy
import re
import warnings

import lxml.html
from lxml import etree
from lxml.html import HtmlElement

from ragline.pipeline.enrich import sane_title
from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.html.blocks import html_blocks
from ragline.pipeline.parse.text.xml import check_nesting
from ragline.schemas.document import Block
from ragline.schemas.errors import Skipped
from ragline.schemas.settings import ParsingSettings

_NOT_CONTENT = ("script", "style", "template", "svg", "iframe", "noscript", "title", "select")
_NAVIGATION = """.//*[
    self::nav or self::dialog
    or self::button[not(ancestor::h2 or ancestor::h3 or ancestor::h4 or @aria-controls or contains(., '?'))]
    or @role='navigation' or @role='banner' or @role='contentinfo' or @role='search'
    or (self::footer or self::aside[.//a] or self::header[.//nav or not(.//h1 or .//p and not(.//a))])
       and not(ancestor::main or ancestor::article or ancestor::section or ancestor::*[@role='main'])
    or self::a[starts-with(@href, '#')][normalize-space()='¶' or normalize-space()='#']
]"""
_NAVIGATION_NAMES = frozenset(
    {"nav", "navbar", "navigation", "navbox", "menu", "sidebar", "breadcrumb", "breadcrumbs", "footer"}
    | {"site-header", "site-footer", "skip-link", "mw-editsection"}
)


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
    properties = {
        "title": meta.get("og:title"),
        "author": meta.get("author"),
        "created": meta.get("article:published_time"),
        "modified": meta.get("article:modified_time"),
        "language": root.get("lang"),
    }
    article = _is_article(root, meta)
    etree.strip_elements(root, *_NOT_CONTENT, with_tail=False)
    whole = copy.deepcopy(root)  # A page that is only navigation is kept whole.
    blocks = html_blocks(_main_content(root)) or html_blocks(whole)
    return Parsed(_story(blocks, source) if article else blocks, stated, properties)


def _is_article(root: HtmlElement, meta: dict[str, str | None]) -> bool:
    """Whether the page says that it is an article and, unlike a manual, has no code, table or glossary."""
    if root.xpath("//pre | //code | //th") or len(root.findall(".//dt")) > 10:
        return False
    linked_data = "".join(root.xpath("//script[@type='application/ld+json']/text()"))
    return (
        (meta.get("og:type") or "").lower() == "article"
        or "article:published_time" in meta
        or bool(root.xpath("//@itemtype[contains(., '/Article') or contains(., '/NewsArticle')]"))
        or bool(re.search(r'"(\w*NewsArticle|BlogPosting)"', linked_data))
    )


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
    return headline + [
        block
        for index, block in enumerate(blocks[first : last + 1], first)
        if index in found or block.kind in ("heading", "table")
    ]


def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]+", "", text)


def _mostly_in(text: str, story: str) -> bool:
    letters = _letters(text)
    pieces = [letters[start : start + 30] for start in range(0, len(letters), 30)]
    return 2 * sum(len(piece) for piece in pieces if piece in story) >= len(letters)
