"""Parses reStructuredText with docutils. No directive may read a file or pass raw markup through."""

import re
from collections.abc import Iterator

from docutils import nodes
from docutils.core import publish_doctree

from ragline.pipeline.parse.blocks import Parsed, cell_text, code_block, list_block, one_line, table_block
from ragline.pipeline.parse.text.plain import read_body
from ragline.schemas.document import Block

_SETTINGS = {
    "_disable_config": True,  # Documented for programs: it stops docutils from reading docutils.conf files.
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "syntax_highlight": "none",
    "line_length_limit": 2**31,
    "report_level": 1,  # Source that docutils cannot read survives only inside its messages.
    "halt_level": 5,
    "warning_stream": False,
}
_ROLE = re.compile(r":[\w:.-]+:`(.*)`", re.S)
_DIRECTIVE = re.compile(r"\s*\.\. +([\w:-]+?)::")


def parse_rst(data: bytes) -> Parsed:
    fields, body = read_body(data)
    tree = publish_doctree(body, settings_overrides=_SETTINGS)
    properties = {field[0].astext().lower(): field[1].astext() for field in tree.findall(nodes.field)}
    return Parsed(list(_blocks(tree, 0)), fields, properties | {"created": properties.get("date")})


def _blocks(parent: nodes.Element, level: int) -> Iterator[Block]:
    for node in _children(parent):
        match node:
            case nodes.Invisible() | nodes.raw():
                continue
            case nodes.system_message():
                yield from (_unparsed_block(source.astext()) for source in node.findall(nodes.literal_block))
            case nodes.section():
                if "system-messages" not in node["classes"]:
                    yield from _blocks(node, level + 1)
            case nodes.title() if isinstance(parent, nodes.section):
                yield Block(kind="heading", text=one_line(_text(node)), level=level)
            case nodes.literal_block() | nodes.doctest_block():
                yield code_block(node.astext(), "".join(node["classes"][1:2]))
            case nodes.bullet_list():
                yield list_block(("-", _blocks(item, level)) for item in _children(node))
            case nodes.enumerated_list():
                items = enumerate(_children(node), node.get("start", 1))
                yield list_block((f"{number}.", _blocks(item, level)) for number, item in items)
            case nodes.tgroup():
                rows = (row for part in node.children for row in part.children if isinstance(row, nodes.row))
                grid = ([cell_text(_blocks(cell, level)) for cell in _children(row)] for row in rows)
                yield table_block(grid)
            case nodes.field():
                yield Block(kind="paragraph", text=": ".join(_text(part) for part in node.children))
            case nodes.TextElement() | nodes.image() | nodes.option_group():
                yield Block(kind="paragraph", text=_text(node))
            case _:
                yield from _blocks(node, level)


def _children(node: nodes.Element) -> list[nodes.Element]:
    return [child for child in node.children if isinstance(child, nodes.Element)]


def _text(node: nodes.Node) -> str:
    if isinstance(node, nodes.problematic):  # Most often one of Sphinx's roles.
        return _ROLE.sub(r"\1", node.astext())
    if isinstance(node, nodes.system_message):
        return ""
    if isinstance(node, nodes.Element) and node.children:
        return node.child_text_separator.join(map(_text, node.children))
    return node.astext()


def _unparsed_block(source: str) -> Block:
    """Keeps source that docutils could not parse as code: Sphinx's directives hold much of a manual."""
    directive = _DIRECTIVE.match(source)
    return code_block("" if directive and directive[1] in ("raw", "include") else source, "rst")
