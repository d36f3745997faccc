"""Office and OpenDocument files, made on the spot."""

import io
import re
import zipfile
from typing import Any

import docx
import pptx

ODF = "urn:oasis:names:tc:opendocument:xmlns:"


def saved(file: Any) -> bytes:
    file.save(out := io.BytesIO())
    return out.getvalue()


def zipped(parts: dict[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return out.getvalue()


def unzipped(data: bytes) -> dict[str, bytes]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def strict(data: bytes) -> bytes:
    """The file as Strict Open XML."""
    usual = re.compile(rb"http://schemas\.openxmlformats\.org/(\w+ml|officeDocument)/2006/")
    parts = unzipped(data).items()
    return zipped({name: usual.sub(rb"http://purl.oclc.org/ooxml/\1/", part) for name, part in parts})


def word(*paragraphs: str) -> bytes:
    file = docx.Document()
    for text in paragraphs:
        file.add_paragraph(text)
    return saved(file)


def open_document(kind: str, body: str) -> bytes:
    names = {name: name for name in ("office", "text", "table", "meta", "presentation")} | {"draw": "drawing"}
    spaces = " ".join(f'xmlns:{prefix}="{ODF}{name}:1.0"' for prefix, name in names.items())
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{ODF}manifest:1.0"/>',
            "meta.xml": f"<office:meta {spaces}><meta:initial-creator>Lan</meta:initial-creator>"
            "</office:meta>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:{kind}>{body}"
            f"</office:{kind}></office:body></office:document-content>",
        }
    )


def deck() -> bytes:
    file = pptx.Presentation()
    for title in ("Plan", "", "Costs"):
        slide = file.slides.add_slide(file.slide_layouts[5 if title else 6])
        if title:
            slide.shapes.title.text = title
    slide.notes_slide.notes_text_frame.text = "Mention the rent."
    return saved(file)
