"""Hands bytes to their parser, and turns whatever it raises into a reason."""

import re
from dataclasses import replace
from functools import partial

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import SUFFIXES, ZIP, Format, format_of, unpadded
from ragline.pipeline.parse.limits import check_depth, too_deep
from ragline.pipeline.parse.text.code import parse_code
from ragline.pipeline.parse.text.plain import parse_text, read_body, read_text
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import Parser, ParsingSettings

# White space and byte order marks, in UTF-8, 16 or 32. NULs alone are what a crash leaves, not emptiness.
_BLANK = re.compile(rb"(\xef\xbb\xbf|\s|\xc2\xa0)*+|(\0\0)?(\xff\xfe|\xfe\xff)[\s\0]*")
_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version \S+/spec/v1\s+oid sha256:\w+\s+size \d+\s*")


def skip_if_blank(data: bytes) -> None:
    if _BLANK.fullmatch(data):
        raise Skipped("empty")


def read(
    data: bytes, suffix: str, settings: ParsingSettings, parser: Parser = "auto", depth: int = 0
) -> Parsed:
    """`depth` counts the messages that the file is attached within."""
    check_depth(depth, settings)
    skip_if_blank(data)
    data, suffix = unpadded(data), suffix.lower()
    named, kind = SUFFIXES.get(suffix), format_of(suffix, data)
    if kind and _LFS_POINTER.fullmatch(data):
        reason = "the file is only a Git LFS pointer: run `git lfs pull` in a checkout, and index that folder"
        raise DocumentError("parse", reason)
    try:
        if kind == "package":
            from ragline.pipeline.parse.office.package import package_format, transitional

            kind = package_format(data, settings)
            if named and not kind:
                raise ValueError("it is an archive with no document in it")
            if kind in ("DOCX", "PPTX", "XLSX"):
                data = transitional(data)
        if kind is None:
            raise Skipped("unsupported type")
        parsed = _parse(data, kind, suffix, settings, parser, depth)
        if data.startswith(ZIP) and not any(block.text.strip() for block in parsed.blocks):
            from ragline.pipeline.parse.office.package import is_blank

            if is_blank(data):
                raise Skipped("empty")
        return parsed
    except (Skipped, DocumentError, ImportError, MemoryError):
        raise
    except RecursionError as error:
        raise too_deep(settings) from error
    except BaseException as error:
        # A panic in a Rust library is a BaseException, of a class that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        expected = (named or "a document") if kind in (None, "package") else kind
        cause = str(error) or type(error).__name__
        raise DocumentError("parse", f"the file is damaged, or is not {expected} ({cause})") from error


def _parse(
    data: bytes, kind: Format, suffix: str, settings: ParsingSettings, parser: Parser, depth: int
) -> Parsed:
    if parser == "unstructured":
        from ragline.pipeline.parse.unstructured import FORMATS, parse_unstructured

        if kind in FORMATS:
            return parse_unstructured(data, kind, settings)
    match kind:
        case "text":
            return parse_text(data)
        case "code":
            return parse_code(data, suffix)
        case "YAML":  # As it was written, with its comments, and with no alias expanded.
            from ragline.pipeline.parse.text.records import parse_source

            return parse_source(read_text(data), "yaml")
        case "Markdown":
            from ragline.pipeline.parse.text.markdown import parse_markdown

            return parse_markdown(data)
        case "reStructuredText":
            from ragline.pipeline.parse.text.rst import parse_rst

            return parse_rst(data)
        case "HTML":
            from ragline.pipeline.parse.html.parser import parse_html

            fields, body = read_body(data)
            page = parse_html(body, settings)
            return replace(page, stated={**page.stated, **fields})
        case "JSON":
            from ragline.pipeline.parse.text.records import parse_json

            return parse_json(read_text(data), settings)
        case "notebook":
            from ragline.pipeline.parse.text.notebook import parse_notebook

            return parse_notebook(read_text(data))
        case "XML":
            from ragline.pipeline.parse.text.xml import parse_xml

            return parse_xml(read_text(data), settings)
        case "CSV":
            from ragline.pipeline.parse.text.delimited import parse_delimited

            return parse_delimited(read_text(data))
        case "EML" | "MSG":
            from ragline.pipeline.parse.mail import parse_eml, parse_msg

            attached = partial(read, settings=settings, parser=parser, depth=depth + 1)
            return (parse_eml if kind == "EML" else parse_msg)(data, settings, attached)
        case "PDF":
            from ragline.pipeline.parse.pdf.parser import parse_pdf

            return parse_pdf(data, settings)
        case "image":
            from ragline.pipeline.parse.ocr.image import parse_image

            return parse_image(data, settings)
        case "PPT" | "PPTX" | "ODP":
            from ragline.pipeline.parse.office.slides import parse_slides

            return parse_slides(data, kind, settings)
        case "XLS" | "XLSX" | "ODS":
            from ragline.pipeline.parse.office.sheets import parse_sheets

            return parse_sheets(data, kind)
        case _:
            from ragline.pipeline.parse.office.word import parse_office

            return parse_office(data, kind, settings)
