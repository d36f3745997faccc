"""Which parser reads which format. formats.py decides the format of a file."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

from ragline.pipeline.parse.blocks import Parsed
from ragline.pipeline.parse.formats import SUFFIXES, ZIP, Format, format_of, unpadded
from ragline.pipeline.parse.limits import check_depth, too_deep
from ragline.pipeline.parse.text.plain import read_body, read_text
from ragline.schemas.errors import DocumentError, Skipped, UnsupportedType
from ragline.schemas.settings import Parser, ParsingSettings

# White space and byte order marks, in UTF-8, 16 or 32. A file of only NULs is damaged, not empty.
_BLANK = re.compile(rb"(\xef\xbb\xbf|\s|\xc2\xa0)*+|(\0\0)?(\xff\xfe|\xfe\xff)[\s\0]*")
_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version \S+/spec/v1\s+oid sha256:\w+\s+size \d+\s*")


class _File(NamedTuple):
    """All that a parser may need to know."""

    data: bytes
    kind: Format
    suffix: str
    settings: ParsingSettings
    read_attachment: Callable[[bytes, str], Parsed]

    @property
    def text(self) -> str:
        return read_text(self.data)


def _lazy(name: str, *keys: str, **fixed: object) -> Callable[[_File], Parsed]:
    """Returns a parser that imports `module:function` on first use, and gives it these fields of _File."""
    return lambda file: resolve_name(f"{__package__}.{name}")(*(getattr(file, key) for key in keys), **fixed)


def _html(file: _File) -> Parsed:
    from ragline.pipeline.parse.html import parse_html

    fields, body = read_body(file.data)
    page = parse_html(body, file.settings)
    return replace(page, stated={**page.stated, **fields})


_WORD = _lazy("office.word:parse_office", "data", "kind", "settings")
_SLIDES = _lazy("office.slides:parse_slides", "data", "kind", "settings")
_SHEETS = _lazy("office.sheets:parse_sheets", "data", "kind")
PARSERS: dict[Format, Callable[[_File], Parsed]] = {
    "text": _lazy("text.plain:parse_text", "data"),
    "code": _lazy("text.code:parse_code", "data", "suffix"),
    "Markdown": _lazy("text.markdown:parse_markdown", "data"),
    "reStructuredText": _lazy("text.rst:parse_rst", "data"),
    "HTML": _html,
    "JSON": _lazy("text.records:parse_json", "text", "settings"),
    # YAML is kept as it was written, with its comments, and with no alias expanded.
    "YAML": _lazy("text.records:parse_source", "text", language="yaml"),
    "notebook": _lazy("text.markdown:parse_notebook", "text"),
    "XML": _lazy("text.xml:parse_xml", "text", "settings"),
    "CSV": _lazy("grid:parse_delimited", "text"),
    "EML": _lazy("mail:parse_eml", "data", "settings", "read_attachment"),
    "MSG": _lazy("mail:parse_msg", "data", "settings", "read_attachment"),
    "PDF": _lazy("pdf.parser:parse_pdf", "data", "settings"),
    "image": _lazy("ocr.image:parse_image", "data", "settings"),
    "RTF": _WORD, "DOC": _WORD, "DOCX": _WORD, "ODT": _WORD, "EPUB": _WORD,
    "PPT": _SLIDES, "PPTX": _SLIDES, "ODP": _SLIDES,
    "XLS": _SHEETS, "XLSX": _SHEETS, "ODS": _SHEETS,
}  # fmt: skip


def skip_if_blank(data: bytes) -> None:
    if _BLANK.fullmatch(data):
        raise Skipped("empty")


def read(
    data: bytes, suffix: str, settings: ParsingSettings, parser: Parser = "auto", depth: int = 0
) -> Parsed:
    """Parses a file with the parser of its format, and turns whatever that raises into a DocumentError.

    `depth` is 0 for a file, 1 for its attachment, and so on.
    """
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
            raise UnsupportedType()
        read_attachment = partial(read, settings=settings, parser=parser, depth=depth + 1)
        parsed = _parse(_File(data, kind, suffix, settings, read_attachment), parser)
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
        raise DocumentError("parse", f"the file is damaged, or is not {expected}", quote=cause) from error


def _parse(file: _File, parser: Parser) -> Parsed:
    if parser == "unstructured":
        from ragline.pipeline.parse.unstructured import FORMATS, parse_unstructured

        if file.kind in FORMATS:
            return parse_unstructured(file.data, file.kind, file.settings)
    return PARSERS[file.kind](file)
