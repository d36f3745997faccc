"""Parses XML into `path: value` items. No DTD or external entity is fetched, and none expands to others."""

import html
from collections.abc import Iterator
from itertools import accumulate

from lxml import etree

from ragline.pipeline.parse.blocks import Parsed, one_line
from ragline.pipeline.parse.limits import check_depth, too_deep
from ragline.pipeline.parse.text.records import Field, parse_fields
from ragline.schemas.settings import ParsingSettings


def check_nesting(root: etree.Element, settings: ParsingSettings) -> None:
    steps = (1 if event == "start" else -1 for event, _ in etree.iterwalk(root, events=("start", "end")))
    check_depth(max(accumulate(steps)), settings)


def parse_xml(text: str, settings: ParsingSettings) -> Parsed:
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True
    )
    try:
        root = etree.fromstring(text.lstrip().encode(), parser)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in str(error):  # libxml2's limit on entities has the same error code.
            raise too_deep(settings) from error
        raise
    check_nesting(root, settings)
    declared = root.getroottree().docinfo.internalDTD
    entities = {entity.name: entity.content or "" for entity in declared.iterentities()} if declared else {}
    for entity in root.iter(etree.Entity):
        content = html.unescape(entities.get(str(entity.text)[1:-1], str(entity.text)))
        entity.tail = content + (entity.tail or "")
    etree.strip_elements(root, etree.Entity, with_tail=False)
    return parse_fields(_fields(root, _local_name(root.tag) if not len(root) else ""), text)


def _local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def _fields(element: etree.Element, path: str) -> Iterator[Field | None]:
    """Yields every attribute and text under `element` with its dotted path, and None after each record."""
    for name, value in element.items():
        if "XMLSchema-instance" not in name:
            yield f"{path}.{_local_name(name)}".lstrip("."), value
    if any(text and text.strip() for text in (element.text, *(child.tail for child in element))):
        for child in element.iterdescendants():
            if not (child.tail or "").strip() or not child.text:  # A block or a break, so add a space.
                child.tail = f" {child.tail or ''}"
        yield path, one_line("".join(element.itertext()))
        return
    for child in element:
        yield from _fields(child, f"{path}.{_local_name(child.tag)}".lstrip("."))
        if len(child) and "." not in path:
            yield None
