"""Parses presentations. A slide's number is its page, and its speaker notes follow its text."""

import re
import uuid

from lxml import etree

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.limits import check_pages
from ragline.pipeline.parse.office.oxide_blocks import oxide_blocks, read_oxide
from ragline.pipeline.parse.office.package import ENCRYPTED, open_zip, properties_of, read_part, with_parts
from ragline.pipeline.parse.office.word import read_blocks
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

_DIVIDER = """<draw:page xmlns:draw="{0}drawing:1.0" xmlns:text="{0}text:1.0">
<draw:frame><draw:text-box><text:p>{1}</text:p></draw:text-box></draw:frame></draw:page>"""

_SLIDE_PART = re.compile(r"ppt/slides/[^/]+\.xml")
_SLIDE_END = re.compile(rb"sld\s*>")
_UNREADABLE = '[unreadable slide "'  # What office-oxide gives as the text of a slide with malformed XML.

Slides = list[list[Block] | None]  # None for a hidden slide.


def parse_slides(data: bytes, kind: Format, settings: ParsingSettings) -> Parsed:
    slides = _odp_slides(data, settings) if kind == "ODP" else _powerpoint_slides(data, kind, settings)
    failed = [n for n, slide in enumerate(slides, 1) if slide and slide[0].text.startswith(_UNREADABLE)]
    blocks = [
        block.model_copy(update={"page": number, "level": block.level and 2})  # All titles get level 2.
        for number, slide in enumerate(slides, 1)
        if number not in failed
        for block in slide or []
    ]
    properties = properties_of(data)
    if properties.get("title") in (None, "", "PowerPoint Presentation"):
        properties["title"] = next((block.text for block in blocks if block.level and block.page == 1), "")
    hidden = [str(number) for number, slide in enumerate(slides, 1) if slide is None]
    warnings = [f"hidden slides were left out: {', '.join(hidden)}"] if hidden else []
    warnings += [f"damaged slides were left out: {', '.join(map(str, failed))}"] if failed else []
    return Parsed(blocks, properties=properties, warnings=warnings)


def _powerpoint_slides(data: bytes, kind: Format, settings: ParsingSettings) -> Slides:
    import office_oxide

    if kind == "PPTX":
        archive = open_zip(data)
        names = list(filter(_SLIDE_PART.fullmatch, archive.namelist()))
        check_pages(len(names), settings, "file", "slides")
        # office-oxide silently accepts an empty or truncated slide, so make it malformed, which it reports.
        broken = [name for name in names if not _SLIDE_END.search(archive.read(name).replace(b"\0", b""))]
        if broken:
            data = with_parts(archive, dict.fromkeys(broken, b"<"))
    try:
        slides = read_oxide(data, kind)["sections"]
    except office_oxide.OfficeOxideError as error:
        if "encrypt" in str(error).lower():  # office-oxide has one error class, and no codes.
            raise DocumentError("parse", ENCRYPTED) from error
        raise
    check_pages(len(slides), settings, "file", "slides")
    contents = (oxide_blocks([*slide["elements"], *(slide.get("speaker_notes") or [])]) for slide in slides)
    return [None if slide.get("hidden") else list(own) for slide, own in zip(slides, contents, strict=True)]


def _odp_slides(data: bytes, settings: ParsingSettings) -> Slides:
    """anydoc does not mark where slides end, so it is given a copy with a divider slide after each one."""
    source, mark = open_zip(data), uuid.uuid4().hex
    content = read_part(source, "content.xml")
    pages = content.findall(".//{*}presentation/{*}page")
    check_pages(len(pages), settings, "file", "slides")
    for page in pages:
        page.addnext(etree.fromstring(_DIVIDER.format("urn:oasis:names:tc:opendocument:xmlns:", mark)))
    slides: list[list[Block]] = [[]]
    for block in read_blocks(with_parts(source, {"content.xml": content}), "ODP", settings):
        if block.text == mark:
            slides.append([])
        else:
            slides[-1].append(block)
    styles = content.xpath("//*[*/@*[local-name()='visibility']='hidden']/@*[local-name()='name']")
    return [
        None if set(styles).intersection(page.xpath("@*[local-name()='style-name']")) else slide
        for page, slide in zip(pages, slides, strict=False)
    ]
